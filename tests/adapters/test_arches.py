"""ArchesWeather, from geoarches, small and with random weights. Its own loader reads the data."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from toys import check_family, raw, slow

import sciuq
from sciuq.noise import Attention

pytest.importorskip("geoarches", reason="needs geoarches: see docs/models.md")

SHORT = ["u10", "v10", "t2m", "msl", "z", "u", "v", "t", "q", "w"]


def config(rows=13, columns=20, previous=1, **module):
    from omegaconf import OmegaConf

    cfg = OmegaConf.load(files("geoarches") / "configs/module/archesweather.yaml")
    no_metrics = {"metrics": []}
    changes = {
        "module": {"name": "small", "num_training_steps": 1, "cond_dim": 8, **module},
        "backbone": {"emb_dim": 8, "cond_dim": 8, "num_heads": [1, 2, 2, 1], "depth_multiplier": 1},
        "embedder": {"emb_dim": 8, "out_emb_dim": 16, "n_concatenated_states": previous},
    }
    cfg = OmegaConf.merge(cfg, changes)
    cfg.train, cfg.val, cfg.inference = no_metrics, no_metrics, {"metrics": {}}
    cfg.backbone.tensor_size = [8, rows // 2, columns // 2]
    cfg.embedder.img_size = [13, rows, columns]
    return cfg


def small(seed=0, **options):
    from hydra.utils import instantiate

    cfg = config(**options)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = instantiate(cfg.module, cfg)
        for (
            weight
        ) in model.parameters():  # Its gates start at zero, and would let no noise through.
            if not weight.any():
                weight.normal_(std=0.1)
    _, rows, columns = cfg.embedder.img_size
    model.embedder.constant_masks = model.embedder.constant_masks[..., : rows - 1, :columns]
    return model.eval()


def simulated(days, rows=13, columns=20):
    """Noise of ERA5's sizes, laid out as WeatherBench 2 is: south first, and longitude before it."""
    from geoarches.dataloaders import era5

    held = torch.load(files("geoarches.stats") / "pangu_norm_stats2_with_w.pt", weights_only=True)
    coords = {
        "time": pd.date_range("2020-05-21 12:00", periods=days).as_unit("ns"),
        "level": era5.pressure_levels,
        "longitude": np.linspace(0, 360, columns, endpoint=False),
        "latitude": np.linspace(-90, 90, rows),
    }
    data, rng = xr.Dataset(coords=coords), np.random.default_rng(0)
    for part, names in (("surface", era5.surface_variables), ("level", era5.level_variables)):
        for name, mean, std in zip(names, held[f"{part}_mean"], held[f"{part}_std"], strict=True):
            noise = rng.standard_normal((days, len(mean), columns, rows), "f4")
            values = mean.numpy() + std.numpy() * noise
            if part == "level":
                data[name] = tuple(coords), values
            else:
                data[name] = ("time", "longitude", "latitude"), values[:, 0]
    return data


def assert_matches_own_rollout(forecast, rollout, data, folder, previous=True):
    """From the first start that ``data`` has."""
    from geoarches.dataloaders.era5 import Era5Forecast

    data.to_netcdf(folder / "era5.nc")
    loader = Era5Forecast(str(folder / "era5.nc"), "all", timedelta_hours=24, load_prev=previous)
    batch = {name: value[None] for name, value in loader[0].items()}
    with torch.no_grad():
        expected = rollout(batch, forecast.sizes["prediction_timedelta"])[0]
    eastward = forecast.assign_coords(longitude=forecast.longitude % 360).sortby("longitude")
    for lead, theirs in enumerate(expected):
        fields = eastward[list(data)].isel(prediction_timedelta=lead)
        ours = (loader.convert_to_tensordict(fields) - loader.data_mean) / loader.data_std
        for part in ("surface", "level"):
            np.testing.assert_allclose(ours[part], theirs[part], atol=1e-3)


@pytest.mark.slow
def test_archesweather_needs_no_adapter_and_matches_its_own_rollout(tmp_path):
    model, data = small(), simulated(13)  # The rollout runs into another month.
    renamed = data.rename(dict(zip(data, SHORT, strict=True)))
    bare = check_family(model, None, renamed, tmp_path, steps=2, noise=Attention(2))
    assert_matches_own_rollout(
        bare, model.forward_multistep, data.isel(time=slice(-4, None)), tmp_path
    )


@pytest.mark.parametrize(
    "options",
    [
        {"previous": 0, "add_input_state": True},
        slow({"rows": 121, "columns": 240}),
    ],
    ids=["one time", "whole grid"],
)
def test_other_configurations(options, tmp_path):
    model, previous = small(**options), options.get("previous", 1)
    steps = 1 + previous  # Upstream's rollout goes on only with a model of two times.
    data = simulated(3, *model.embedder.img_size[1:])
    bare = raw(
        sciuq.wrap(model, noise=[]).forecast,
        data,
        steps=steps,
        times=data.time[[previous]],
        members=1,
    )
    bare = bare.isel(time=0, number=0)
    assert_matches_own_rollout(bare, model.forward_multistep, data, tmp_path, bool(previous))


def test_an_average_of_models(tmp_path, monkeypatch):
    from geoarches.lightning_modules import AvgModule, base_module

    (tmp_path / "config.yaml").write_text("{}")
    parts = [small(0), small(1)]
    monkeypatch.setattr(base_module, "load_module", lambda *_, **__: parts.pop())
    model, data = AvgModule([tmp_path] * 2).eval(), simulated(3)
    bare = raw(sciuq.wrap(model, noise=[]).forecast, data, steps=1, times=data.time[[1]], members=1)
    bare = bare.isel(time=0, number=0)
    assert_matches_own_rollout(bare, lambda batch, _: model(batch).unsqueeze(1), data, tmp_path)


def test_what_it_cannot_do_is_explained():
    from geoarches.lightning_modules.diffusion import DiffusionModule

    model, data = small(), simulated(2)
    with pytest.raises(ValueError, match="13 latitudes, with both poles, by 20"):
        sciuq.wrap(model).forecast(simulated(2, columns=40), steps=1)
    with pytest.raises(ValueError, match="not DiffusionModule"):
        sciuq.wrap(DiffusionModule(config()).eval()).forecast(data, steps=1)
    model.avg_modules = torch.nn.ModuleList([small(1)]).eval()
    with pytest.raises(ValueError, match="separate rollouts"):
        sciuq.wrap(model).forecast(data, steps=1)
