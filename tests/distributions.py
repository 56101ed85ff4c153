"""Simulated forecasts whose predictive distribution is known, with truth drawn from it."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

LEAD = "prediction_timedelta"
TENTHS = np.arange(1, 10) / 10
_FINE = ndtri((np.arange(200) + 0.5) / 200)


def gaussian(latent):
    return latent


def rain(latent):
    """Three quarters of it are 0."""
    return 4 * np.maximum(latent - 0.9, 0) ** 2


def cloud(latent):
    """A third of it is 0, and a third is 1."""
    return np.clip(latent + 0.5, 0, 1)


LATENT_OF = {gaussian: lambda value: value, rain: lambda value: 0.9 + np.sqrt(value / 4)}


def simulated(
    form, cases=40, points=250, *, members=12, levels=TENTHS, thresholds=(), width=1.0, seed=0
):
    """A forecast of ``a``, a day ahead, and its truth: ``form`` of a Gaussian with a known centre.

    The forecast is calibrated if ``width`` is 1. The truth depends only on the seed and the sizes.
    """
    random = np.random.default_rng(seed)
    centre = random.normal(size=(cases, 1, 1, points))
    observed = form(centre + random.normal(size=centre.shape)).astype("f4")

    def values(deviates):
        return form(centre + width * deviates).astype("f4")

    def along(labels):
        return np.reshape(labels, (-1, 1, 1))

    days = pd.date_range("2020-01-01", periods=cases + 1)
    attrs = {"units": "mm"}
    dims = ("time", LEAD, "station")
    ens = xr.Dataset(coords={"time": days[:-1], LEAD: pd.to_timedelta([1], "D")})
    sample = values(random.normal(size=(cases, members, 1, points)) if members else along(_FINE))
    if members:
        ens["a"] = ("time", "number", *dims[1:]), sample, attrs
    else:
        ens["a_mean"] = dims, sample.mean(1), attrs
        ens["a_spread"] = dims, sample.std(1), attrs
    for side, level in (("lower", 0.05), ("upper", 0.95)):
        ens[f"a_{side}"] = dims, values(ndtri(level))[:, 0], attrs | {"coverage": 0.9}
    if len(levels):
        ens["a_quantile"] = ("time", "quantile", *dims[1:]), values(along(ndtri(levels))), attrs
        ens = ens.assign_coords(quantile=list(levels))
    if thresholds:
        chances = ndtr((centre - LATENT_OF[form](along(thresholds))) / width).astype("f4")
        ens["a_probability"] = ("time", "a_threshold", *dims[1:]), chances, {"units": "1"}
        ens = ens.assign_coords(a_threshold=("a_threshold", list(thresholds), attrs))
    truth = xr.Dataset({"a": (("time", "station"), observed[:, 0, 0], attrs)}, {"time": days[1:]})
    return ens, truth


def with_holes(ens, truth):
    """Both are 0 outside a shape that differs by case. Also where that shape is, by the truth's times."""
    random = np.random.default_rng(1)
    inside = xr.Variable(truth.a.dims, random.random(truth.a.shape) < 0.5)
    fixed = {key: array.where(inside, 0) for key, array in ens.items()}
    return ens.assign(fixed), truth.where(inside, 0), inside
