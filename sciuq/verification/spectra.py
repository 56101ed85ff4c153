"""Power spectra along longitude, or along the last axis of another grid."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.signal import periodogram

from sciuq.data import Grid, eastward, space_of

FIELDS = ("members", "mean", "truth")
_FEWEST_POINTS = 4


class Lines(NamedTuple):
    """How a field's points line up."""

    dim: str
    order: np.ndarray
    periodic: bool

    @classmethod
    def of(cls, forecast: xr.DataArray) -> Self | None:
        """``None`` for a mesh, or for a few points."""
        space = space_of(forecast)
        moving = any("sample" in c.dims and {*space} & {*c.dims} for c in forecast.coords.values())
        if not space or moving or Grid.of(forecast.to_dataset(name="values")).is_mesh:
            return None
        dim = "longitude" if "longitude" in space else space[-1]
        if (size := forecast.sizes[dim]) < _FEWEST_POINTS:
            return None
        if dim != "longitude":
            return cls(dim, np.arange(size), periodic=False)
        east = eastward(forecast.longitude.values)
        return cls(dim, np.argsort(east), bool(np.ptp(east) * (size + 0.5) / (size - 1) > 360))

    @property
    def wavenumbers(self) -> np.ndarray:
        """Waves across the domain."""
        return np.arange(1, len(self.order) // 2 + 1)

    def sums(
        self, groups: Sequence[np.ndarray], truth: np.ndarray, area: np.ndarray, drawn: bool
    ) -> dict[str, np.ndarray]:
        """Of one case. Lines with a masked point are left out.

        Args:
            groups: Of members, ``(member, place)``; or, unless ``drawn``, the mean and the spread.
        """
        size, fields = len(self.order), [x for group in groups for x in group]
        whole = np.isfinite(truth).reshape(-1, size).all(-1)
        weights = area.reshape(-1, size).sum(-1)[whole]

        def power(field: np.ndarray) -> np.ndarray:
            if not whole.any():
                return np.zeros(len(self.wavenumbers))
            lines = field.reshape(-1, size)[whole][:, self.order].astype(float)
            return np.asarray(
                weights @ periodogram(lines, size, "boxcar" if self.periodic else "hann")[1][:, 1:]
            )

        total = np.sum([group.sum(0, dtype=float) for group in groups], axis=0)
        mean = power(total / len(fields) if drawn else fields[0])
        members = np.mean([power(x) for x in fields], 0) if drawn else np.nan * mean
        return {"power": np.stack([members, mean, power(truth)]), "lines": weights.sum()}
