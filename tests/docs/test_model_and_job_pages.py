"""The code on the pages about models, archives, stores and recipes runs."""

from pathlib import Path

import pytest
import torch
import xarray as xr
from manual import blocks
from neuralop.models import GINO
from toys import Mixer, raw, seeded

import sciuq
from sciuq.data.catalog import read_catalog
from sciuq.data.yaml_files import read_yaml
from sciuq.examples import simulate_observations, simulate_plates
from sciuq.exceptions import FallbackWarning
from sciuq.recipe.schema import ArchiveRecipe, Recipe


def test_the_neural_operators_on_the_page_on_models_run(untuned):
    steady, trajectories, _ = blocks("docs/models.md", "python")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        exec(steady + trajectories, names := {})
    ens, rollout = names["ens"].compute(), names["rollout"].compute()
    assert ens.u.sizes == {"sample": 4, "number": 16, "x": 8, "y": 8}
    assert (ens.u_upper > ens.u_lower).any()
    assert rollout.time.values.tolist() == [0.0]
    assert rollout.u_spread.min() > 0


def test_the_meshes_on_the_page_on_models_run(untuned):
    pytest.importorskip("skfem", reason="needs the mesh extra")
    gino = GINO(
        1,
        1,
        gno_coord_dim=2,
        in_gno_radius=0.4,
        out_gno_radius=0.4,
        gno_embed_channels=2,
        in_gno_channel_mlp_hidden_layers=[4],
        out_gno_channel_mlp_hidden_layers=[4],
        fno_in_channels=1,
        fno_n_modes=(2, 2),
        fno_hidden_channels=4,
        fno_n_layers=1,
        gno_use_open3d=False,
        gno_use_torch_scatter=False,
    )
    meshes = simulate_plates(10, spacing=0.15)
    names = {"sciuq": sciuq, "gino": seeded(gino), "solved_meshes": meshes}
    names["new_meshes"] = [mesh.drop_vars("u") for mesh in meshes[:2]]
    with pytest.warns(FallbackWarning, match="Too few cases"):
        exec(blocks("docs/models.md", "python")[2], names)
    points = names["on_meshes"].u_upper.count("point").values.tolist()
    assert points == [mesh.sizes["point"] for mesh in meshes[:2]]


def test_the_pages_on_stores_scaling_and_levy_attention_run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    era, adapter = data.rename(a="z"), sciuq.Channels(["z"], step="1D")
    uq = sciuq.wrap(Mixer(1, 1), adapter, noise=sciuq.noise.Attention(2))
    uq = uq.calibrate(era.isel(time=slice(30)), steps=3, members=2)
    names = {"sciuq": sciuq, "xr": xr, "uq": uq, "era": era, "days": era.time.values[90:92]}
    for page in ("stores", "scaling", "levy"):
        for block in blocks(f"docs/{page}.md", "python"):
            exec(block, names)
    assert names["stored"].z.sizes["number"] == 4
    assert sciuq.open_forecast("cycle.zarr").sizes["time"] == 2
    assert "z" not in sciuq.open_forecast("region.zarr")
    assert names["scores"].z_crps.notnull().all()
    assert names["sigma"].shape == (2, 4, 3)


@pytest.mark.filterwarnings("ignore::sciuq.exceptions.UncalibratedWarning")
def test_the_page_on_archives_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    era = simulate_observations(90, stations=None)
    adapter = sciuq.Channels(["t2m"], step="1D")
    uq = sciuq.wrap(lambda x: x, adapter, noise=sciuq.noise.Initial(1.0, "white"))
    names = {"uq": uq, "era": era, "past_starts": era.time.values[60:80]}
    exec("".join(blocks("docs/archives.md", "python")), names)
    assert names["today"].t2m_upper.count() == 2 * names["gauges"].sizes["station"]
    assert 0.8 < names["scores"].t2m_coverage < 1
    Path("table.csv").write_text(blocks("docs/archives.md", "text")[0])
    assert sciuq.open_dataset("table.csv").t2m.sel(station="007").units == "degC"


def test_the_example_recipes_are_valid(tmp_path):
    with_model, without = blocks("docs/recipes.md", "yaml")
    (tmp_path / "archive.yaml").write_text(without)
    assert read_yaml(tmp_path / "archive.yaml", ArchiveRecipe).forecast.period == ("2024", "2024")
    (tmp_path / "mine.yaml").write_text(with_model)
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
