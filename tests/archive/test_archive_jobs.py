"""An archive's calibration in blocks, after a kill, from the command line, and after a wrapped model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from dask.system import CPU_COUNT
from toys import command

import sciuq
from sciuq.archive import collect, fitting
from sciuq.examples import simulate_archive, simulate_observations

LEAD = "prediction_timedelta"
RUN = simulate_archive(40).isel({LEAD: [0, 1]})
GRID, STATIONS = (simulate_observations(40, stations=x) for x in (None, 5))


class Source:
    """Counts the chunks that are read, and is killed after so many."""

    reads, limit = 0, np.inf

    @staticmethod
    def read(chunk):
        if chunk.size:
            Source.reads += 1
            if Source.reads > Source.limit:
                raise InterruptedError
        return chunk

    @staticmethod
    def of(data, name="t2m", **chunks):
        lazy = data[name].chunk({"time": 4, LEAD: 1} | chunks)
        return data.assign({name: lazy.copy(data=lazy.data.map_blocks(Source.read))})

    @staticmethod
    def run(job, limit=np.inf):
        Source.reads, Source.limit = 0, limit
        return job()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(collect, "TASK_VALUES", (1, 4 * 6 * 16))
    monkeypatch.setattr(fitting, "SAMPLE_POINTS", 16)
    monkeypatch.setattr(fitting, "SAMPLE_VALUES", 40 * 64)


@pytest.mark.usefixtures("small_blocks")
def test_a_killed_calibration_resumes_to_the_same_result(tmp_path):
    forecasts = Source.of(RUN, latitude=6)
    whole = Source.run(lambda: sciuq.calibrate(forecasts, GRID))
    total, reads = Source.reads, 0

    def job():
        return sciuq.calibrate(forecasts, GRID, checkpoint=tmp_path)

    for limit in (13, 45):  # In the first lead's moments, and then in the second's.
        with pytest.raises(InterruptedError):
            Source.run(job, limit)
        reads += limit
    assert Source.run(job)._fitted.digest == whole._fitted.digest
    # A kill loses no more than the batch of tasks that was under way: two for each thread.
    assert reads + Source.reads <= total + 2 * 2 * CPU_COUNT
    assert Source.run(job, limit=0)._fitted.digest == whole._fitted.digest
    with pytest.raises(FileExistsError, match="is of another job"):
        sciuq.calibrate(forecasts, GRID + 1, checkpoint=tmp_path)

    # Every point has its own fit, though few were in the sample.
    Source.limit, bias = np.inf, 5 * np.random.default_rng(0).normal(size=(12, 16))
    biased = GRID.assign(t2m=GRID.t2m + bias)
    one = RUN.isel({LEAD: [0]})
    scores = [
        sciuq.verify(x.apply(one, members=0), truth).t2m_rmse.item()
        for x, truth in ((whole, GRID), (sciuq.calibrate(one, biased), biased))
    ]
    assert scores[1] == pytest.approx(scores[0], rel=0.05)


def test_a_killed_verification_resumes_to_the_same_scores(tmp_path, monkeypatch):
    monkeypatch.setattr("sciuq.verification.sums.fitting_in_block", lambda _: 1)
    ens = Source.of(simulate_archive(40, members=3).isel({LEAD: [0]})[["t2m"]], time=2)
    expected = Source.run(lambda: sciuq.verify(ens, GRID))

    def job():
        return sciuq.verify(ens, GRID, checkpoint=tmp_path)

    with pytest.raises(InterruptedError):
        Source.run(job, limit=15)
    xr.testing.assert_identical(Source.run(job), expected)
    assert Source.reads <= 20 - 15 + 2 * CPU_COUNT


def test_a_folder_of_other_files_is_no_checkpoint(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(FileExistsError, match="is no checkpoint"):
        sciuq.calibrate(RUN, GRID, checkpoint=tmp_path)


@pytest.mark.slow
def test_the_commands_go_from_files_to_scores_without_torch(tmp_path):
    RUN.to_netcdf(tmp_path / "run.nc")
    STATIONS.to_dataframe().dropna().to_csv(tmp_path / "gauges.csv")
    script = """if True:
        import sys
        from sciuq.cli import app
        for line in (
            "calibrate run.nc gauges.csv --out saved --method emos",
            "apply saved run.nc --out out.zarr --members 4 --quantile 0.5 --threshold t2m=273",
            "verify out.zarr gauges.csv",
        ):
            app(line.split(), standalone_mode=False)
        assert "torch" not in sys.modules
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "5 stations" in printed
    assert "Coverage" in printed
    assert sorted(x.name for x in tmp_path.iterdir()) == [
        "gauges.csv",
        "out.zarr",
        "run.nc",
        "saved",
    ]
    stored = sciuq.open_forecast(tmp_path / "out.zarr")
    expected = sciuq.load(tmp_path / "saved").apply(RUN, members=4)
    np.testing.assert_array_equal(stored.t2m, expected.t2m)
    assert {"t2m_quantile", "t2m_probability", "t2m_upper"} <= set(stored)
    files = tmp_path / "run.nc", tmp_path / "gauges.csv"
    assert "pass --overwrite" in command("calibrate", *files, "--out", tmp_path / "saved")


def test_the_recipe_with_no_model_leaves_a_report(tmp_path):
    recipe = yaml.safe_load((Path(__file__).parents[2] / "recipes/archive.yaml").read_bytes())
    recipe["archive"]["source"] = "run.nc"
    recipe["data"]["source"]["arguments"] = {"days": 40, "stations": 5}
    recipe["calibrate"]["period"], recipe["forecast"]["period"] = "2001-01", "2001-02"
    RUN.isel({LEAD: [0]}).to_netcdf(tmp_path / "run.nc")
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    assert not command("run", tmp_path / "recipe.yaml", "--out", tmp_path / "out")
    left = sorted(x.name for x in (tmp_path / "out").iterdir())
    assert left == ["calibration", "forecast.zarr", "report.html", "scores.nc"]
    assert "--overwrite" in command("run", tmp_path / "recipe.yaml", "--out", tmp_path / "out")


def test_a_wrapped_model_is_verified_and_calibrated_at_stations(calibrated, model, data, tmp_path):
    places = {"latitude": ("station", [41.0, 58.0]), "longitude": ("station", [359.0, 9.0])}
    observed = data[["a"]].isel(
        latitude=xr.Variable("station", [1, 0]), longitude=xr.Variable("station", [2, 3])
    )
    observed = observed.assign_coords(places | {"station": ["x", "y"]})
    lazy = calibrated.forecast(data, times=data.time[80:110], steps=1, members=3, coverage=0.9)
    gridded = lazy[[x for x in lazy if x.startswith("a")]].compute()
    nearest = gridded.sel(
        latitude=observed.latitude,
        longitude=(observed.longitude + 180) % 360 - 180,
        method="nearest",
    )
    inside = (nearest.a_lower.values[:, 0] <= observed.a[81:111]) & (
        observed.a[81:111] <= nearest.a_upper.values[:, 0]
    )
    assert sciuq.verify(gridded, observed).a_coverage == pytest.approx(inside.mean().item())

    biased = observed.assign(a=observed.a + xr.Variable("station", [20, -20]))
    before, model.rows = model.rows, 0
    calibration = sciuq.calibrate(lazy, biased)
    assert model.rows <= 30 * (3 + 1)  # The members and the control ran once.
    model.rows = before
    assert sciuq.verify(calibration.apply(lazy), biased).a_rmse < 2

    calibration.save(tmp_path / "archive")
    calibrated.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"Use load\(path\) alone"):
        sciuq.load(tmp_path / "archive", model)
    with pytest.raises(TypeError, match=r"load\(path, model\)"):
        sciuq.load(tmp_path / "model")


def test_derived_quantities_get_bounds_scores_and_maps():
    rng, leads = np.random.default_rng(0), RUN[LEAD]
    ens = (
        RUN[["t2m"]]
        .expand_dims(number=19)
        .copy(data={"t2m": rng.normal(size=(19, *RUN.t2m.shape))})
    )
    truth = GRID.copy(data={"t2m": rng.normal(size=GRID.t2m.shape)})
    last = {LEAD: leads[-1]}
    derived = {
        "size": (abs(ens.t2m), abs(truth.t2m)),
        "greatest": (ens.t2m.max(LEAD).assign_coords(last), truth.t2m.rolling(time=2).max()),
        "zonal": (ens.t2m.mean("longitude"), truth.t2m.mean("longitude")),
    }
    for name, (members, observed) in derived.items():
        summary = sciuq.summarize(members.rename(name).chunk(number=5), coverage=0.9, quantiles=0.5)
        coverage = sciuq.verify(summary, observed.to_dataset(name=name))[f"{name}_coverage"]
        assert coverage.mean() == pytest.approx(0.9, abs=4 * 0.3 / np.sqrt(observed.size))
    assert sciuq.plot.maps(sciuq.summarize(derived["greatest"][0]), "t2m").axes
    with pytest.raises(ValueError, match="takes 19 members, and there are 5"):
        sciuq.summarize(ens.isel(number=slice(5)), coverage=0.9)
    with pytest.raises(ValueError, match="label it with the last of them"):
        sciuq.verify(ens.sum(LEAD), truth)
