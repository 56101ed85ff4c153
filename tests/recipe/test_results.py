"""What a run keeps belongs to what made it, and what a user keeps in its folder stays."""

import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from toys import command, seeded, weather

import sciuq
from sciuq.exceptions import DataWarning
from sciuq.recipe import check_free
from sciuq.streaming import messages

MODEL = """\
from torch import nn


class Model(nn.Conv2d):
    def __init__(self):
        super().__init__(1, 1, 1)

    def forward(self, x):
        return 1 * super().forward(x)
"""
RECIPE = """\
data: {source: era.nc}
model: {factory: 'own_model.py:Model', weights: weights.pt}
channels: {inputs: a, step: 24h}
calibrate: {period: [2001-01-16, 2001-01-31], members: 2}
forecast: {period: [2001-02-01, 2001-02-03], steps: 1, members: 2}
"""
TRAINING = "{period: [2001-01-01, 2001-01-15], updates: 1}"
TRAINED = f"--set=model={{factory: 'own_model.py:Model', train: {TRAINING}}}"
CYCLE = "--set=forecast.cycle=true"
OUT = Path("out/recipe")


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_recipe(tmp_path, monkeypatch, untuned):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("sciuq.recipe.running._report", lambda *_: None)
    Path("own_model.py").write_text(MODEL)
    Path("recipe.yaml").write_text(RECIPE)
    save_weights(0)
    save_data(weather(34))


def save_weights(seed):
    torch.save(seeded(nn.Conv2d(1, 1, 1), seed).state_dict(), "weights.pt")


def save_data(data):
    data.to_netcdf("new.nc")
    Path("new.nc").replace("era.nc")


def run(*flags):
    try:
        return command("run", "recipe.yaml", *flags)
    finally:
        sys.modules.pop("own_model", None)


def stop_in(stage, *flags):
    with mock.patch(f"sciuq.recipe.running.{stage}", side_effect=OSError("out of time")):
        assert "out of time" in run(*flags)


def stored(out=OUT):
    return sciuq.open_forecast(f"{out}/forecast.zarr").compute()


def edit_code():
    Path("own_model.py").write_text(MODEL.replace("1 * super", "5 * super"))


@pytest.mark.parametrize(
    ("change", "stage", "flags", "cause"),
    [
        (lambda: save_data(9 * weather(34)), "_written", [], "the data for calibrate"),
        (lambda: save_weights(1), "_written", [], "the model's weights"),
        (lambda: save_data(9 * weather(34)), "_calibrated", [TRAINED], "the data for train"),
        (edit_code, "_calibrated", [TRAINED], "the model's code"),
    ],
    ids=["data", "weights", "training data", "code"],
)
def test_a_stale_stage_is_refused_or_done_again(change, stage, flags, cause):
    stop_in(stage, *flags)
    change()
    assert cause in run(*flags)
    assert not run(*flags, "--overwrite")
    assert not run(*flags, "--out", "fresh")
    xr.testing.assert_identical(stored(), stored("fresh"))


def test_the_same_values_and_new_comments_keep_every_stage():
    stop_in("_written", TRAINED)
    save_data(weather(34))
    Path("own_model.py").write_text("# A comment.\n" + MODEL)
    with mock.patch("sciuq.Forecaster.calibrate", side_effect=AssertionError):
        assert not run(TRAINED, "--overwrite")


def test_the_notes_of_an_earlier_release_resume_and_cut_ones_are_named():
    stop_in("_written")
    notes = json.loads((OUT / "run.json").read_text())
    del notes["made_from"]
    (OUT / "run.json").write_text(json.dumps(notes, indent=1))
    with mock.patch("sciuq.Forecaster.calibrate", side_effect=AssertionError):
        assert not run()
    (OUT / "run.json").write_text(json.dumps(notes, indent=1)[:99])
    assert "run.json is damaged" in run()
    assert not run("--overwrite")


@pytest.mark.slow
def test_a_cycle_whose_period_is_extended_keeps_its_starts():
    data = weather(36)
    save_data(data.isel(time=slice(32)))
    assert not run(CYCLE)
    chunk = OUT / "forecast.zarr/a/c/0/0/0/0/0"
    written = chunk.stat().st_mtime_ns
    save_data(data.isel(time=slice(33)))
    assert not run(CYCLE, "--set=forecast.period=[2001-02-01, 2001-02-05]")
    assert not run(CYCLE, "--set=forecast.period=[2001-02-01, 2001-02-09]", "--overwrite")
    save_data(data.isel(time=slice(34)))
    assert not run(CYCLE, "--set=forecast.period=[2001-02-02, 2001-02-08]", "--overwrite")
    np.testing.assert_array_equal(stored().time, data.time[31:34])
    assert chunk.stat().st_mtime_ns == written


def test_a_cycle_says_when_the_data_behind_its_starts_is_revised(capsys):
    data = weather(32)
    save_data(data)
    assert not run(CYCLE)
    save_data(data.where(data.time < data.time[-1], 0))
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        assert not run(CYCLE)
    assert "has changed since the starts" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "calibration",
        "calibration/calibration.json",
        "report.html",
        "scores.nc",
        "weights.safetensors",
        "forecast.zarr/film.partial",
    ],
)
def test_a_users_file_is_never_replaced(name):
    (OUT / name).parent.mkdir(parents=True)
    (OUT / name).write_text('{"mine": 1}')
    for flags in ([], ["--overwrite"]):
        assert name.partition("/")[0] in run(TRAINED, *flags)
    if name in ("report.html", "scores.nc"):
        assert "never replaced" in command("verify", "x", "era.nc", "--out", OUT, "--overwrite")
    assert [path.read_text() for path in OUT.rglob("*") if path.is_file()] == ['{"mine": 1}']


def test_a_calibration_that_the_user_saved_stays(calibrated):
    calibrated.save(OUT / "calibration")
    assert "never replaced" in run("--overwrite")


def test_a_name_that_cannot_be_stored_is_refused_before_calibrating():
    error = run("--set=data.rename={a: u/v}", "--set=channels.inputs=u/v")
    assert "'u/v' cannot be a name" in error
    assert not OUT.exists()


def test_escapes_are_printed_as_text(capsys):
    name = "\x1b]0;title\x07\x9b2J\r"
    errors = [
        command("inspect", f"{name}.nc"),
        command("run", f"{name}.yaml"),
        command("verify", name, "era.nc"),
    ]
    command("run", "recipe.yaml", f"--{name}")
    command("inspect", "era.nc", "--", f"-{name}")
    command("demo", name)
    messages().print(name)
    assert not run("--out", name)
    assert all(r"\x1b]0;title\x07" in error for error in errors)
    shown = "".join([*errors, *capsys.readouterr()])
    assert not {"\x07", "\x9b", "\r"} & set(shown)


def test_a_report_of_an_earlier_release_may_be_replaced_and_a_users_page_may_not(tmp_path):
    page = tmp_path / "report.html"
    page.write_text("<!doctype html><caption>Over all cases, weighted by area.</caption>")
    assert check_free(tmp_path, overwrite=True)
    page.write_text("<!doctype html><p>My notes on sciuq</p>")
    with pytest.raises(FileExistsError, match="did not write it"):
        check_free(tmp_path, overwrite=True)
