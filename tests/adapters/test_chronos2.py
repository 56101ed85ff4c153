"""Chronos-2, from the real package: small with random weights, and once with its own."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from toys import check_family, raw

import sciuq
from sciuq.adapters import Series
from sciuq.noise import Attention

chronos = pytest.importorskip("chronos", reason="needs the timeseries extra")


@pytest.fixture(scope="module")
def small():
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    forecasting = {
        "context_length": 512,
        "quantiles": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
    }
    forecasting |= dict.fromkeys(("output_patch_size", "input_patch_size", "input_patch_stride"), 4)
    forecasting |= {"use_reg_token": True, "use_arcsinh": True, "max_output_patches": 20}
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = Chronos2CoreConfig(**sizes, initializer_factor=0.5, chronos_config=forecasting)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return chronos.Chronos2Pipeline(Chronos2Model(config).eval())


def walks(hours, stations=2):
    """Simulated: two variables at each station."""
    values = np.random.default_rng(0).normal(size=(2, hours, stations)).cumsum(1).astype("f4")
    dims = ("time", "station")
    coords = {"time": pd.date_range("2020", periods=hours, freq="h"), "station": range(stations)}
    return xr.Dataset({"p": (dims, values[0]), "q": (dims, 100 + values[1])}, coords)


def own_median(pipeline, data, leads, multivariate=False):
    """``(variable, lead, station)``."""
    series = torch.tensor(data.to_dataarray().transpose("station", "variable", "time").values)
    tasks = series if multivariate else series.flatten(0, 1)[:, None]
    quantiles = torch.cat(pipeline.predict(tasks, leads))
    return quantiles[:, pipeline.quantiles.index(0.5)].view(len(series), -1, leads).permute(1, 2, 0)


def bare(model, adapter, data, steps):
    ens = raw(sciuq.wrap(model, adapter, noise=[]).forecast, data, steps=steps, members=1)
    return ens[list(data)].isel(time=0, number=0).to_dataarray()


def test_chronos_2_matches_its_pipeline(small, tmp_path):
    data, adapter = walks(30), Series(context=14, horizon=6, multivariate=True)
    forecast = check_family(small, adapter, data, tmp_path, steps=6, noise=Attention(2))
    expected = own_median(small, data.isel(time=slice(-20, -6)), 6, multivariate=True)
    np.testing.assert_allclose(forecast[["p", "q"]].to_dataarray(), expected, atol=1e-4)
    loaded = raw(sciuq.load(tmp_path / "saved", small).forecast, data, steps=6, members=0)
    assert loaded.attrs["calibrated"] == 1
    with pytest.raises(ValueError, match="differs from the saved one in multivariate"):
        sciuq.load(tmp_path / "saved", small, adapter=Series(context=14, horizon=6))


def test_without_an_adapter_each_series_is_alone(small):
    data = walks(512)
    forecast = bare(small, None, data, 10)
    np.testing.assert_allclose(forecast, own_median(small, data, 64)[:, :10], atol=1e-3)
    assert (
        abs(forecast - own_median(small, data, 64, multivariate=True)[:, :10].numpy()).max() > 0.1
    )


@pytest.mark.parametrize("horizon", [1, 5])
def test_more_series_than_one_pass_takes_keep_their_groups(small, horizon):
    data = walks(8, stations=150)
    forecast = bare(small, Series(context=8, horizon=horizon, multivariate=True), data, horizon)
    expected = own_median(small, data, horizon, multivariate=True)
    np.testing.assert_allclose(forecast, expected, atol=1e-4)


def test_a_member_does_not_depend_on_the_others_though_the_model_attends_across_its_batch(small):
    data = walks(20)  # Its 2 + 1 + 1 tokens could be mistaken for two members' rows.
    adapter = Series(context=8, horizon=4, multivariate=True)
    one, several = (
        raw(
            sciuq.wrap(small, adapter, noise=Attention(1), batch_size=n).forecast,
            data,
            steps=4,
            members=2,
        )
        for n in (1, 2)
    )
    assert one.p_spread.mean() > 0
    xr.testing.assert_allclose(one.p, several.p)


def test_a_horizon_that_the_model_lacks_is_refused(small):
    with pytest.raises(ValueError, match="at most 80 leads"):
        sciuq.wrap(small, Series(context=8, horizon=81)).forecast(walks(8), steps=1)
    with pytest.raises(ValueError, match="horizon counts leads"):
        Series(horizon=0)


@pytest.mark.slow
def test_its_real_weights_on_real_data(real_data):
    try:
        pipeline = chronos.Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    except OSError as error:
        pytest.skip(f"needs the weights of amazon/chronos-2: {error}")
    table = pd.read_csv(real_data / "ett/ETTh1.csv", index_col="date", parse_dates=True)
    data = table[["HUFL", "OT"]].rename_axis("time").to_xarray().astype("f4")
    adapter = Series(context=256, horizon=24, multivariate=True)
    window = data.isel(time=slice(256))
    expected = own_median(pipeline, window.expand_dims("station"), 24, multivariate=True)
    np.testing.assert_allclose(bare(pipeline, adapter, window, 24), expected[..., 0], atol=1e-4)

    # The benchmark's usual validation months, then its test months.
    earlier, later = (data.time[month * 720 : (month + 4) * 720 - 24 : 73] for month in (12, 16))
    uq = sciuq.wrap(pipeline, adapter, noise=Attention(4))
    uq = uq.calibrate(data, steps=24, times=earlier, members=2)
    ens = uq.forecast(data, steps=24, times=later, members=2, coverage=0.9).compute()
    scores = sciuq.verify(ens, data).mean()
    for name in data:
        series = data[name]
        at_start, truth = series.sel(time=later), series.sel(time=later + ens.prediction_timedelta)
        assert scores[f"{name}_crps"] < abs(truth - at_start.values[:, None]).mean()
        # Forty starts: three standard errors, if the leads of each erred as one.
        assert 0.76 < scores[f"{name}_coverage"] < 1
