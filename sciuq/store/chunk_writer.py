"""Computes the parts of a forecast that a store lacks, and marks each as it is done."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import zarr

from sciuq.exceptions import StoreWarning, warn
from sciuq.store.chunks import Target, aligned
from sciuq.store.content import Content
from sciuq.store.manifest import Manifest
from sciuq.store.names import CASES, as_output
from sciuq.streaming import Output, Results, Unit, edges_of, lazy, messages, stream, units_of

_MOST_NAMED = 5
"""How many damaged chunks a warning names."""


class ChunkWriter:
    """Writes one forecast into a store that is laid out for it.

    Args:
        places: In a planned store, that of each start. A marker then stands for a start, and not
            for a block of cases.
    """

    def __init__(self, manifest: Manifest, content: Content, places: np.ndarray | None) -> None:
        self._manifest = manifest
        self._places = places
        self._targets: list[Target] = []
        self._outputs: list[Output] = []
        self._start_edges = np.zeros(2, int)  # of the blocks of starts, in a planned store

        store = manifest.folder.zarr(read_only=False)
        variables = content.lazy
        arrays = {name: _for_writing(zarr.open_array(store, path=name)) for name in variables}
        file_shapes = {
            name: dict(zip(variable.dims, arrays[name].chunks, strict=True))
            for name, variable in variables.items()
        }
        for name, variable in aligned(variables, file_shapes).items():
            along_time = None
            if places is not None and "time" in variable.dims:
                along_time = variable.dims.index("time"), places
                (self._start_edges,) = edges_of([variable.chunksizes["time"]])
            edges = edges_of(variable.data.chunks)
            target = Target(manifest.folder, arrays[name], edges, along_time)
            self._targets.append(target)
            self._outputs.append(as_output(variable, target.put))

    def run(self, record: Mapping[str, Any], check: Callable[[], None]) -> bool:
        """Tells whether there was anything to compute.

        Args:
            record: What each marker is to hold.
            check: Raises if the store's lock has been lost.
        """
        units = units_of(self._outputs)
        marked = self._manifest.markers()
        done = {unit for unit in units if marked.issuperset(self._markers(unit))}
        done -= self._damaged(done)
        pending = [unit for unit in units if unit not in done]
        if done and pending:
            messages().print(
                f"Resuming {self._manifest.folder}: {len(done) / len(units):.0%} is done"
            )
        # Several units share a start if there are samples. The last of them writes its marker.
        units_left = Counter(marker for unit in pending for marker in self._markers(unit))

        def finished(unit: Unit, _: Results) -> None:
            check()
            for marker in self._markers(unit):
                units_left[marker] -= 1
                if not units_left[marker]:
                    self._manifest.mark(marker, record)

        stream(self._outputs, finished, "Writing", pending)
        for target in self._targets:
            target.remove_partial_files()
        return bool(pending)

    def _markers(self, unit: Unit) -> list[str]:
        """The names of the markers that say that a unit is done."""
        if self._places is None:
            return [".".join(map(str, unit))]
        block = unit[CASES.index("time")]
        rows = slice(self._start_edges[block], self._start_edges[block + 1])
        return [str(place) for place in self._places[rows]]

    def _damaged(self, units: set[Unit]) -> set[Unit]:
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
            warn_of_damage(self._manifest, list(itertools.chain(*faults.values())))
        return set(faults)


def warn_of_damage(manifest: Manifest, keys: list[str]) -> None:
    named = ", ".join(sorted(keys)[:_MOST_NAMED])
    if len(keys) > _MOST_NAMED:
        named += f", and {len(keys) - _MOST_NAMED} more"
    warn(
        f"In {manifest.folder}, these files are missing or damaged, and are being "
        f"written again: {named}.",
        StoreWarning,
    )


def _for_writing(array: zarr.Array) -> zarr.Array:
    """It writes every chunk, even one of NaN, so that a missing file is known to be lost."""
    config: Any = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, config))
