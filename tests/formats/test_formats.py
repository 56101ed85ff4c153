"""What a release wrote opens in every later one. The samples are simulated, and never rewritten.

Each folder's store is its calibration's forecast. Version 2 has a learned stencil, an error pattern
and both updates. Version 3 has a variance head, or a student in cells. Version 4 has a rollout with
a perturbation library and both updates. The stores of versions 3 and 4 are of version 2.
"""

from pathlib import Path

import pytest
import xarray as xr
from pdes import Blind, poisson
from toys import Function, Mixer, disagreeing, globe, neighbours, seeded, weather

import sciuq
from sciuq.examples import GridTransformer

FORMATS = Path(__file__).parent
OPTIONS = {"members": 3, "seed": 7, "coverage": 0.9}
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


@pytest.mark.parametrize("name", ["version2", "version3"])
def test_a_migrated_calibration_is_the_same_after_it_is_saved_again(name, tmp_path):
    model, forecast, _ = JOBS[name]
    uq = sciuq.load(FORMATS / name / "calibration", model)
    uq.save(tmp_path)
    xr.testing.assert_identical(
        forecast(sciuq.load(tmp_path, model)).compute(), forecast(uq).compute()
    )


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
