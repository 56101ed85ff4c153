"""The code on the README, and on the pages about the methods, runs."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from manual import blocks
from toys import Mixer, weather

import sciuq
from sciuq.examples import GridTransformer, simulate_darcy


def test_the_readmes_example_runs_and_its_calibration_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("era").mkdir()
    data = weather(140, start="2008-11-01")
    data.rename(a="z", b="t").assign(msl=data.a - data.b).to_netcdf("era/all.nc")
    names = {"model": Mixer(6, 3), "mean": {"z": 0}, "std": {"z": 2}}
    for page in (
        "README.md",
        "docs/calibration.md",
        "docs/distributions.md",
        "docs/verification.md",
        "docs/members.md",
        "docs/climate.md",
    ):
        exec("".join(blocks(page, "python")), names)
    assert names["scores"].z_crps.notnull().all()
    assert 0.5 < names["better"].z_crps_ratio.mean() < 2
    assert "calibrated on 56 cases" in repr(names["uq"])


def test_the_page_on_shift_runs(calibrated, data):
    def cases(count, **options):
        return simulate_darcy(count, size=8, **options)

    names = {"sciuq": sciuq, "np": np, "xr": xr, "fno": Mixer(2, 1), "held_out": cases(20)}
    solved = cases(8, holes=3, contrast=3, seed=1)
    names |= {"new_cases": solved.drop_vars("u"), "solve": lambda x: solved.sel(sample=x.sample)}
    names["adapter"] = sciuq.Channels(["log_k", "mask"], ["u"])
    first, daily, residual = blocks("docs/shift.md", "python")
    exec(first + residual, names)
    assert names["guess"].out_of_distribution.all()
    assert not names["ens"].out_of_distribution.sel(sample=names["labels"]).any()

    names |= {"uq": calibrated, "era": data, "days": data.time.values[90:93]}
    with pytest.warns(UserWarning, match="beyond the calibration"):
        exec(daily, names)
    assert "6 online steps" in repr(names["uq"])


def test_the_page_on_distilling_runs(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "sciuq": sciuq,
        "model": GridTransformer(1, 1, (3, 4), width=8, depth=2).eval(),
        "updates": 2,
    }
    names |= {"training": data.isel(time=slice(30)), "held_out": data.isel(time=slice(30, 50))}
    exec(
        blocks("docs/distilling.md", "python")[0],
        names | {"adapter": sciuq.Channels("a", step="1D")},
    )
    assert "a kernel in place of 2 blocks" in repr(sciuq.load("student", names["model"]))


def test_the_page_on_wrapping_runs():
    names = {}
    exec("".join(blocks("docs/wrapping.md", "python")), names)
    assert names["members"].shape == (16, 64, 5, 8)
