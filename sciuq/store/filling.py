"""Computes the parts of a forecast that a store lacks, and marks each as it is done."""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import zarr

from sciuq.store.chunks import Target, aligned
from sciuq.store.content import Content
from sciuq.store.ledger import Ledger
from sciuq.store.names import as_output
from sciuq.streaming import Output, Results, Unit, edges_of, lazy, messages, stream, units_of


class Filling:
    """One forecast, and the store that is laid out for it.

    Args:
        places: In a planned store, that of each start. A marker then stands for a start, and not
            for a block of cases.
    """

    def __init__(self, ledger: Ledger, content: Content, places: np.ndarray | None) -> None:
        self._ledger, self._places = ledger, places
        variables, store = content.lazy, ledger.folder.zarr(read_only=False)
        arrays = {name: _for_writing(zarr.open_array(store, path=name)) for name in variables}
        files = {n: dict(zip(x.dims, arrays[n].chunks, strict=True)) for n, x in variables.items()}
        self._targets, self._outputs, self._starts = [], list[Output](), np.zeros(2, int)
        for name, x in aligned(variables, files).items():
            moved = None
            if places is not None and "time" in x.dims:
                moved = x.dims.index("time"), places
                (self._starts,) = edges_of([x.chunksizes["time"]])
            target = Target(ledger.folder, arrays[name], edges_of(x.data.chunks), moved)
            self._targets.append(target)
            self._outputs.append(as_output(x, target.put))

    def run(self, record: Mapping[str, Any], check: Callable[[], None]) -> bool:
        """Tells whether there was anything to compute.

        Args:
            record: What each marker is to hold.
            check: Raises if the store's lock has been lost.
        """
        units, marked = units_of(self._outputs), self._ledger.markers()
        done = {unit for unit in units if marked.issuperset(self._markers(unit))}
        done -= self._damaged(done)
        pending = [unit for unit in units if unit not in done]
        if done and pending:
            messages().print(
                f"Resuming {self._ledger.folder}: {len(done) / len(units):.0%} is done"
            )
        awaited = Counter(marker for unit in pending for marker in self._markers(unit))

        def finished(unit: Unit, _: Results) -> None:
            check()
            for marker in self._markers(unit):
                awaited[marker] -= 1
                if not awaited[marker]:
                    self._ledger.mark(marker, record)

        stream(self._outputs, finished, "Writing", pending)
        for target in self._targets:
            target.tidy()
        return bool(pending)

    def _markers(self, unit: Unit) -> list[str]:
        if self._places is None:
            return [".".join(map(str, unit))]
        return [*map(str, self._places[self._starts[unit[1]] : self._starts[unit[1] + 1]])]

    def _damaged(self, units: set[Unit]) -> set[Unit]:
        """Reads back what an earlier write left: a machine that fails can lose files it has closed."""
        checks, faults = [], dict[Unit, list[str]]()
        for output, target in zip(self._outputs, self._targets, strict=True):
            stand_in = lazy(f"stored-{output.array.name}", output.array.chunks, lambda *_: (int,))
            checks.append(output._replace(array=stand_in, consume=target.damaged))

        def checked(unit: Unit, results: Results) -> None:
            if keys := [key for found in results.values() for key in found]:
                faults[unit] = keys

        stream(checks, checked, "Checking", units)
        if faults:
            warn_of_damage(self._ledger, list(itertools.chain(*faults.values())))
        return set(faults)


def warn_of_damage(ledger: Ledger, keys: list[str]) -> None:
    more = f", and {len(keys) - 5} more" if len(keys) > 5 else ""
    warnings.warn(
        f"In {ledger.folder}, these chunks are missing or fail their checksum, and are being written "
        f"again: {', '.join(sorted(keys)[:5])}{more}.",
        stacklevel=2,
    )


def _for_writing(array: zarr.Array) -> zarr.Array:
    """It writes every chunk, even one of NaN, so that a missing file is known to be lost."""
    config: Any = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, config))
