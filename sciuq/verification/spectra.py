"""Power spectra along longitude, or along the last axis of another grid."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.signal import periodogram

from sciuq.data import Grid, eastward, is_axis, is_evenly_spaced, space_of

FIELDS = ("members", "mean", "truth")
_FEWEST_POINTS = 4  # along a line


class Lines(NamedTuple):
    """How a field's points line up."""

    dim: str
    order: np.ndarray
    """Sorts a line's points."""
    periodic: bool
    """Whether a line circles the globe."""

    @classmethod
    def of(cls, forecast: xr.DataArray) -> Self | None:
        """``None`` for a mesh, for a few points, or for a line with a gap or uneven steps."""
        space = space_of(forecast)
        varies_by_sample = any(
            "sample" in coord.dims and set(space) & set(coord.dims)
            for coord in forecast.coords.values()
        )
        if not space or varies_by_sample or Grid.of(forecast.to_dataset(name="values")).is_mesh:
            return None
        dim = "longitude" if "longitude" in space else space[-1]
        size = forecast.sizes[dim]
        if size < _FEWEST_POINTS or (
            is_axis(forecast, dim) and not is_evenly_spaced(forecast[dim])
        ):
            return None
        if dim != "longitude":
            return cls(dim, np.arange(size), periodic=False)
        east = eastward(forecast.longitude.values)
        # One more spacing closes a circle. Half of another allows for rounding.
        extent = np.ptp(east) * (size + 0.5) / (size - 1)
        return cls(dim, np.argsort(east), periodic=bool(extent > 360))

    @property
    def wavenumbers(self) -> np.ndarray:
        """Waves across the domain."""
        return np.arange(1, len(self.order) // 2 + 1)

    def sums(
        self, groups: Sequence[np.ndarray], truth: np.ndarray, area: np.ndarray, has_members: bool
    ) -> dict[str, np.ndarray]:
        """One case's periodograms, summed over its lines by area, and the area of those lines.

        A line that is not periodic has a Hann window. Lines with a masked point are left out.

        Args:
            groups: Of members, ``(member, point)``; or else the mean and the spread.
        """
        size = len(self.order)
        unmasked = np.isfinite(truth).reshape(-1, size).all(-1)
        weights = area.reshape(-1, size).sum(-1)[unmasked]
        window = "boxcar" if self.periodic else "hann"

        def power(field: np.ndarray) -> np.ndarray:
            if not unmasked.any():
                return np.zeros(len(self.wavenumbers))
            lines = field.reshape(-1, size)[unmasked][:, self.order].astype(float)
            _, by_line = periodogram(lines, size, window)
            return np.asarray(weights @ by_line[:, 1:])

        if has_members:
            members = [member for group in groups for member in group]
            total = np.sum([group.sum(0, dtype=float) for group in groups], axis=0)
            of_mean = power(total / len(members))
            of_members = np.mean([power(member) for member in members], 0)
        else:
            of_mean = power(groups[0][0])
            of_members = np.full_like(of_mean, np.nan)
        return {"power": np.stack([of_members, of_mean, power(truth)]), "lines": weights.sum()}
