"""A simulated chaotic flow: forced barotropic vorticity on a rotating sphere.

The vorticity equation is solved by the spectral transform method. Relaxation keeps two unstable
jets alive, and they shed eddies without end. Time is in days and length in Earth radii.
"""

import numpy as np
import xarray as xr
from scipy.special import sph_legendre_p_all

_TRUNCATION, _LATITUDES = 21, 32
_SUBSTEPS = 16  # a day
_SPIN_UP = 60  # days
_ROTATION = 2 * np.pi
_RADIUS, _DAY = 6.371e6, 86400.0


class _Sphere:
    """Transforms between a Gaussian grid and coefficients ``(order, degree)``."""

    def __init__(self) -> None:
        self.sine, weights = np.polynomial.legendre.leggauss(_LATITUDES)
        self.cosine = np.sqrt(1 - self.sine**2)[:, None]
        self.order = np.arange(_TRUNCATION + 1)[:, None]
        self.laplacian = -(self.order * (self.order + 1.0)).T
        tables = sph_legendre_p_all(_TRUNCATION, _TRUNCATION, np.arccos(self.sine), diff_n=1)
        values, southward = tables[:, :, : _TRUNCATION + 1].transpose(0, 2, 3, 1).astype(complex)
        self._values, self._northward = values.copy(), -southward.copy()
        self._analysis = (2 * np.pi * values * weights[:, None]).swapaxes(1, 2).copy()

    def to_grid(self, coefficients: np.ndarray, northward: bool = False) -> np.ndarray:
        waves = ((self._northward if northward else self._values) @ coefficients[..., None])[..., 0]
        return np.fft.irfft(waves.T, 2 * _LATITUDES, norm="forward")

    def to_spectrum(self, field: np.ndarray) -> np.ndarray:
        waves = np.fft.rfft(field, norm="forward")[:, : _TRUNCATION + 1].T
        return np.asarray((self._analysis @ waves[..., None])[..., 0])

    def stream(self, vorticity: np.ndarray) -> np.ndarray:
        return np.asarray(vorticity / np.where(self.laplacian, self.laplacian, np.inf))

    def gradient(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Eastward and northward."""
        eastward = self.to_grid(1j * self.order * coefficients) / self.cosine
        return eastward, self.to_grid(coefficients, northward=True)


def simulate_sphere(days: int, seed: int = 0, calendar: str = "standard") -> xr.Dataset:
    """Daily stream function ``psi`` of a simulated flow, on a 32 × 64 Gaussian grid.

    Args:
        calendar: Such as ``360_day`` or ``noleap``. It only labels the days.
    """
    sphere = _Sphere()
    latitude = np.arcsin(sphere.sine)[:, None] + np.zeros(2 * _LATITUDES)
    wind = 2.0 * np.exp(-(((np.abs(latitude) - 0.75) / 0.12) ** 2)) - 0.1 * sphere.cosine
    jets = sphere.to_spectrum(
        -np.gradient(wind * sphere.cosine, latitude[:, 0], axis=0) / sphere.cosine
    )
    jets[0, 0] = 0
    damping = 2.0 * (sphere.laplacian / sphere.laplacian.min()) ** 4

    def tendency(vorticity: np.ndarray) -> np.ndarray:
        (v, minus_u), (east, north) = (
            sphere.gradient(sphere.stream(vorticity)),
            sphere.gradient(vorticity),
        )
        advection = minus_u * east - v * (north + 2 * _ROTATION * sphere.cosine)
        return np.asarray(
            sphere.to_spectrum(advection) + (jets - vorticity) / 6 - damping * vorticity
        )

    vorticity = jets + sphere.to_spectrum(
        np.random.default_rng(seed).normal(0, 0.3, latitude.shape)
    )
    fields, dt = [], 1 / _SUBSTEPS
    for _ in range(_SPIN_UP + days):
        for _ in range(_SUBSTEPS):  # third-order Runge-Kutta
            half = vorticity + dt / 2 * tendency(vorticity + dt / 3 * tendency(vorticity))
            vorticity = vorticity + dt * tendency(half)
        fields.append(sphere.to_grid(sphere.stream(vorticity)))

    psi = np.array(fields[_SPIN_UP:], np.float32) * (_RADIUS / 1000) ** 2 / _DAY
    attrs = {"long_name": "simulated stream function", "units": "km2 s-1"}
    coords = {
        "time": xr.date_range("2001-01-01", periods=days, calendar=calendar),
        "latitude": ("latitude", np.rad2deg(latitude[:, 0]), {"units": "degrees_north"}),
        "longitude": (
            "longitude",
            np.arange(2 * _LATITUDES) * 180 / _LATITUDES,
            {"units": "degrees_east"},
        ),
    }
    return xr.Dataset(
        {"psi": (tuple(coords), psi, attrs)}, coords, {"source": "simulated by sciuq"}
    )
