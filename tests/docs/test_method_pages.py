"""The code on the README, and on the pages about the methods, runs."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from manual import blocks
from toys import Mixer, weather

import sciuq
from sciuq.examples import GridTransformer, simulate_darcy

MEAN, STD = {"z": 54000.0, "t": 275.0}, {"z": 3400.0, "t": 15.0}


@pytest.fixture
def era():
    """Simulated days on either side of the end of 2008, in the sizes that the pages give."""
    data = weather(140, start="2008-11-01").rename(a="z", b="t").drop_attrs()
    return data * xr.Dataset(STD) + xr.Dataset(MEAN)


def run(page, names):
    exec("".join(blocks(page, "python")), names)
    return names


def test_the_readmes_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("era").mkdir()
    data = weather(140, start="2008-11-01")
    data.rename(a="z", b="t").assign(msl=data.a - data.b).to_netcdf("era/all.nc")
    names = {"model": Mixer(6, 3), "mean": {"z": 0}, "std": {"z": 2}}
    for page in ("README.md", "docs/verification.md"):
        run(page, names)
    assert names["scores"].z_crps.notnull().all()
    assert 0.5 < names["better"].z_crps_ratio.mean() < 2


def test_the_pages_on_calibration_and_its_results_run(era, untuned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adapter = sciuq.Channels(["z", "t"], step="24h", mean=MEAN, std=STD)
    names = {"sciuq": sciuq, "era": era, "model": Mixer(2, 2), "adapter": adapter}
    run("docs/calibration.md", names)
    assert "calibrated on 57 cases" in repr(names["uq"])

    run("docs/distributions.md", names)
    assert 0 < names["frost"].mean() < 1
    assert (names["band"].t_upper > names["ens"].t_upper).all()

    run("docs/members.md", names)
    assert (names["low"] < names["high"]).all()

    run("docs/climate.md", names)
    assert "a longer record's climate" in repr(names["uq"])


def test_the_page_on_invariants_declares_a_total():
    names = run("docs/invariants.md", {"sciuq": sciuq})
    assert "conserved=['rho']" in repr(names["adapter"])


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


def test_the_page_on_wrapping_runs(era, untuned):
    names = run("docs/wrapping.md", {"network": Mixer(4, 2), "era": era})
    assert names["ens"].t.sizes["number"] == 20
    assert names["members"].shape == (16, 64, 5, 8)
