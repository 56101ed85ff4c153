"""The options of `sciuq inspect` and `sciuq verify` reach the functions behind them."""

import numpy as np
import pandas as pd
from exported import DAYS, GLOBE, LEAD, STARTS, drawn
from toys import command

import sciuq


def test_dims_names_the_axes_of_plain_arrays(tmp_path, capsys):
    ens = drawn(sample=6, number=[0, 1, 2], x=5, y=4)
    np.savez(truth := tmp_path / "truth.npz", u=ens.u_mean.values, k=np.ones((6, 5)))
    by_array = "--dims", "u=sample,x,y", "--dims", "k=sample,x"
    assert "dims=" in command("inspect", truth)
    assert not command("inspect", truth, *by_array)
    assert "(sample, x)" in capsys.readouterr().out
    assert "Give --dims once" in command("inspect", truth, "--dims", "sample,x", *by_array)

    np.savez(truth, u=ens.u_mean.values)
    sciuq.write(ens.assign_coords(sample=range(6)), store := tmp_path / "store.zarr")
    assert not command("verify", store, truth, "--dims", "sample,x,y")
    assert "crps" in capsys.readouterr().out.lower()


def test_verify_prints_each_region_and_ends_with_the_verdict(tmp_path, capsys):
    ens = drawn(time=STARTS, number=[0, 1, 2], **{LEAD: DAYS}, **GLOBE)
    truth = drawn(seed=1, time=pd.date_range(STARTS[0], periods=4), number=2, **GLOBE).u[:, 0]
    (truth + 100 * (truth.latitude > 50)).rename("u").to_netcdf(tmp_path / "truth.nc")
    sciuq.write(ens, tmp_path / "store.zarr")
    arguments = "verify", tmp_path / "store.zarr", tmp_path / "truth.nc", "--region"
    assert not command(*arguments, "tropics", "--region", "arctic")
    _, tropics, rest = capsys.readouterr().out.split("Region: ")
    arctic, whole = rest.split("The whole domain")
    assert "-100" in arctic
    assert "-100" not in tropics
    assert "calibrated?" in whole
    assert "calibrated?" not in tropics
    assert "europe" in command(*arguments, "atlantis")
