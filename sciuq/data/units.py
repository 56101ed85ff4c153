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
    factor_and_offset = conversion(stated, wanted)
    if factor_and_offset is None:
        raise ValueError(
            f"{array.name!r} is in {stated!r}, which cannot be converted to {wanted!r}. Convert it "
            "yourself, or correct its 'units' attribute."
        )
    factor, offset = factor_and_offset
    return (array * factor + offset).assign_attrs(array.attrs, units=wanted)


def conversion(stated: str, wanted: str) -> tuple[float, float] | None:
    """The factor and the offset, if there are any. A height may stand for its geopotential."""
    from cf_xarray.units import units

    def is_like(one: str, other: str) -> bool:
        return bool(units.Unit(one).is_compatible_with(other))

    source = _spelt(stated)
    target = _spelt(wanted)
    try:
        given = units.Quantity(np.array([0.0, 1.0]), source)
        gravity = units.Quantity(_GRAVITY, "m s**-2")
        if is_like(source, "m") and is_like(target, GEOPOTENTIAL_UNITS):
            given = given * gravity
        elif is_like(source, GEOPOTENTIAL_UNITS) and is_like(target, "m"):
            given = given * gravity**-1
        zero, one = given.to(target).magnitude
    except Exception:  # pint's parser raises many kinds, down to AssertionError.
        return None
    return float(one - zero), float(zero)


def _spelt(units: str) -> str:
    """The units as pint spells them."""
    units = str(units).strip()
    for pattern, spelling in _SPELLINGS.items():
        if re.fullmatch(pattern, units, re.IGNORECASE):
            return spelling
    return units
