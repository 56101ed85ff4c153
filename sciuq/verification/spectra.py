"""Power spectra along longitude, or along the last evenly spaced axis of another grid."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import rfft
from scipy.signal import get_window

from sciuq.verification.lattice import Axis, Lattice

FIELDS = ("members", "mean", "truth")
FEWEST_POINTS = 4  # along a line


class Lines(NamedTuple):
    """The lines of a grid that spectra are taken along."""

    lattice: Lattice
    position: int
    """Of their axis, among the grid's."""

    @classmethod
    def of(cls, lattice: Lattice) -> Self | None:
        """``None`` if the lines have few points, a gap or uneven steps."""
        dims = [axis.dim for axis in lattice.axes]
        tried = [dims.index("longitude")] if "longitude" in dims else reversed(range(len(dims)))
        for position in tried:
            if lattice.axes[position].is_even and lattice.shape[position] >= FEWEST_POINTS:
                return cls(lattice, position)
        return None

    @property
    def axis(self) -> Axis:
        return self.lattice.axes[self.position]

    @property
    def wavenumbers(self) -> np.ndarray:
        """Waves across the domain."""
        return np.arange(1, len(self.axis.order) // 2 + 1)

    def sums(
        self, members: Iterable[np.ndarray], mean: np.ndarray, truth: np.ndarray, area: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each case's periodograms, summed over its lines by area, and the area of those lines.

        A line that is not periodic has a Hann window. Lines with a masked point are left out.

        Args:
            members: In groups, each ``(case, member, point)``. There may be none.
            mean: ``(case, point)``, as the truth is.
        """
        unmasked = np.isfinite(self._split(truth)).all(-1)
        weights = unmasked * self._split(area).sum(-1)
        size = len(self.axis.order)
        window = get_window("boxcar" if self.axis.periodic else "hann", size)
        # A one-sided periodogram. Every wavenumber but Nyquist's stands for its negative too.
        scale = np.where(2 * self.wavenumbers == size, 1, 2) / (size * (window**2).sum())

        def power(fields: np.ndarray) -> np.ndarray:
            lines = self._split(fields).astype(float)
            if not unmasked.all():
                lines = np.where(unmasked[:, None, :, None], lines, 0)
            lines -= np.einsum("cmlx->cml", lines)[..., None] / size
            lines *= window
            waves = rfft(lines).view(float)  # Real and imaginary parts, in turn.
            squares = np.einsum("cl,clk->ck", weights, np.einsum("cmlk,cmlk->clk", waves, waves))
            return np.asarray(scale * (squares[:, 2::2] + squares[:, 3::2]))

        of_mean = power(mean[:, None])
        total, count = np.zeros_like(of_mean), 0
        for group in members:
            total += power(group)
            count += group.shape[1]
        of_members = total / count if count else np.full_like(total, np.nan)
        powers = np.stack([of_members, of_mean, power(truth[:, None])], 1)
        return {"power": powers, "lines": weights.sum(-1)}

    def _split(self, values: np.ndarray) -> np.ndarray:
        """From ``(..., point)`` to ``(..., line, point of the line)``."""
        arranged = self.lattice.arranged(values)
        lines = np.moveaxis(arranged, self.position - len(self.lattice.axes), -1)
        return lines.reshape(*values.shape[:-1], -1, lines.shape[-1])
