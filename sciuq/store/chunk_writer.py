"""Computes the parts of a forecast that a store lacks, a block of cases at a time."""

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import xarray as xr

from sciuq.exceptions import StoreWarning, warn
from sciuq.store.array_files import ArrayFiles
from sciuq.store.chunks import Places, Target, aligned
from sciuq.store.folder import Folder
from sciuq.store.names import CASES, as_output
from sciuq.streaming import Output, Results, Unit, edges_of, lazy, messages, stream, units_of

_MOST_NAMED = 5
"""How many damaged files a warning names."""


class ChunkWriter:
    """Writes lazy variables into arrays that are laid out for them."""

    def __init__(
        self,
        folder: Folder,
        arrays: Mapping[str, ArrayFiles],
        variables: Mapping[str, xr.Variable],
        places: Places,
    ) -> None:
        self._folder = folder
        self._targets: list[Target] = []
        self._outputs: list[Output] = []
        blocks: dict[Any, tuple[int, ...]] = {}
        files = {name: arrays[name].file_sizes for name in variables}
        for name, variable in aligned(variables, files, places).items():
            blocks |= {dim: sizes for dim, sizes in variable.chunksizes.items() if dim in CASES}
            target = Target(folder, arrays[name], variable.data.chunks, places)
            self._targets.append(target)
            self._outputs.append(as_output(variable, target.put))
        self._edges = dict(zip(blocks, edges_of(list(blocks.values())), strict=True))
        self.units = units_of(self._outputs)

    def rows(self, unit: Unit, dim: str | None) -> range:
        """The forecast's cases that a unit has along this dimension."""
        if dim not in self._edges:
            return range(0)
        block = unit[CASES.index(dim)]
        return range(self._edges[dim][block], self._edges[dim][block + 1])

    def pending(self, done: Collection[Unit]) -> list[Unit]:
        """The other units, and those that are said to be done but whose files are damaged."""
        sound = set(done) - self._damaged(done)
        pending = [unit for unit in self.units if unit not in sound]
        if sound and pending:
            messages().print(f"Resuming {self._folder}: {len(sound) / len(self.units):.0%} is done")
        return pending

    def write(self, units: Collection[Unit], finished: Callable[[Unit], None]) -> None:
        """Calls ``finished`` once a unit's files are written."""
        stream(self._outputs, lambda unit, _: finished(unit), "Writing", units)
        for target in self._targets:
            target.remove_partial_files()

    def _damaged(self, units: Collection[Unit]) -> set[Unit]:
        """Reads back what an earlier write left: a machine that fails can lose files it has closed."""
        checks = []
        faults: dict[Unit, list[str]] = {}
        for output, target in zip(self._outputs, self._targets, strict=True):
            # The same chunks, but each is only a 0: the check must not run the forecast.
            stand_in = lazy(f"stored-{output.array.name}", output.array.chunks, lambda *_: (int,))
            checks.append(output._replace(array=stand_in, consume=target.damaged))

        def checked(unit: Unit, results: Results) -> None:
            keys = [key for found in results.values() for key in found]
            if keys:
                faults[unit] = keys

        stream(checks, checked, "Checking", units)
        if faults:
            warn_of_damage(self._folder, list(itertools.chain(*faults.values())))
        return set(faults)


def marker_of(unit: Unit) -> str:
    """The name of the marker of a block of cases. Unlike that of a start, it has a dot."""
    return ".".join(map(str, unit))


def warn_of_damage(folder: Folder, keys: list[str]) -> None:
    named = ", ".join(sorted(keys)[:_MOST_NAMED])
    if len(keys) > _MOST_NAMED:
        named += f", and {len(keys) - _MOST_NAMED} more"
    warn(
        f"In {folder}, these files are missing or damaged, and are being written again: {named}.",
        StoreWarning,
    )
