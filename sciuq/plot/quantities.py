"""How weather charts show their quantities: in which units and colours, and with which isolines."""

import re
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from sciuq.data import conversion, lookup

RAIN = "rain"  # in place of a colour map's name
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Quantity:
    """A variable as it is shown. Its values are multiplied by ``factor``, and ``offset`` is added."""

    units: str
    colours: str = "viridis"
    interval: float = 0
    """Between isolines, in ``units``. With 0 there are none."""
    is_smooth: bool = False
    """Whether it is drawn as filled contours, and not cell by cell."""
    title: str | None = None
    factor: float = 1
    offset: float = 0

    def value(self, stored: Any) -> Any:
        return stored * self.factor + self.offset

    def difference(self, stored: Any) -> Any:
        """A spread or an error, which has no offset."""
        return stored * self.factor


_HEIGHT = Quantity("m", "Spectral_r", 60, True, "Geopotential height")
_TEMPERATURE = Quantity("°C", "RdYlBu_r", is_smooth=True)
_RAIN_NAMES = (
    *("tp", "cp", "lsp", "sf", "pr", "precip", "precipitation", "rain", "rainfall"),
    *("precipitation_amount", "lwe_thickness_of_precipitation_amount", "rainfall_amount"),
    *("thickness_of_rainfall_amount", "precipitation_flux", "lwe_precipitation_rate"),
)
# The names, which `lookup` extends by their aliases; the units to convert to; and how it is shown.
_CHARTED = (
    (("msl", "mslp", "air_pressure_at_sea_level"), "hPa", Quantity("hPa", "Spectral_r", 4, True)),
    (("sp",), "hPa", Quantity("hPa")),
    (("z", "gh"), "m", _HEIGHT),
    (("t",), "degC", _TEMPERATURE),
    (
        ("t2m", "d2m", "sst", "skt", "stl1", "tasmin", "tasmax", "surface_temperature"),
        "degC",
        replace(_TEMPERATURE, is_smooth=False),
    ),
    (_RAIN_NAMES, "mm", Quantity("mm", RAIN)),
    (_RAIN_NAMES, "kg m-2", Quantity("mm", RAIN)),
    (_RAIN_NAMES, "mm day-1", Quantity("mm/day", RAIN)),
    (_RAIN_NAMES, "kg m-2 day-1", Quantity("mm/day", RAIN)),
)


def quantity_of(field: xr.DataArray, units: str | None = None) -> Quantity:
    """As a weather chart would show it, or else as it is stored. Any ``units`` overrule both."""
    stored = str(field.attrs.get("units", ""))
    usual = _charted(field, stored) or Quantity(typeset(stored))
    if units is None:
        return usual
    found = _conversion(stored, units)
    if found is None:
        raise ValueError(
            f"{field.name!r} is in {stored!r}, which cannot be converted to {units!r}. Leave units "
            "out, or correct the variable's 'units' attribute."
        )
    factor, offset = found
    return Quantity(
        "°C" if units == "degC" else typeset(units),
        "YlGnBu" if usual.colours == RAIN else usual.colours,  # Rain's classes are in millimetres.
        usual.interval * factor / usual.factor,
        usual.is_smooth,
        None if units == stored else usual.title,
        factor,
        offset,
    )


def _charted(field: xr.DataArray, stored: str) -> Quantity | None:
    """A PDE's ``t`` or ``z`` is left alone: weather has a latitude or a date."""
    is_dated = "time" in field.coords and field["time"].dtype.kind in "MO"
    if not stored or not (is_dated or "latitude" in field.coords):
        return None
    name = str(field.name)
    attrs = {"standard_name": field.attrs.get("standard_name")}
    without_level = re.sub(r"_?\d{2,4}(_?hpa|h|hr)?$", "", name, flags=re.IGNORECASE)
    for spelling in dict.fromkeys([name, without_level]):
        alone = xr.Dataset({spelling: ((), 0, attrs)})
        for names, target, quantity in _CHARTED:
            is_named = any(lookup(alone, known) is not None for known in names)
            found = _conversion(stored, target) if is_named else None
            if found:
                return replace(quantity, factor=found[0], offset=found[1])
    return None


def _conversion(stored: str, wanted: str) -> tuple[float, float] | None:
    return (1, 0) if stored == wanted else conversion(stored, wanted)


def typeset(units: str) -> str:
    """With raised exponents, as in m² s⁻². A pure number has no units to show."""
    if units == "1":
        return ""
    return re.sub(r"(?<=[a-zA-Z])(?:\*\*|\^)?(-?\d)\b", lambda match: raised(match[1]), units)


def raised(exponent: int | str) -> str:
    return str(exponent).translate(_SUPERSCRIPTS)
