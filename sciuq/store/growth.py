"""Which starts, samples and members a forecast adds to a store, and where each goes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.store.chunks import Places
from sciuq.store.folder import Folder
from sciuq.store.names import GROWING, MEMBER
from sciuq.store.planned import not_among, places_among
from sciuq.streaming import taken

NOUNS = {MEMBER: "member", "time": "start", "sample": "sample"}
"""What a message calls an item along each dimension that can grow."""


@dataclass(frozen=True, eq=False)
class Axis:
    """A place is a position in the store, and a row one in the forecast. No place ever moves."""

    labels: pd.Index
    """By place, once the append is done. New ones come last."""
    size_before: int
    held: np.ndarray
    """The places that have values already: all, but in a planned store."""
    rows: np.ndarray
    """By place, or -1 if the forecast lacks it."""

    @cached_property
    def added(self) -> np.ndarray:
        return np.setdiff1d(np.flatnonzero(self.rows >= 0), self.held)

    @property
    def shared(self) -> np.ndarray:
        """The places that both the store and the forecast have."""
        return self.held[self.rows[self.held] >= 0]

    @property
    def filled(self) -> np.ndarray:
        return np.union1d(self.held, self.added)


class Piece(NamedTuple):
    """The values that lengthen the arrays along one dimension."""

    dim: str
    places: dict[str, np.ndarray]
    sizes: dict[str, int]
    """Those that the arrays have once it is written."""


@dataclass(frozen=True, eq=False)
class Growth:
    axes: Mapping[str, Axis]

    @classmethod
    def of(
        cls,
        stored: xr.Dataset,
        given: xr.Dataset,
        issued: list[int] | None,
        planned: pd.Index | None,
    ) -> Self:
        """From a store as it is laid out, and a forecast that fits it.

        Args:
            issued: The places of a planned store's finished starts.
            planned: More starts to make room for.
        """
        axes = {}
        for dim in growing_dims(stored, given):
            old, own = stored.indexes[dim], given.indexes[dim]
            for labels, whose in ((old, "store"), (own, "forecast")):
                if labels.has_duplicates:
                    twice = labels[labels.duplicated()][0]
                    raise ValueError(
                        f"The {NOUNS[dim]} {twice} comes twice in the {whose}, and an append goes "
                        "by the labels. Give each its own."
                    )
            is_time = dim == "time"
            new = not_among(planned if is_time and planned is not None else own, old)
            if len(new) and not isinstance(new[0], str):
                new = new.sort_values()
            labels = old.append(new) if len(new) else old
            rows = np.full(len(labels), -1)
            rows[places_among(labels, own)] = np.arange(len(own))
            held = issued if is_time and issued is not None else range(len(old))
            axes[dim] = Axis(labels, len(old), np.array(held, int), rows)
        return cls(axes)

    @property
    def sizes(self) -> dict[str, int]:
        return {dim: len(axis.labels) for dim, axis in self.axes.items()}

    @property
    def adds_members(self) -> bool:
        return MEMBER in self.axes and bool(len(self.axes[MEMBER].added))

    @property
    def is_none(self) -> bool:
        return not any(len(x.added) or len(x.labels) > x.size_before for x in self.axes.values())

    @property
    def shared(self) -> dict[str, np.ndarray]:
        return {dim: axis.shared for dim, axis in self.axes.items()}

    def pieces(self) -> list[Piece]:
        """In the order to write them: new members of the old cases, then all those of the new."""
        places = {dim: axis.held for dim, axis in self.axes.items()}
        sizes = {dim: axis.size_before for dim, axis in self.axes.items()}
        pieces = []
        for dim, axis in self.axes.items():
            sizes = sizes | {dim: len(axis.labels)}
            piece = Piece(dim, places | {dim: axis.added}, sizes)
            if all(map(len, piece.places.values())):
                pieces.append(piece)
            places[dim] = axis.filled
        return pieces

    def check_no_gap(self, folder: Folder) -> None:
        """Raises unless every case will have every member."""
        for piece in self.pieces():
            for dim, places in piece.places.items():
                lacking = self.axes[dim].labels[places[self.axes[dim].rows[places] < 0]]
                if len(lacking):
                    others = f", and {len(lacking) - 1} more" if len(lacking) > 1 else ""
                    raise FileExistsError(
                        f"To add {NOUNS[piece.dim]}s to {folder}, the forecast needs each of its "
                        f"{NOUNS[dim]}s, and it lacks the {NOUNS[dim]} {lacking[0]}{others}. Forecast "
                        f"those too, or leave out the new {NOUNS[piece.dim]}s."
                    )

    def rows(self, places: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {dim: self.axes[dim].rows[along] for dim, along in places.items()}


def growing_dims(stored: xr.Dataset, given: xr.Dataset) -> list[str]:
    """Those that may grow: without labels, nothing tells a new item from an old one."""
    return [dim for dim in GROWING if dim in stored.indexes and dim in given.indexes]


def at_rows(variable: xr.Variable, rows: Places) -> xr.Variable:
    """Lazy, and such that no model step is run for the rows that are left out."""
    positions = {
        axis: rows[dim].tolist()
        for axis, (dim, size) in enumerate(variable.sizes.items())
        if dim in rows and not np.array_equal(rows[dim], np.arange(size))
    }
    if not variable.chunks:
        return variable.isel({variable.dims[axis]: at for axis, at in positions.items()}).chunk()
    values = taken(variable.data, positions) if positions else variable.data
    return xr.Variable(variable.dims, values, variable.attrs)
