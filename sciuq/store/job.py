"""One call of `write`: decides whether to begin, resume, fill, replace or refuse, and does so."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from sciuq.store.agreement import mismatch
from sciuq.store.chunk_writer import ChunkWriter, marker_of
from sciuq.store.content import Content
from sciuq.store.digests import digest_of
from sciuq.store.journal import Journal
from sciuq.store.manifest import APPENDS, COMPLETE, PLANNED, TOKEN, Damaged, Manifest
from sciuq.store.mending import mend_layout, mend_planned, mend_root
from sciuq.store.naming import check_distinct
from sciuq.store.planned import not_among, places_among, places_in
from sciuq.store.reading import open_as_laid_out
from sciuq.store.records import DIGEST, record_dim, record_of
from sciuq.store.replacement import Replacement
from sciuq.store.replanning import replan
from sciuq.streaming import Unit, messages


class _Action(Enum):
    BEGIN = auto()
    CONTINUE = auto()
    REPLACE = auto()
    REPLACE_STARTS = auto()


@dataclass(frozen=True, eq=False)
class Job:
    """One call of `write`."""

    content: Content
    starts: xr.Variable | None
    """The planned ones, if they were given."""
    overwrite: bool
    lead_flags: xr.Variable | None
    """In a planned store, which leads are past the calibration."""

    def run(self, store: Manifest, check: Callable[[], None]) -> None:
        """Writes into a store whose lock is held. ``check`` raises if that has been lost."""
        check_distinct(self.content.data.variables, store.folder)
        starts = None if self.starts is None else self.starts.values.tolist()
        replacement = Replacement(store, tokenize(self.content.token, starts))
        if replacement.finish():  # This same write was interrupted as it moved its values in.
            return
        if store.has_lost_root():
            mend_root(store, self.content, self.starts, self.overwrite)
        action = self._action(store)
        Journal(store).abandon()  # An interrupted append cannot rely on its files after this.
        match action:
            case _Action.BEGIN:
                store.lay_out(self.content.layout(self.starts))
                self._fill(store, check)
            case _Action.CONTINUE:
                self._resume(store, check)
            case _Action.REPLACE:
                self._replace(replacement, check, only_starts=False)
            case _Action.REPLACE_STARTS:
                self._replace(replacement, check, only_starts=True)

    def _resume(self, store: Manifest, check: Callable[[], None]) -> None:
        mended = not store.attrs().get(PLANNED) and mend_layout(store, self.content.layout())
        computed = self._fill(store, check)
        if not mended and not computed:
            messages().print(f"{store.folder} holds this forecast already: nothing to compute")

    def _replace(
        self, replacement: Replacement, check: Callable[[], None], only_starts: bool
    ) -> None:
        if not replacement.is_begun():
            if only_starts:
                lazy = self.content.lazy
                by_start = [name for name, variable in lazy.items() if "time" in variable.dims]
                layout = replacement.store.layout(by_start)
            else:
                layout = self.content.layout(self.starts)
            replacement.begin(layout)
        self._fill(replacement.staging, check)
        replacement.move_in(only_starts)

    def _action(self, store: Manifest) -> _Action:
        """What to do, given what the store holds. It raises if that would lose another forecast."""
        attrs = store.attrs()
        if store.is_blank():
            return _Action.BEGIN
        if attrs.get(PLANNED):
            return self._planned_action(store)
        same = (
            attrs.get(TOKEN) == self.content.token and self.starts is None and APPENDS not in attrs
        )
        if same and not (self.overwrite and attrs[COMPLETE]):
            return _Action.CONTINUE
        if self.overwrite:
            return _Action.REPLACE
        difference = first_difference(attrs, self.content.data.attrs)
        state = "another forecast" if attrs.get(COMPLETE) else "part of another forecast"
        cure = (
            "Add to it with append=True"
            if attrs.get(COMPLETE)
            else "Write the same one to resume it"
        )
        raise FileExistsError(
            f"{store.folder} exists, and holds {state}: {difference}. {cure}, choose another path, "
            "or pass overwrite=True."
        )

    def _planned_action(self, store: Manifest) -> _Action:
        """As `_action`. If the forecast fits, the store is given the plan that was asked for."""
        stored = self._opened(store)
        data = self.content.data
        held = stored.indexes["time"]
        issued = held[sorted(map(int, store.markers()))]
        difference = mismatch(stored, data, growing=["time"])
        if difference:
            self._check_replaceable(store, stored, issued, difference)
            return _Action.REPLACE
        if self.starts is None:
            places_in(held, data.indexes["time"])  # It refuses an unplanned start.
        places = places_among(held, data.indexes["time"])
        finished = sorted(store.markers() & {*map(str, places)}, key=int)
        for marker, record in zip(finished, store.records(finished), strict=True):
            if record["token"] != self.content.token and not self.overwrite:
                raise FileExistsError(
                    f"{store.folder} holds the start {held[int(marker)]} already, from another "
                    f"forecast: {first_difference(record['attrs'], data.attrs)}. Leave that start out, or "
                    "replace it with overwrite=True."
                )
        self._adopt_plan(store, held, issued)
        return _Action.REPLACE_STARTS if finished and self.overwrite else _Action.CONTINUE

    def _opened(self, store: Manifest) -> xr.Dataset:
        """A planned store as it is laid out, mended if need be."""
        try:
            return open_as_laid_out(store)
        except Damaged:
            if "time" not in self.content.data.dims:
                raise
        mend_planned(store, self.content, self.starts)
        try:
            return open_as_laid_out(store)
        except Damaged as error:
            raise Damaged(
                f"{error} In a planned store, that is one that it has issued, with the same planned "
                "list."
            ) from None

    def _check_replaceable(
        self, store: Manifest, stored: xr.Dataset, issued: pd.Index, difference: str
    ) -> None:
        """Raises unless this forecast, which does not fit a planned store, may take its place."""
        data = self.content.data
        lost = not_among(issued, data.indexes["time"]) if "time" in data.indexes else issued
        # With no plan and none of the store's variables, it is no slip in a daily cycle.
        is_unrelated = self.starts is None and not data.keys() & stored.keys()
        if len(lost) and not is_unrelated:
            cure = (
                f"To replace the store would lose {len(lost)} issued starts, from {lost[0]} on. Use "
                "the same settings, choose another path, or delete the store."
            )
        elif self.overwrite:
            return
        else:
            cure = (
                "Use the same settings, choose another path, or replace it all with overwrite=True."
            )
        raise FileExistsError(
            f"{store.folder} is planned for other forecasts: this one differs in {difference}. {cure}"
        )

    def _adopt_plan(self, store: Manifest, held: pd.Index, issued: pd.Index) -> None:
        """The store comes to hold the starts that are planned, and those that it has issued."""
        if self.starts is None:
            return
        asked = self.starts.to_index()
        kept = not_among(issued, asked)
        plan = asked.append(kept).sort_values() if len(kept) else asked
        dropped = not_among(held, plan)
        if len(dropped) and not self.overwrite:
            raise FileExistsError(
                f"{store.folder} is planned for other forecasts: this one differs in the planned "
                f"starts, which lack {dropped[0]}. Add that, or change the plan with overwrite=True, "
                "which keeps the other starts that are issued."
            )
        if len(dropped) or len(plan) != len(held):
            replan(store, held, xr.Variable("time", plan, self.starts.attrs), self.content)

    def _fill(self, store: Manifest, check: Callable[[], None]) -> bool:
        """Tells whether there was anything to compute."""
        content, is_planned = self.content, bool(store.attrs().get(PLANNED))
        dim = record_dim(content.data.dims)
        places = np.arange(content.data.sizes.get(dim, 0))
        record: dict[str, Any] = {"token": content.token}
        if is_planned:
            places = places_in(
                open_as_laid_out(store).indexes["time"], content.data.indexes["time"]
            )
            record = record_of(content, self.lead_flags)
        along = {"time": places} if is_planned else {}
        writer = ChunkWriter(store.folder, store.own_arrays(), content.lazy, along)

        def markers(unit: Unit) -> set[str]:
            """Those that say that a unit is done."""
            return (
                set(map(str, places[writer.rows(unit, dim)])) if is_planned else {marker_of(unit)}
            )

        marked = store.markers()
        pending = writer.pending([unit for unit in writer.units if marked >= markers(unit)])
        # Several units share a start if there are samples. The last of them writes its marker.
        units_left = Counter(marker for unit in pending for marker in markers(unit))
        digest = cache(partial(digest_of, content.given, np.arange(len(places)), places))

        def finished(unit: Unit) -> None:
            check()
            for marker in sorted(markers(unit)):
                units_left[marker] -= 1
                if not units_left[marker]:
                    store.mark(marker, record | {DIGEST: digest()})

        writer.write(pending, finished)
        check()
        store.remove_partial_files()
        if not is_planned:
            store.finish()
        return bool(pending)


def first_difference(stored: Mapping[str, Any], given: Mapping[Any, Any]) -> str:
    """For a message: the first attribute in which two forecasts differ, or what else may."""
    for key, value in given.items():
        if key in stored and not np.array_equal(stored[key], value):
            return f"its {key} is {stored[key]}, not {value}"
    return (
        "its starts, members, leads, variables, bounds, quantiles, thresholds, inputs, adapter or "
        "later edits differ"
    )
