"""What a release wrote opens in every later one. The samples are simulated, and never rewritten.

Each folder's store is its calibration's forecast. Version 2 has a learned stencil, an error pattern
and both updates. Version 3 has a variance head, or a student in cells. Version 4 has a rollout with
a perturbation library and both updates. Version 5 has rain with fixed points, past errors, and both
updates; or cells with a fit at each point; or an adaptation; or an archive at stations, with an
update. Version 6 draws each kind of variate by Philox, and has lead zero. Version 7 has a relaxed rollout
with a conserved total, past errors and a climate, and runs past its calibration; or an axis of space that
is called ``component``. Version 8 has a vector field, from a model or from an archive. The stores of
versions 3 to 5 are of store version 2, and later ones of store version 3.
"""

from pathlib import Path

import pytest
import xarray as xr
from pdes import Blind, Doubler, lines, poisson
from toys import (
    Function,
    Mixer,
    archive_of,
    disagreeing,
    globe,
    neighbours,
    rain_by_a_desert,
    seeded,
    weather,
    wind,
)

import sciuq
from sciuq.examples import GridTransformer

FORMATS = Path(__file__).parent
OPTIONS = {"members": 3, "seed": 7, "coverage": 0.9}


def both_kinds():
    """Two cases of the regime that was learnt, and two that are widened."""
    return xr.concat(
        [lines(4, 5).isel(sample=[0, 1]) + 6, 5 * lines(4, 5).isel(sample=[2, 3])], "sample"
    )


def past_its_leads(uq):
    with pytest.warns(sciuq.exceptions.ExtrapolationWarning, match="beyond the calibration"):
        return uq.forecast(weather(9), steps=4, **OPTIONS)


JOBS = {
    "version1": (Mixer(4, 2), lambda uq: uq.forecast(weather(370), steps=1, **OPTIONS), 10),
    "version2": (Blind().eval(), lambda uq: uq.predict(poisson(4, 3, bump=1.01), **OPTIONS), 8),
    "version3": (
        Function(neighbours),
        lambda uq: uq.predict(disagreeing(4, 1), **OPTIONS | {"members": 0}),
        6,
    ),
    "version3_student": (
        seeded(GridTransformer(1, 1, (9, 16), width=16, depth=2, heads=2)),
        lambda uq: uq.forecast(globe(2, ["a"]), steps=1, **OPTIONS),
        7,
    ),
    "version4": (Mixer(2, 1), lambda uq: uq.forecast(weather(9)[["a"]], steps=2, **OPTIONS), 8),
    "version5": (
        Mixer(2, 2),
        lambda uq: uq.forecast(
            rain_by_a_desert(9, seed=2),
            steps=2,
            quantiles=[0.5, 0.9],
            thresholds={"rain": 0.1},
            simultaneous=True,
            **OPTIONS,
        ),
        18,
    ),
    "version5_cells": (Mixer(1, 1), lambda uq: uq.forecast(globe(2, ["a"]), steps=1, **OPTIONS), 8),
    "version5_adapted": (Doubler(), lambda uq: uq.predict(both_kinds(), **OPTIONS), 8),
    "version5_archive": (
        None,
        lambda calibration: calibration.apply(archive_of(rain_by_a_desert(4, 2)), **OPTIONS),
        10,
    ),
    "version6": (
        Mixer(1, 1),
        lambda uq: uq.forecast(weather(9)[["a"]], steps=2, initial=True, **OPTIONS),
        8,
    ),
    "version7": (Mixer(2, 2), past_its_leads, 13),
    "version7_component_as_space": (
        Mixer(1, 1),
        lambda uq: uq.forecast(wind(4, 2).isel(latitude=[2, 1, 0]), steps=1, **OPTIONS),
        8,
    ),
    "version8": (Mixer(3, 3), lambda uq: uq.forecast(wind(4, 2), steps=1, **OPTIONS), 13),
    "version8_archive": (
        None,
        lambda calibration: calibration.apply(archive_of(wind(4, 2)[["u"]]), **OPTIONS),
        5,
    ),
}


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("version*")), ids=lambda folder: folder.name)
def test_an_old_calibration_gives_the_forecast_in_its_old_store(folder):
    model, forecast, variables = JOBS[folder.name]
    stored = sciuq.open_forecast(folder / "forecast.zarr").compute()
    again = forecast(sciuq.load(folder / "calibration", model)).compute()
    xr.testing.assert_allclose(again[list(stored)], stored, rtol=1e-4, atol=1e-4)
    assert len(stored) == variables
    assert stored.attrs["seed"] == 7
    if "calibration_fingerprint" in stored.attrs:  # Stores have it from version 2.
        assert again.attrs["calibration_fingerprint"] == stored.attrs["calibration_fingerprint"]


@pytest.mark.parametrize("name", ["version2", "version3", "version4", "version5_cells"])
def test_a_migrated_calibration_is_the_same_after_it_is_saved_again(name, tmp_path):
    model, forecast, _ = JOBS[name]
    uq = sciuq.load(FORMATS / name / "calibration", model)
    uq.save(tmp_path)
    xr.testing.assert_identical(
        forecast(sciuq.load(tmp_path, model)).compute(), forecast(uq).compute()
    )


def test_an_earlier_format_gives_quantiles_but_says_why_it_has_no_bounds_for_whole_fields():
    uq, data = sciuq.load(FORMATS / "version4" / "calibration", Mixer(2, 1)), weather(9)[["a"]]
    ens = uq.forecast(data, steps=1, members=0, quantiles=0.5, thresholds={"a": 0}).compute()
    xr.testing.assert_allclose(ens.a_quantile.sel(quantile=0.5, drop=True), ens.a_mean, atol=1e-5)
    assert ((ens.a_probability > 0.5) == (ens.a_mean > 0)).all()
    with pytest.raises(ValueError, match="saved in an earlier format"):
        uq.forecast(data, steps=1, coverage=0.9, simultaneous=True)


def test_a_calibration_of_version_1_takes_both_updates(tmp_path):
    model, wild = Mixer(4, 2), 5 * weather(40)
    uq = sciuq.load(FORMATS / "version1" / "calibration", model)
    options = {"steps": 1, "times": wild.time[1:-1], "members": 2, "coverage": 0.9}
    issued = uq.forecast(wild, **options).compute()
    assert sciuq.verify(issued, wild).a_coverage < 0.7
    for updated in (uq.update(wild), uq.update(wild, issued=issued)):
        updated.save(tmp_path)
        ens = sciuq.load(tmp_path, model).forecast(wild, **options)
        assert sciuq.verify(ens, wild).a_coverage > 0.8
