import re
import socket
from pathlib import Path
from unittest import mock

import dask
import pytest
import safetensors.torch
import torch
import xarray as xr
import yaml
from toys import command, simulated_reports, slow, weather

import sciuq
from sciuq.data.yaml_files import read_values
from sciuq.examples import GridTransformer, simulate_darcy, simulate_sphere
from sciuq.inference.budget import Budget

RECIPES = Path(__file__).parents[2] / "recipes"
PDES = [RECIPES / f"{name}.yaml" for name in ("burgers", "darcy", "plates")]
STATIONS = RECIPES / "stations.yaml"
RAIN = RECIPES / "rain.yaml"
ADAPT = RECIPES / "adapt.yaml"
DESIGN = RECIPES / "design.yaml"
OTHERS = [
    RECIPES / f"{name}.yaml" for name in ("archive", "daily_cycle", "era5_aurora", "era5_own_model")
]
MINE = """\
title: <script>alert(1)</script> é
data: {source: files/*.nc}
model:
  factory: sciuq.examples:GridTransformer
  arguments: {inputs: 2, outputs: 2, shape: [3, 4], width: 8, depth: 1}
  weights: model.safetensors
channels: {inputs: [a, b], step: 24h}
calibrate: {period: [2001-02-12, 2001-02], members: 2}
forecast: {period: [2001-03-01, 2001-03-10], steps: 2, members: 3}
"""


@pytest.fixture
def run(tmp_path):
    """Runs a recipe's text through the command line, and returns the error message, if any."""
    folder = tmp_path / "my [first] run"
    (folder / "files").mkdir(parents=True)
    data = weather(80)
    data.a.attrs = {"long_name": "<b>bold</b>", "units": "$^$"}
    data.to_netcdf(folder / "files" / "weather.nc")
    model = GridTransformer(2, 2, (3, 4), width=8, depth=1)
    safetensors.torch.save_model(model, folder / "model.safetensors")
    torch.save(model.state_dict(), folder / "state.pt")
    torch.save(model, folder / "pickled.pt")

    def run(text, *flags, encoding="utf-8"):
        (folder / "recipe.yaml").write_text(text, encoding)
        return command("run", folder / "recipe.yaml", "--out", tmp_path / "out", *flags)

    return run


@pytest.mark.usefixtures("untuned")
def test_a_users_recipe_leaves_a_store_scores_and_a_report(run, tmp_path, capfd):
    assert not run(MINE.replace("\n", "\r\n"), encoding="utf-8-sig")
    ens = sciuq.open_forecast(tmp_path / "out" / "forecast.zarr")
    assert ens.a.shape == (8, 3, 2, 3, 4)
    with xr.open_dataset(tmp_path / "out" / "scores.nc") as scores:
        expected = sciuq.verify(ens, weather(80).drop_attrs(), spectra=True)
        xr.testing.assert_allclose(scores[list(expected)], expected)
        assert "a_skill_horizon" in scores
        crps = scores.b_crps.values[1]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert f"<td>{crps:.4g}</td>" in page
    assert page.count('src="data:image/png') == page.count("src=") == 7
    assert "&lt;script&gt;alert(1)&lt;/script&gt; é" in page
    assert "<b>" not in page

    assert "CRPS over dressing" in page

    with mock.patch("sciuq.recipe.running._report"):
        assert not run(MINE)
    assert "nothing to compute" in capfd.readouterr().err
    assert "is not from this recipe" in run(MINE, "--set", "forecast.seed=1")
    with mock.patch("sciuq.recipe.running._report"):
        assert not run(MINE.replace("model.safetensors", "state.pt"), "--overwrite")
    xr.testing.assert_identical(sciuq.open_forecast(tmp_path / "out" / "forecast.zarr"), ens)


@pytest.mark.slow
def test_an_interrupted_run_resumes_on_workers(run, tmp_path, capfd):
    with mock.patch("sciuq.recipe.running.write", side_effect=OSError("out of time")):
        assert "out of time" in run(MINE)
    assert "Choosing the noise" in capfd.readouterr().err
    with mock.patch("sciuq.recipe.running._report"):
        assert not run(MINE, "--workers", "1")
    assert "Choosing the noise" not in capfd.readouterr().err
    assert sciuq.open_forecast(tmp_path / "out" / "forecast.zarr").a.notnull().all()


@pytest.mark.usefixtures("untuned")
def test_a_recipe_takes_its_climate_from_a_longer_record(run, tmp_path):
    with mock.patch("sciuq.recipe.running._report"):
        assert not run(MINE.replace("members: 2", "members: 2, climate: {period: [2001, 2001-02]}"))
    saved = (tmp_path / "out" / "calibration" / "calibration.json").read_text()
    assert '"of_record": true' in saved


@pytest.mark.slow
def test_a_recipe_resumes_its_distillation_and_runs_the_student_on_workers(run, tmp_path, capfd):
    text = MINE.replace("depth: 1", "depth: 2").replace(
        "weights: model.safetensors", "train: {period: [2001-01, 2001-02-10], updates: 2}"
    )
    text += "distill: {period: [2001-01, 2001-02-10], updates: 3}"
    assert "calibrate and distill periods overlap" in run(text.replace("02-10], updates: 3", "02]"))
    with mock.patch("sciuq.Forecaster.calibrate", side_effect=OSError("out of time")):
        assert "out of time" in run(text)
    with mock.patch("sciuq.recipe.running._report"):
        assert not run(text, "--workers", "1")
    assert "Resuming at update 3 of 3" in capfd.readouterr().err
    ens = sciuq.open_forecast(tmp_path / "out" / "forecast.zarr")
    assert "Diffusion" in ens.attrs["noise"]
    assert ens.a_spread.min() > 0
    (ordinary := tmp_path / "ordinary").touch()
    modes = {path.stat().st_mode for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert modes == {ordinary.stat().st_mode}, "colleagues must be able to read all of a run"


def test_mistakes_about_the_cluster_are_explained(run):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in run(MINE, "--scheduler", address)
        assert "Not both" in run(MINE, "--workers", "2", "--scheduler", address)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("members: 3", "menbers: 3", "forecast: unknown key 'menbers'; the nearest is 'members'"),
        ("members: 3", "members: 3, members: 4", "'members' is given twice"),
        ("members: 3", "members: 1", "0 for a single pass"),
        (
            "members: 3",
            "members: 1e9",
            "forecast.members: Input should be less than or equal to 100000",
        ),
        ("steps: 2", "steps: 1000000000", "less than or equal to 200000"),
        ("members: 3", "members: 3, variables: c", r"forecast.variables has ['c']"),
        ("files/*.nc", "files/*.nc, select: {latitude: 7}", "there is only"),
        ("files/*.nc", "{factory: x, argument: {}}", "data.source: unknown key 'argument'"),
        ("channels: {inputs: [a, b], step: 24h}", "", "Add a channels section"),
        ("step: 24h", "step: 7h", "Check that step"),
        ("steps: 2, ", "", "give both channels.step and forecast.steps"),
        ("[a, b]", "[a, b", "not valid YAML"),
        ("[a, b]", "[a, c]", "'c' is missing"),
        (
            "channels:",
            "report: {point: {lat: 41, lon: -74}}\nchannels:",
            "longitude from -20 to 10",
        ),
        ("2001-02]", "2001-03]", "calibrate and forecast periods overlap"),
        ("members: 2", "climate: {period: [2001, 2001]}", "forecast and climate periods overlap"),
        ("2001-02]", "2001-02-16]", "Too few cases"),
        ("2001-03-01, 2001-03-10", "2011, 2012", "holds no data"),
        ("2001-03-01", "03/01/2001", "is ambiguous"),
        ("2001-03-01", "2001-02-30", "not two times"),
        ("step: 24h", "step: 24", "a duration such as"),
        ("examples:Grid", "examples:Grim", "Cannot import"),
        ("width: 8", "width: 16", "does not load into the model"),
        ("width: 8", "wide: 8", "Correct its arguments"),
        ("model.safetensors", "pickled.pt", "plain state dict"),
        ("model.safetensors", "none.pt", "no weights at"),
        ("  weights: model.safetensors\n", "", "either 'weights'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*starts are left out")
def test_mistakes_are_explained(run, old, new, message):
    assert message in run(MINE.replace(old, new))


@pytest.mark.parametrize(
    "path",
    sorted({*RECIPES.glob("*.yaml")} - {*PDES, STATIONS, RAIN, ADAPT, DESIGN, *OTHERS}),
    ids=lambda path: path.stem,
)
@pytest.mark.usefixtures("untuned")
@pytest.mark.slow
def test_each_shipped_recipe_runs_at_a_small_size(run, path, tmp_path, request, monkeypatch):
    recipe = read_values(path)
    recipe["model"]["arguments"] |= {"width": 8, "depth": 1, "heads": 1}
    recipe["model"]["train"]["updates"] = 3
    if "distill" in recipe:
        recipe["model"]["arguments"]["depth"] = 2
        recipe["distill"] = {"period": ["2006-01", "2006-02"], "updates": 2}
    recipe["calibrate"]["members"] = recipe["forecast"]["members"] = 2
    recipe["forecast"] |= {"steps": 1, "every": 30}
    monkeypatch.setattr("sciuq.inference.budget.BUDGET", Budget(most_cases=12))
    monkeypatch.setattr("sciuq.recipe.baselines._CASES", 12)
    if path.stem in ("demo", "climate"):
        recipe["data"]["source"]["arguments"]["days"] = 90
        for month, part in enumerate(
            (recipe["model"]["train"], recipe["calibrate"], recipe["forecast"]), 1
        ):
            part["period"] = [f"2001-0{month}"] * 2
    else:
        monkeypatch.setenv("SCIUQ_TEST_DATA", str(request.getfixturevalue("real_data")))
    assert not run(yaml.safe_dump(recipe))
    ens = sciuq.open_forecast(tmp_path / "out" / "forecast.zarr")
    for name in recipe["channels"]["inputs"]:
        # In float32, two members' pressures are equal by chance at about one point in 30,000.
        assert (ens[f"{name}_spread"] > 0).mean() > 0.9998
    assert "CRPS over climatology" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "path", [x if x.stem == "darcy" else slow(x) for x in PDES], ids=lambda path: path.stem
)
@pytest.mark.usefixtures("untuned")
def test_each_pde_recipe_runs_at_a_small_size_and_flags_its_shift(run, path, tmp_path):
    recipe = yaml.safe_load(path.read_bytes())
    sizes = {"hidden_channels": 4, "n_layers": 1}
    recipe["model"]["arguments"] |= {
        ("fno_" if path.stem == "plates" else "") + key: size for key, size in sizes.items()
    }
    recipe["model"]["train"] |= {"samples": [0, 9], "updates": 3}
    recipe["calibrate"] = {"samples": [10, 29], "members": 2}
    recipe["forecast"]["members"] = 2
    coarse = {"spacing": 0.12} if path.stem == "plates" else {"size": 16}
    recipe["data"]["source"]["arguments"] |= {"samples": 30, **coarse}
    recipe["forecast"]["source"]["arguments"] |= {"samples": 4, **coarse}
    assert not run(yaml.safe_dump(recipe))
    ens = sciuq.open_forecast(tmp_path / "out" / "forecast.zarr").compute()
    is_free = abs(ens.u_mean) > 0  # The holes and the boundary are fixed at 0.
    assert (ens.u_spread > 0).sum() == is_free.sum() > ens.u_mean.count() / 3
    assert ens.novelty.median() > 1
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert f"{ens.out_of_distribution.sum().item()} of 4 cases are out of distribution" in page


def small_design(**changes):
    recipe = yaml.safe_load(DESIGN.read_bytes())
    recipe["model"] |= {"train": {"samples": [0, 9], "updates": 3}}
    recipe["model"]["arguments"] |= {"hidden_channels": 4, "n_layers": 1, "n_modes": [4, 4]}
    recipe["data"]["source"]["arguments"] |= {"samples": 33, "size": 8}
    recipe["calibrate"] = {"samples": [10, 29], "members": 2}
    recipe["forecast"] = {"samples": [30, 32], "members": 2}
    recipe["design"] |= {"cases": 2, "updates": 3, **changes}
    return yaml.safe_dump(recipe)


@pytest.mark.usefixtures("untuned")
@pytest.mark.slow
def test_the_design_recipe_lowers_each_objective_and_has_the_solver_check(run, tmp_path, capfd):
    assert not run(small_design())
    assert "below mean + 2 spreads" in capfd.readouterr().out
    designs = xr.load_dataset(tmp_path / "out" / "designs.nc")
    start, bare, cautious = (designs.isel(design=row).mean(["x", "y"]) for row in range(3))
    assert (bare.u_model < start.u_model).all()
    assert (cautious.u_mean + 2 * cautious.u_spread < start.u_mean + 2 * start.u_spread).all()
    assert abs(cautious.log_k - start.log_k).max() < 1e-5
    given = simulate_darcy(33, size=8).sel(sample=[30, 31])
    assert abs(designs.u_solver.isel(design=0) - given.u).max() < 1e-5 * given.u.max()

    (tmp_path / "out" / "designs.nc").write_text("mine")
    assert "never replaced" in run(small_design(), "--overwrite")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vary": "u"}, "Choose among ['log_k', 'mask']"),
        ({"objective": "mask"}, "Choose among ['u']"),
        ({"solver": "nowhere:solve"}, "Cannot import"),
    ],
)
def test_a_mistake_in_a_design_shows_before_any_training(run, change, message):
    assert message in run(small_design(**change), "--dry-run")


@pytest.mark.usefixtures("untuned")
@pytest.mark.slow
def test_the_recipe_that_adapts_shows_the_flags_and_then_lifts_them(run, tmp_path, capsys):
    recipe = yaml.safe_load(ADAPT.read_bytes())
    recipe["model"]["arguments"] |= {"hidden_channels": 4, "n_layers": 1}
    recipe["model"]["train"] |= {"samples": [0, 9], "updates": 3}
    recipe["calibrate"] = {"samples": [10, 29], "members": 2}
    recipe["forecast"] |= {"members": 2, "steps": 1}
    for part, samples in {"data": 30, "adapt": 4, "forecast": 6}.items():
        recipe[part]["source"]["arguments"] |= {"samples": samples, "size": 16, "steps": 1}
    assert "only 4 cases" in run(yaml.safe_dump(recipe))
    recipe["adapt"]["suggest"] = 3
    assert not run(yaml.safe_dump(recipe))
    assert "Before adapting, 4 of 4 cases are out of distribution" in capsys.readouterr().err
    assert sciuq.open_forecast(tmp_path / "out" / "forecast.zarr").out_of_distribution.sum() < 3


def test_the_stations_recipe_runs_at_a_small_size(run, tmp_path):
    simulated_reports(tmp_path / "reports.txt")
    recipe = yaml.safe_load(STATIONS.read_bytes())
    recipe["model"]["arguments"] |= {"width": 8, "depth": 1}
    recipe["model"]["train"] |= {"samples": [0, 19], "updates": 3}
    for part in ("data", "calibrate", "forecast"):
        arguments = recipe[part]["source"]["arguments"]
        arguments |= {"path": str(tmp_path / "reports.txt"), "samples": 20, "reports": 12}
    assert not run(yaml.safe_dump(recipe))
    ens = sciuq.open_forecast(tmp_path / "out" / "forecast.zarr")
    assert "number" not in ens.dims
    assert ens.temperature_spread.min() > 0
    assert "a single pass" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_recipe_with_leads_takes_a_single_pass(run, tmp_path):
    assert not run(MINE.replace("members: 3", "members: 0"))
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "Spread/skill" in page
    assert "Of area means" not in page


@pytest.mark.slow
def test_the_demos_flow_does_not_repeat_itself():
    psi = simulate_sphere(150).psi.values
    eddies = (psi - psi.mean(-1, keepdims=True)).std(-1)  # The same wherever a wave has drifted to.
    nearest = min(abs(eddies[lag:] - eddies[:-lag]).mean() for lag in range(5, 75))
    assert nearest > 0.05 * eddies.mean()


def test_the_readme_names_recipes_that_exist():
    named = re.findall(r"recipes/\w+\.yaml", (RECIPES.parent / "README.md").read_text("utf-8"))
    assert named
    assert all((RECIPES.parent / name).exists() for name in named)
