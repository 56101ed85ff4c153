"""Converts units, with pint and CF's definitions."""

import re

import numpy as np
import xarray as xr

GEOPOTENTIAL_UNITS = "m**2 s**-2"
_GRAVITY = 9.80665  # m s⁻², by which the WMO defines geopotential height

# What files hold and pint would refuse, or misread: "deg C" as an angle, "mb" as an area.
_SPELLINGS = {
    r"(deg(ree)?s?|°)[ _]?c(elsius|entigrade)?": "degC",
    r"(deg(ree)?s?|°)[ _]?f(ahrenheit)?": "degF",
    r"(deg(ree)?s?|°)[ _]?k(elvin)?|kelvins?": "K",
    r"mb|hpa": "hPa",
    r"\(0 - 1\)|0-1": "1",
    r"m of water equivalent": "m",
}


def in_units(array: xr.DataArray, wanted: str | None) -> xr.DataArray:
    """Converts lazily. An array that states no units is taken to be in those wanted."""
    stated = array.attrs.get("units")
    if wanted is None or stated in (None, "", wanted):
        return array
    if (line := conversion(stated, wanted)) is None:
        raise ValueError(
            f"{array.name!r} is in {stated!r}, which cannot be converted to {wanted!r}. Convert it "
            "yourself, or correct its 'units' attribute."
        )
    return (array * line[0] + line[1]).assign_attrs(array.attrs, units=wanted)


def conversion(stated: str, wanted: str) -> tuple[float, float] | None:
    """The factor and the offset, if there are any. A height may stand for its geopotential."""
    from cf_xarray.units import units

    try:
        given, target = units.Quantity(np.array([0.0, 1.0]), _spelt(stated)), _spelt(wanted)
        for power, kinds in ((1, ("m", GEOPOTENTIAL_UNITS)), (-1, (GEOPOTENTIAL_UNITS, "m"))):
            if given.is_compatible_with(kinds[0]) and units.Unit(target).is_compatible_with(
                kinds[1]
            ):
                given = given * units.Quantity(_GRAVITY, "m s**-2") ** power
        zero, one = given.to(target).magnitude
    except Exception:  # pint's parser raises many kinds, down to AssertionError.
        return None
    return float(one - zero), float(zero)


def _spelt(units: str) -> str:
    units = str(units).strip()
    return next((ours for x, ours in _SPELLINGS.items() if re.fullmatch(x, units, re.I)), units)
