"""TimesFM 2.5 and Chronos-Bolt, with their real weights."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from toys import check_family, raw

import sciuq
from sciuq.adapters import Series
from sciuq.noise import Attention


def pretrained(kind, name, **options):
    try:
        return kind.from_pretrained(name, **options)
    except OSError as error:
        pytest.skip(f"needs the weights of {name}: {error}")


@pytest.fixture(scope="module")
def bolt():
    chronos = pytest.importorskip("chronos", reason="needs the timeseries extra")
    return pretrained(chronos.BaseChronosPipeline, "amazon/chronos-bolt-tiny")


@pytest.fixture(scope="module")
def timesfm():
    package = pytest.importorskip("timesfm", reason="needs the timeseries extra")
    name = "google/timesfm-2.5-200m-pytorch"
    return pretrained(package.TimesFM_2p5_200M_torch, name, torch_compile=False)


def tides(hours):
    """Simulated: a daily wave at two stations, around a value that half precision cannot hold."""
    time = pd.date_range("2020-01-01", periods=hours, freq="h")
    wave = 30 * np.sin(np.arange(hours)[:, None] * np.pi / 12 + [0, 2])
    values = 100_000 + wave + np.random.default_rng(0).normal(0, 5, wave.shape)
    return xr.Dataset(
        {"p": (("time", "station"), values.astype("f4"))}, {"time": time, "station": ["a", "b"]}
    )


def test_chronos_bolt(bolt, tmp_path):
    data = tides(140).assign(q=lambda d: d.p[::-1].assign_coords(time=d.time) / 7)
    bare = check_family(bolt, Series(context=96), data, tmp_path, steps=10, noise=Attention())
    for name in ("p", "q"):
        expected = bolt.predict(torch.tensor(data[name].values[-106:-10].T), 10)[:, 4]
        np.testing.assert_allclose(bare[name], expected.T, rtol=1e-6)


@pytest.mark.slow
def test_timesfm(timesfm, tmp_path):
    data = tides(60).isel(station=0, drop=True)
    bare = check_family(timesfm, Series(context=45), data, tmp_path, steps=6, noise=Attention())
    (expected,) = timesfm.model.forecast_naive(6, [data.p.values[-51:-6]])
    np.testing.assert_allclose(bare.p, expected[:, 5], rtol=1e-6)


@pytest.mark.slow
def test_a_compiled_timesfm_pipeline_is_matched_without_an_adapter(timesfm):
    from timesfm import ForecastConfig

    data = tides(64) - 100_000
    timesfm.compile(ForecastConfig(max_context=64, max_horizon=128))
    bare = raw(sciuq.wrap(timesfm, noise=[]).forecast, data, steps=20, members=1)
    expected, _ = timesfm.forecast(20, list(data.p.values.T))
    np.testing.assert_allclose(bare.p.squeeze().T, expected, atol=1e-3)


@pytest.mark.slow
def test_a_horizon_longer_than_the_models_is_fed_back(bolt):
    data = tides(400)
    uq = sciuq.wrap(bolt, Series(context=96), noise=Attention()).calibrate(
        data, steps=70, times=data.time[::7]
    )
    ens = uq.forecast(data, steps=70, times=data.time[100:300:11], coverage=0.9)
    scores = sciuq.verify(ens, data)
    assert scores.p_rmse.sizes == {"prediction_timedelta": 70}
    assert scores.p_rmse[64:].mean() < 15  # The wave's own deviation is 21, and the noise's 5.
    assert 0.8 < scores.p_coverage.mean() < 0.99


def test_autocast_keeps_physical_values(bolt):
    full, half = (
        raw(sciuq.wrap(bolt, noise=[], autocast=cast).forecast, tides(512), steps=24, members=1)
        for cast in (None, torch.bfloat16)
    )
    assert 0 < abs(full.p - half.p).max() < 3
