"""What the calibration of an archive holds, and that as plain values and arrays."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.archive.channels import Channel
from sciuq.data import Grid
from sciuq.postprocess import DistributionalRegression, Idr, Shrinkage
from sciuq.stats import PointMoments, State, Stateful, state_digest

SEASONS = 73
"""Into which the year is cut, to tell which the calibration has seen."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LeadFit(Stateful):
    """Of one channel at one lead."""

    channel: Channel
    lead: float
    """In seconds, if it is a duration."""
    moments: PointMoments
    shrinkage: Shrinkage
    regression: DistributionalRegression | None
    idr: Idr | None
    past: np.ndarray
    """``(start, point)``: normal scores of the errors of some starts, which all the fits share."""
    extremes: np.ndarray
    """``(start,)``: as in `Distribution`, of those."""
    window: int
    """How many starts it was fitted on. An update keeps their weights adding up to that."""
    seen: np.ndarray
    """The `digests` of the starts that it has counted."""

    @property
    def marginal(self) -> DistributionalRegression | Idr:
        marginal = self.regression or self.idr
        assert marginal is not None
        return marginal


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    method: str
    places: Grid
    heights: np.ndarray
    """``(point,)``: above the model's ground, or NaN."""
    cycles: tuple[int, ...]
    """Those of the year and the day that have harmonics."""
    seasons: tuple[int, ...]
    """Those among `SEASONS` that had a start."""
    fits: tuple[LeadFit, ...]

    @cached_property
    def digest(self) -> str:
        return state_digest(self.state())

    @property
    def channels(self) -> list[Channel]:
        return list({fit.channel.field: fit.channel for fit in self.fits}.values())

    def state(self) -> State:
        coords = {
            str(name): {
                "dims": coord.dims,
                "data": coord.values if coord.dtype.kind in "fiu" and coord.ndim else _plain(coord),
                "attrs": {key: x for key, x in coord.attrs.items() if isinstance(x, str)},
            }
            for name, coord in sorted(self.places.coords.coords.items())
        }
        return {
            "method": self.method,
            "places": {"sizes": self.places.sizes, "coords": coords},
            "heights": self.heights,
            "cycles": self.cycles,
            "seasons": self.seasons,
            "fits": [_state_of(fit) for fit in self.fits],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        places = state["places"]
        return cls(
            method=state["method"],
            places=Grid(
                places["sizes"], xr.Dataset.from_dict({"coords": places["coords"], "data_vars": {}})
            ),
            heights=state["heights"],
            cycles=tuple(state["cycles"]),
            seasons=tuple(state["seasons"]),
            fits=tuple(map(LeadFit.from_state, state["fits"])),
        )


def digests(labels: Iterable[str]) -> np.ndarray:
    hashed = (hashlib.blake2b(label.encode(), digest_size=8).digest() for label in labels)
    return np.array([int.from_bytes(x) for x in hashed], np.uint64)


def as_numbers(leads: pd.Index) -> list[float]:
    """As `LeadFit.lead` has them."""
    numbers = leads.total_seconds() if isinstance(leads, pd.TimedeltaIndex) else leads
    return [float(f"{number:.7g}") for number in numbers]


def seasons_of(clock: np.ndarray | None) -> set[int]:
    return set() if clock is None else set((clock[:, 0] * SEASONS).astype(int).tolist())


def _state_of(fit: LeadFit) -> State:
    """A field with no component names none, so that one of an earlier format keeps its digest."""
    state = fit.state()
    for field in (state["channel"]["field"], *state["channel"]["predictors"]):
        if not field["components"]:
            del field["components"]
    return state


def _plain(coord: xr.DataArray) -> Any:
    return coord.values.tolist() if coord.dtype.kind in "fiu" else coord.values.astype(str).tolist()
