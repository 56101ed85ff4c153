"""The options of `sciuq inspect` and `sciuq verify` reach the functions behind them."""

import numpy as np
from exported import drawn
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
