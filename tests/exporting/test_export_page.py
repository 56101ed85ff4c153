"""The code and the commands on the page about exports run."""

import glob
import shlex
from pathlib import Path

from exported import cdo, weather
from manual import blocks
from toys import command

import sciuq


def test_the_page_on_exports_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"sciuq": sciuq, "ens": weather().isel(latitude=slice(3), longitude=slice(4))}
    exec("".join(blocks("docs/export.md", "python")), names)
    assert len(names["members"]) == 3
    assert Path("starts/forecast_20010228T0000.pvd").exists()

    sciuq.write(names["ens"], "forecast.zarr")
    for line in "".join(blocks("docs/export.md", "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "sciuq":
            assert not command(*words, "--overwrite")
        elif program == "cdo":
            cdo(*(found for word in words for found in glob.glob(word) or [word]))
    assert all(Path(name).exists() for name in ("spread.pvd", "area_means.nc", "mean.nc"))
