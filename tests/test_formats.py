"""What a release wrote opens in every later one. The samples are simulated, and never rewritten.

Each was made from ``weather(370)`` and ``Mixer(4, 2)``; its store is its calibration's forecast.
"""

from pathlib import Path

import pytest
import xarray as xr
from toys import Mixer, weather

import sciuq

VERSIONS = sorted((Path(__file__).parent / "formats").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_an_old_calibration_gives_the_forecast_in_its_old_store(folder):
    stored = sciuq.open_forecast(folder / "forecast.zarr").compute()
    uq = sciuq.load(folder / "calibration", Mixer(4, 2))
    again = uq.forecast(weather(370), steps=1, members=3, seed=7, coverage=0.9).compute()
    xr.testing.assert_allclose(again[list(stored)], stored, atol=1e-4)
    assert len(stored) == 10
    assert stored.attrs["seed"] == 7
