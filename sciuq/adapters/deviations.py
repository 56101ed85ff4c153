"""Roughly how much ERA5's variables vary over the globe, by earth2studio's names and in its units.

They are the unit of initial noise for a model that does not say how it scales its inputs. All but
those of relative humidity and precipitation are rounded from Aurora's normalisation statistics.
"""

import re

import numpy as np

_LEVELS = (50, 100, 200, 300, 500, 700, 850, 1000)
_ALOFT = {
    "z": (6000, 6000, 6000, 5000, 3000, 2000, 1500, 1000),
    "t": (10, 13, 7, 11, 13, 15, 16, 17),
    "u": (15, 14, 18, 17, 12, 9, 8, 6),
    "v": (7, 8, 12, 13, 9, 7, 6, 5),
    "w": (0.02, 0.04, 0.1, 0.2, 0.3, 0.3, 0.3, 0.2),
    "q": (4e-7, 6e-7, 2e-5, 2e-4, 1e-3, 2.5e-3, 4e-3, 6e-3),
    "r": (15, 30, 30, 30, 30, 30, 25, 20),
}
_SURFACE = {
    "t2m|d2m|skt|sst|stl[12]": 20,
    "[uv]10m": 5,
    "[uv]100m": 7,
    "msl": 1300,
    "sp": 10_000,
    "tcwv?": 16,
    "[tlmh]cc|sic": 0.4,
    "swvl[12]": 0.14,
    r"(tp|cp|sf|ro)(\d\d|:sum:\d+h)?": 2e-3,
}


def typical_deviation(name: str) -> float | None:
    """Such as that of ``q500`` or ``t2m``, if it is known."""
    if aloft := re.fullmatch(rf"([{''.join(_ALOFT)}])(\d+)", name):
        logarithm = np.interp(int(aloft[2]), _LEVELS, np.log(_ALOFT[aloft[1]]))
        return float(f"{np.exp(logarithm):.2g}")
    return next((size for names, size in _SURFACE.items() if re.fullmatch(names, name)), None)
