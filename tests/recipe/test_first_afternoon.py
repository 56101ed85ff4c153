"""A user's own files, model and checkpoint, through the command line."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import xarray as xr
from forms import clean, save_zip
from torch import nn
from toys import Mixer, command, weather

import sciuq
from sciuq.recipe.weights import load_weights

MY_MODEL = """\
from torch import nn


class Model(nn.Conv2d):
    calls = 0

    def __init__(self, inputs=6, outputs=3):
        super().__init__(inputs, outputs, 1)

    def forward(self, x):
        Model.calls += len(x)
        return super().forward(x)
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch, untuned):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    # Rendering is most of a report's time. test_recipes.py renders these same pictures.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    Path("my_model.py").write_text(MY_MODEL)
    yield
    sys.modules.pop("my_model", None)


def run(recipe, settings, *flags):
    return command(
        "run", recipe, *(f"--set={key}={value}" for key, value in settings.items()), *flags
    )


@pytest.mark.slow
def test_the_recipe_for_ones_own_model_costs_what_its_dry_run_says(tmp_path, capsys):
    (tmp_path / "downloads").mkdir()
    torch.save({"epoch": 3, "model": nn.Conv2d(6, 3, 1).state_dict()}, "best.pt")
    settings = {
        "data.source": save_zip(clean(28), tmp_path / "downloads").relative_to(tmp_path),
        "model.weights": "best.pt",
        "channels.grid.latitude": "[40, 50, 60]",
        "channels.grid.longitude": "{first: -20, last: 10, size: 4}",
        "calibrate": "{period: [2001-03-01, 2001-03-04], members: 2}",
        "forecast": "{period: [2001-03-05, 2001-03-07], steps: 2, members: 3, every: 2}",
        "forecast.variables": "t850",
    }
    assert not run("era5_own_model", settings, "--dry-run")
    said, model = capsys.readouterr().out, sys.modules["my_model"].Model
    assert (model.calls, Path("out").exists()) == (0, False)
    assert not run("era5_own_model", settings)
    assert 0 <= model.calls - (78 + 40 + 36) < 13 * 2  # A few cases show calibrate the layers.
    assert all(f"{count} model calls" in said for count in (78, 40, 36))
    ens = sciuq.open_forecast("out/era5_own_model/forecast.zarr")
    assert f"{sum(x.nbytes for x in ens.values() if x.ndim > 1) / 1024:.2f} kiB" in said
    assert ens.latitude.values.tolist() == [40, 50, 60]

    store, truth = "out/era5_own_model/forecast.zarr", settings["data.source"]
    assert not command("verify", store, truth, "--threshold", "t850=273.15", "--out", "again")
    with (
        xr.open_dataset("again/scores.nc") as ours,
        xr.open_dataset("out/era5_own_model/scores.nc") as its,
    ):
        # Each takes its climatology from another period.
        shared = [key for key in its if "reference" not in its[key].attrs or "brier" in key]
        xr.testing.assert_allclose(ours[shared], its[shared])
        assert f"{ours.t850_crps[0].item():.4g}" in capsys.readouterr().out
    assert "CRPS over climatology" in Path("again/report.html").read_text("utf-8")
    assert "exists" in command("verify", store, truth, "--out", "again")
    assert "as in t=273.15" in command("verify", store, truth, "--threshold", "t850=cold")


@pytest.mark.slow
def test_the_daily_cycle_takes_up_new_days_and_ends_as_if_it_had_had_them_all(capsys):
    torch.save(nn.Conv2d(1, 1, 1).state_dict(), "weights.pt")
    settings = {
        "model": "{factory: 'my_model.py:Model', arguments: {inputs: 1, outputs: 1}}",
        "model.weights": "weights.pt",
        "channels": "{inputs: a, step: 24h}",
        "calibrate": "{period: 2001-01, members: 2}",
        "forecast": "{period: [2001-02-01, 2001-02-09], steps: 1, members: 2, cycle: true}",
    }

    def until(days, out, *flags):
        weather(40).isel(time=slice(days)).to_netcdf(f"{days}.nc")
        Path(f"{days}.nc").replace("era.nc")
        assert not run("daily_cycle", settings | {"data.source": "era.nc"}, "--out", out, *flags)
        return sciuq.open_forecast(f"{out}/forecast.zarr").compute()

    assert until(32, "daily").sizes["time"] == 1
    assert "none, until a start has all its truth" in capsys.readouterr().out
    daily = until(35, "daily")
    assert capsys.readouterr().err.count("Forecasting from") == 3
    assert np.unique(daily.a_online_factor).size == 4
    assert "3, from 2001-02-01" in Path("daily/report.html").read_text("utf-8")
    with mock.patch("sciuq.recipe.running._report"):
        np.testing.assert_array_equal(until(35, "daily", "--overwrite").a_lower, daily.a_lower)


class Trap:
    def __reduce__(self):
        return shutil.copy, ("my_model.py", "sprung")


def prefixed(state, prefix):
    return {prefix + name: x for name, x in state.items()}


@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda state: prefixed(state, "module."),
        lambda state: {
            "model_state_dict": prefixed(state, "_orig_mod."),
            "optimizer": {"step": torch.ones(1)},
        },
        lambda state: {
            "state_dict": prefixed(state, "net.") | {"loss.weight": torch.ones(1)},
            "hyper_parameters": argparse.Namespace(rate=0.1),
        },
        lambda state: state | {"_metadata": {"activation": nn.GELU, "trap": Trap()}},
    ],
    ids=["DDP", "compiled", "Lightning", "code"],
)
def test_checkpoints_load_as_they_were_saved_and_run_nothing(checkpoint):
    trained, model = Mixer(2, 2, seed=1), Mixer(2, 2)
    torch.save(checkpoint(trained.state_dict()), "last.ckpt")
    load_weights(model, Path("last.ckpt"))
    torch.testing.assert_close(model.state_dict(), trained.state_dict())
    assert not Path("sprung").exists()


def test_a_checkpoint_with_two_models_asks_which():
    states = {"model": Mixer(2, 2, seed=1).state_dict(), "ema": Mixer(2, 2, seed=2).state_dict()}
    torch.save(states, "last.ckpt")
    with pytest.raises(
        ValueError, match=r"holds \['model', 'ema'\]. Name one of them in model.entry"
    ):
        load_weights(model := Mixer(2, 2), Path("last.ckpt"))
    load_weights(model := Mixer(2, 2), Path("last.ckpt"), "ema")
    torch.testing.assert_close(model.state_dict(), states["ema"])


def test_names_from_files_stay_text_in_the_terminal(capsys):
    weather(3).assign(a=weather(3).a.assign_attrs(long_name="[red]\x1b[2J")).to_netcdf("odd.nc")
    assert not command("inspect", "odd.nc")
    assert r"[red]\x1b[2J; K; (time, latitude, longitude)" in capsys.readouterr().out


def test_help_loads_none_of_the_heavy_packages():
    script = "import sys, sciuq.cli; sciuq.cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "inspect" in words
    assert not {"numpy", "torch", "xarray", "dask", "pydantic"} & {*words}


@pytest.mark.parametrize("count", ["members", "steps"])
def test_absurd_counts_are_refused_at_once(calibrated, data, count):
    for method in (calibrated.forecast, calibrated.calibrate):
        with pytest.raises(ValueError, match=f"{count} is 1,000,000,000, and the limit is"):
            method(data, **{"steps": 1, count: 10**9})
