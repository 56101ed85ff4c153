"""The code on the pages about models, archives, stores and recipes runs."""

from pathlib import Path

import pytest
import xarray as xr
from manual import blocks
from toys import Mixer, raw

import sciuq
from sciuq.data.catalog import read_catalog
from sciuq.data.yaml_files import read_yaml
from sciuq.recipe.schema import Recipe


def test_the_pages_on_stores_scaling_and_levy_attention_run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    era, adapter = data.rename(a="z"), sciuq.Channels(["z"], step="1D")
    uq = sciuq.wrap(Mixer(1, 1), adapter, noise=sciuq.noise.Attention(2))
    uq = uq.calibrate(era.isel(time=slice(30)), steps=3, members=2)
    names = {"sciuq": sciuq, "xr": xr, "uq": uq, "era": era, "days": era.time.values[90:92]}
    for page in ("stores", "scaling", "levy"):
        for block in blocks(f"docs/{page}.md", "python"):
            exec(block, names)
    assert sciuq.open_forecast("cycle.zarr").sizes["time"] == 2
    assert "z" not in sciuq.open_forecast("region.zarr")
    assert names["scores"].z_crps.notnull().all()
    assert names["sigma"].shape == (2, 4, 3)


def test_the_page_on_archives_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/archives.md", "python")), names)
    assert 0.8 < names["scores"].t2m_coverage < 1
    Path("table.csv").write_text(blocks("docs/archives.md", "text")[0])
    assert sciuq.open_dataset("table.csv").t2m.sel(station="007").units == "degC"


def test_the_example_recipe_is_valid(tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks("docs/recipes.md", "yaml")[0])
    assert read_yaml(tmp_path / "mine.yaml", Recipe).calibrate.period == ("2018", "2019")
    (tmp_path / "ours.yaml").write_text(blocks("docs/data.md", "yaml")[0])
    assert read_catalog(tmp_path / "ours.yaml").datasets["ours"].rename == {"var167": "t2m"}


class Hourly(Mixer):
    def forward(self, x, hour):
        return super().forward(x.movedim(-1, 1)).movedim(1, -1) + hour.view(-1, 1, 1, 1)


def test_the_page_on_extending_runs(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    names = {"model": Hourly(2, 2), "data": data}
    for block in blocks("docs/extending.md", "python"):
        exec(block, names)
    assert isinstance(names["ChannelsLast"](), sciuq.Adapter)
    assert isinstance(names["Jitter"](), sciuq.Noise)
    first, again = (names[uq].forecast(data, steps=2).compute() for uq in ("uq", "again"))
    xr.testing.assert_identical(first, again)
    assert first.a_spread.min() > 0
    assert "tunable=False" in first.attrs["noise"]
    with pytest.raises(ValueError, match=r"noise=Jitter\(\)"):
        sciuq.load("calibration", names["model"], adapter=names["ChannelsLast"]())
    with pytest.raises(ValueError, match=r"adapter=ChannelsLast\("):
        sciuq.load("calibration", names["model"], noise=names["Jitter"]())

    bare = raw(
        sciuq.wrap(names["model"], names["ChannelsLast"](), noise=[]).forecast, data, steps=1
    )
    faint = sciuq.wrap(names["model"], names["ChannelsLast"](), noise=names["Jitter"](1e-6))
    xr.testing.assert_allclose(raw(faint.forecast, data, steps=1).a, bare.a, atol=1e-4)
