"""What a field is drawn on: a plane, or a map of the Earth. Each makes and labels a panel's axes."""

from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import resources
from typing import Any, Self

import cartopy.crs as ccrs
import numpy as np
import xarray as xr
from cartopy.io.shapereader import Reader
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox, BboxTransformTo

from sciuq.plot.labels import Ticks, round_ticks, titled
from sciuq.plot.quantities import typeset

Ends = tuple[float, float]
Box = tuple[float, float, float, float]

_COASTLINE = "coastline/ne_110m_coastline.shp"  # cartopy's own would be downloaded
_POLE_TO_POLE = 100  # degrees of latitude, beyond which a map round the globe shows the whole Earth
_NEAR_THE_POLE = 80  # degrees of latitude
_MOST_STRETCHED_LATITUDE = 70
_LONGEST = 12  # A domain's length over its width, beyond which it is not drawn to scale.
_DEGREE_STEPS = (1, 2, 3, 5, 10)


@dataclass(frozen=True)
class Plane:
    x: Ends
    y: Ends
    names: tuple[str, str]
    units: tuple[str, str]
    is_polar = False

    @classmethod
    def around(cls, x: np.ndarray, y: np.ndarray, *like: xr.DataArray, margin: float = 0) -> Self:
        """Holds these positions, with the names and units of two coordinates."""
        room = margin * max(np.ptp(x), np.ptp(y))
        first, second = like
        return cls(
            _padded(x, room),
            _padded(y, room),
            (str(first.name), str(second.name)),
            (
                typeset(str(first.attrs.get("units", ""))),
                typeset(str(second.attrs.get("units", ""))),
            ),
        )

    @property
    def _true_aspect(self) -> float:
        return (self.y[1] - self.y[0]) / (self.x[1] - self.x[0])

    @property
    def aspect(self) -> float:
        """The panel's height over its width. Axes in different units have no true one."""
        if all(self.units) and self.units[0] != self.units[1]:
            return 1
        if 1 / _LONGEST <= self._true_aspect <= _LONGEST:
            return self._true_aspect
        return 1 / 4 if self._true_aspect < 1 else 2

    @property
    def note(self) -> str:
        return "" if self.aspect == self._true_aspect else "not to scale"

    @property
    def outline(self) -> Path:
        return _rectangle(self.x, self.y)

    def add_axes(self, figure: Figure, box: Box) -> Axes:
        axes = figure.add_axes(box, xlim=self.x, ylim=self.y)
        axes.set_aspect(self.aspect / self._true_aspect)
        return axes

    def ticks(self, axis: int, inches: float) -> tuple[Ticks, str]:
        """Those of the x axis (0) or the y axis (1), and its label."""
        ticks = round_ticks((self.x, self.y)[axis], inches, is_upright=bool(axis))
        return ticks, titled(self.names[axis], ticks, self.units[axis])


@dataclass(frozen=True)
class Earth:
    """The whole Earth, a polar cap, or a region in longitude and latitude."""

    kind: str
    centre: float
    """The longitude in the middle, in the data's own turn of the globe."""
    half_width: float
    latitudes: Ends
    note = ""

    @classmethod
    def around(cls, x: np.ndarray, y: np.ndarray, is_round: bool, margin: float = 0) -> Self:
        """Holds these longitudes, which have no jump, and latitudes."""
        room = margin * max(np.ptp(x), np.ptp(y), 1)
        west, east = _padded(x, room)
        south, north = np.clip(_padded(y, room), -90, 90).tolist()
        if not is_round:
            return cls("region", (west + east) / 2, min(180, (east - west) / 2), (south, north))
        kind = "region"
        if np.ptp(y) > _POLE_TO_POLE:
            kind = "globe"
        elif max(north, -south) >= _NEAR_THE_POLE:
            kind = "north" if north > -south else "south"
        return cls(kind, 0, 180, (south, north))

    @property
    def is_polar(self) -> bool:
        return self.kind in ("north", "south")

    @property
    def projection(self) -> Any:
        return _projection(self.kind, (self.centre + 180) % 360 - 180)

    @property
    def _stretch(self) -> float:
        """Of the latitudes, so that shapes are true along a region's middle parallel."""
        middle = min(abs(sum(self.latitudes)) / 2, _MOST_STRETCHED_LATITUDE)
        return float(1 / np.cos(np.deg2rad(middle))) if self.kind == "region" else 1

    @property
    def _limits(self) -> tuple[Ends, Ends]:
        if self.kind == "region":
            return (-self.half_width, self.half_width), self.latitudes
        if self.kind == "globe":
            return self.projection.x_limits, self.projection.y_limits
        rim = self.latitudes[self.kind == "south"]
        radius = float(np.hypot(*self.project(np.zeros(1), np.array([rim])))[0])
        return (-radius, radius), (-radius, radius)

    @property
    def aspect(self) -> float:
        x, y = self._limits
        return self._stretch * (y[1] - y[0]) / (x[1] - x[0])

    @property
    def outline(self) -> Path:
        """Of a panel, in its axes' coordinates."""
        x, y = self._limits
        if self.kind == "region":
            return _rectangle(x, y)
        if self.kind == "globe":
            return Path(np.array(self.projection.boundary.coords)[:, :2])
        return Path.unit_regular_polygon(180).transformed(Affine2D().scale(x[1]))

    def project(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Degrees as positions in the axes, so that cartopy has nothing to cut as it draws."""
        x, y = np.broadcast_arrays(np.clip(x - self.centre, -180, 180), np.clip(y, -90, 90))
        if self.kind == "region":
            return x, y
        points = self.projection.transform_points(_projection("region", 0), x, y)
        return points[..., 0], points[..., 1]

    def add_axes(self, figure: Figure, box: Box) -> Axes:
        axes: Any = figure.add_axes(box, projection=self.projection)
        x, y = self._limits
        if self.is_polar:
            axes.set_boundary(self.outline, transform=axes.transData)
        axes.set(xlim=x, ylim=y, aspect=self._stretch)
        axes.add_artist(Line2D(*_coasts(self), color="0.25", lw=0.5, label="coast"))
        return axes

    def ticks(self, axis: int, inches: float) -> tuple[Ticks, str]:
        if self.kind != "region":
            return Ticks([], []), ""
        if axis:
            return round_ticks(self.latitudes, inches, is_upright=True, labelled=_latitudes), ""
        ends = (self.centre - self.half_width, self.centre + self.half_width)
        ticks = round_ticks(ends, inches, labelled=_longitudes, steps=_DEGREE_STEPS)
        return ticks._replace(values=[value - self.centre for value in ticks.values]), ""


def _rectangle(x: Ends, y: Ends) -> Path:
    return Path.unit_rectangle().transformed(BboxTransformTo(Bbox(np.transpose([x, y]))))


def _padded(positions: np.ndarray, room: float) -> Ends:
    low, high = float(positions.min() - room), float(positions.max() + room)
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def _degrees(value: float, sides: str) -> str:
    value = round(value, 6)
    return f"{abs(value):g}°{'' if value % 180 == 0 else sides[int(value > 0)]}"


def _latitudes(values: np.ndarray) -> Ticks:
    return Ticks([*values], [_degrees(value, "SN") for value in values])


def _longitudes(values: np.ndarray) -> Ticks:
    return Ticks([*values], [_degrees((value + 180) % 360 - 180, "WE") for value in values])


@lru_cache(maxsize=16)
def _projection(kind: str, centre: float) -> Any:
    others = {
        "globe": ccrs.Robinson,
        "north": ccrs.NorthPolarStereo,
        "south": ccrs.SouthPolarStereo,
    }
    return others.get(kind, ccrs.PlateCarree)(centre)


@lru_cache(maxsize=16)
def _coasts(earth: Earth) -> tuple[np.ndarray, np.ndarray]:
    """One line in the axes' coordinates, broken by NaN between coasts and at the map's seam."""
    x, y = _coastline().T
    x = (x - earth.centre + 180) % 360 - 180
    seams = np.flatnonzero(np.abs(np.diff(x)) > 180) + 1
    x, y = np.insert(x, seams, np.nan), np.insert(y, seams, np.nan)
    is_far = {"north": y < -45, "south": y > 45}.get(earth.kind, False)
    is_shown = np.isfinite(x) & ~np.asarray(is_far)
    line = np.full((2, len(x)), np.nan)
    line[:, is_shown] = earth.project(x[is_shown] + earth.centre, y[is_shown])
    return line[0], line[1]


@cache
def _coastline() -> np.ndarray:
    """``(point, 2)``: longitudes and latitudes, with NaN after each coast."""
    shapes = Reader(str(resources.files("sciuq.plot") / _COASTLINE)).geometries()
    lines = [line for shape in shapes for line in getattr(shape, "geoms", [shape])]
    return np.concatenate([[*line.coords, (np.nan, np.nan)] for line in lines])
