"""A simulated chaotic flow: forced barotropic vorticity on a rotating sphere.

The vorticity equation is solved by the spectral transform method. Relaxation keeps two unstable
jets alive, and they shed eddies without end. Time is in days and length in Earth radii.
"""

import numpy as np
import xarray as xr
from scipy.special import sph_legendre_p_all

_TRUNCATION = 21  # the highest degree of the spherical harmonics
_LATITUDES = 32  # of the Gaussian grid, which has twice as many longitudes
_SUBSTEPS = 16  # a day
_SPIN_UP = 60  # days
_ROTATION = 2 * np.pi  # radians a day
_RADIUS = 6.371e6  # metres
_DAY = 86400.0  # seconds
_JET_SPEED = 2.0  # Earth radii a day
_JET_LATITUDE = 0.75  # radians, north and south
_JET_WIDTH = 0.12  # radians
_EASTERLY_SPEED = 0.1  # at the equator, of the wind that the jets lie in
_RELAXATION = 6  # days, in which the flow returns to the jets
_HYPERDIFFUSION = 2.0  # the rate, a day, at which the smallest scale is damped
_FIRST_NOISE = 0.3  # the deviation of the vorticity that is added at the start


class _Sphere:
    """Transforms between a Gaussian grid and coefficients ``(order, degree)``."""

    def __init__(self) -> None:
        self.sine, weights = np.polynomial.legendre.leggauss(_LATITUDES)
        self.cosine = np.sqrt(1 - self.sine**2)[:, None]
        self.order = np.arange(_TRUNCATION + 1)[:, None]
        self.laplacian = -(self.order * (self.order + 1.0)).T
        tables = sph_legendre_p_all(_TRUNCATION, _TRUNCATION, np.arccos(self.sine), diff_n=1)
        tables = tables[:, :, : _TRUNCATION + 1]  # A real field needs no negative orders.
        # The Legendre functions and their derivatives, each (order, latitude, degree).
        values, southward = tables.transpose(0, 2, 3, 1).astype(complex)
        self._values = values.copy()
        self._northward = -southward.copy()
        self._analysis = (2 * np.pi * values * weights[:, None]).swapaxes(1, 2).copy()

    def to_grid(self, coefficients: np.ndarray, northward: bool = False) -> np.ndarray:
        """The field, or its northward derivative."""
        table = self._northward if northward else self._values
        waves = (table @ coefficients[..., None])[..., 0]
        return np.fft.irfft(waves.T, 2 * _LATITUDES, norm="forward")

    def to_spectrum(self, field: np.ndarray) -> np.ndarray:
        waves = np.fft.rfft(field, norm="forward")[:, : _TRUNCATION + 1].T
        return np.asarray((self._analysis @ waves[..., None])[..., 0])

    def stream(self, vorticity: np.ndarray) -> np.ndarray:
        """Solves ``∇²ψ = ζ``, with a mean of 0."""
        return np.asarray(vorticity / np.where(self.laplacian, self.laplacian, np.inf))

    def gradient(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Eastward and northward."""
        eastward = self.to_grid(1j * self.order * coefficients) / self.cosine
        return eastward, self.to_grid(coefficients, northward=True)


def simulate_sphere(days: int, seed: int = 0, calendar: str = "standard") -> xr.Dataset:
    """Simulates a chaotic flow on a rotating sphere, on a 32 × 64 Gaussian grid.

    Args:
        days: How many, from 1 January 2001.
        seed: Fixes the initial state.
        calendar: Such as ``360_day`` or ``noleap``. It only labels the days.

    Returns:
        The daily stream function ``psi``, as ``(time, latitude, longitude)``.
    """
    sphere = _Sphere()
    latitudes = np.arcsin(sphere.sine)
    longitudes = np.arange(2 * _LATITUDES) * 180 / _LATITUDES
    jets = _jets(sphere, latitudes)
    damping = _HYPERDIFFUSION * (sphere.laplacian / sphere.laplacian.min()) ** 4

    def tendency(vorticity: np.ndarray) -> np.ndarray:
        """``−u·∇(ζ + f)``, with the relaxation and the damping."""
        v, minus_u = sphere.gradient(sphere.stream(vorticity))
        east, north = sphere.gradient(vorticity)
        advection = minus_u * east - v * (north + 2 * _ROTATION * sphere.cosine)
        relaxation = (jets - vorticity) / _RELAXATION
        return np.asarray(sphere.to_spectrum(advection) + relaxation - damping * vorticity)

    noise = np.random.default_rng(seed).normal(0, _FIRST_NOISE, (len(latitudes), len(longitudes)))
    vorticity = jets + sphere.to_spectrum(noise)
    dt = 1 / _SUBSTEPS
    fields = []
    for _ in range(_SPIN_UP + days):
        for _ in range(_SUBSTEPS):  # third-order Runge-Kutta
            third = vorticity + dt / 3 * tendency(vorticity)
            half = vorticity + dt / 2 * tendency(third)
            vorticity = vorticity + dt * tendency(half)
        fields.append(sphere.to_grid(sphere.stream(vorticity)))

    psi = np.array(fields[_SPIN_UP:], np.float32) * (_RADIUS / 1000) ** 2 / _DAY
    attrs = {"long_name": "simulated stream function", "units": "km2 s-1"}
    coords = {
        "time": xr.date_range("2001-01-01", periods=days, calendar=calendar),
        "latitude": ("latitude", np.rad2deg(latitudes), {"units": "degrees_north"}),
        "longitude": ("longitude", longitudes, {"units": "degrees_east"}),
    }
    return xr.Dataset(
        {"psi": (tuple(coords), psi, attrs)}, coords, {"source": "simulated by sciuq"}
    )


def _jets(sphere: _Sphere, latitudes: np.ndarray) -> np.ndarray:
    """The coefficients of two jets' vorticity, ``−∂(u cos φ)/∂φ / cos φ``."""
    latitude = np.repeat(latitudes[:, None], 2 * _LATITUDES, axis=1)
    from_jet = (np.abs(latitude) - _JET_LATITUDE) / _JET_WIDTH
    wind = _JET_SPEED * np.exp(-(from_jet**2)) - _EASTERLY_SPEED * sphere.cosine
    vorticity = -np.gradient(wind * sphere.cosine, latitudes, axis=0) / sphere.cosine
    jets = sphere.to_spectrum(vorticity)
    jets[0, 0] = 0  # A sphere's mean vorticity is zero.
    return jets
