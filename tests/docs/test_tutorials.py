"""Each tutorial runs as written, from a built wheel, in an empty folder outside the checkout.

To renew the pages' pictures and outputs, run this with ``-s --basetemp FOLDER``, and copy them from there.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from exporting.exported import arrays, read
from manual import ROOT, blocks
from matplotlib.image import imread

import sciuq

TUTORIALS = ROOT / "docs/tutorials"
LARGEST_PICTURE = 120_000  # bytes
NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:\.\d+)?(?![\w.-])")

# Python runs this as it starts. It hides packages that only the extras bring.
START_UP = """
import sys
from importlib.machinery import PathFinder

EXTRAS = "aurora earth2studio h5netcdf jax onnxruntime pyarrow skfem sklearn torch_harmonics vtkmodules"

class Plain(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in EXTRAS.split() else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Plain
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that the wheel is installed in."""
    pytest.importorskip("hatchling", reason="needs hatchling, to build the wheel")
    dist, target = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", dist]
    subprocess.run(build, cwd=ROOT, check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*install, "--target", target, *dist.glob("*.whl")], check=True)
    (target / "sitecustomize.py").write_text(START_UP)
    return target


def as_script(page):
    """The page's blocks in order. Those after the first may use its files, but not its names."""
    lines = ["import subprocess", "names = {}"]
    found = re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for place, (language, code) in enumerate(found):
        if language == "python":
            lines.append(f"exec({code!r}, {'names' if place else {}})")
        elif shutil.which("cdo") or not code.startswith("cdo "):
            lines.append(f"subprocess.run({code!r}, shell=True, check=True)")
    return "\n".join([*lines, "import sciuq", "print(sciuq.__file__)"])


def follow(name, installed, folder):
    """Runs a tutorial, checks its pictures, and returns what it printed and what it warned of."""
    page = TUTORIALS / f"{name}.md"
    paths = {"PYTHONPATH": str(installed), "PATH": f"{installed}/bin:{os.environ['PATH']}"}
    environment = os.environ | paths | {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-u", "-c", as_script(page)]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert Path(done.stdout.splitlines()[-1]) == installed / "sciuq/__init__.py"

    pictures = re.findall(r"!\[.*\]\((.*)\)", page.read_text("utf-8"))
    assert sorted(pictures) == sorted(path.name for path in TUTORIALS.glob(f"{name}-*"))
    for picture in pictures:
        assert (TUTORIALS / picture).stat().st_size < LARGEST_PICTURE
        made, shown = imread(folder / picture), imread(TUTORIALS / picture)
        assert made.shape == pytest.approx(shown.shape, rel=0.05)
        assert made.std() == pytest.approx(shown.std(), rel=0.2)
    warned = re.findall(r"\w*Warning: .*", done.stderr)
    # An old matplotlib draws these from a new pyparsing.
    return done.stdout, [x for x in warned if not x.startswith("PyparsingDeprecationWarning")]


def figures(text, beginning):
    """The numbers in the lines that begin so, by line."""
    lines = [line for line in text.splitlines() if re.match(beginning, line)]
    return np.array([NUMBER.findall(line) for line in lines], float)


def shown(name):
    return "".join(blocks(f"docs/tutorials/{name}.md", "text"))


def test_the_weather_tutorial(installed, tmp_path):
    printed, warned = follow("weather", installed, tmp_path)
    assert not warned
    inspected, _, sizes, *_ = blocks("docs/tutorials/weather.md", "text")
    assert inspected in printed
    assert sizes in printed

    scores = figures(printed, r"\d days")
    assert scores == pytest.approx(figures(shown("weather"), r"\d days"), rel=0.15)
    _, _, spread_skill, coverage, skill = scores.T
    assert spread_skill == pytest.approx(1, abs=0.25)
    assert coverage == pytest.approx(0.9, abs=0.05)
    assert (skill > 0.3).all()

    assert "It beats climatology at every lead" in printed
    assert "It beats climatology at every lead" in (tmp_path / "report.html").read_text("utf-8")
    case = sciuq.open_forecast(tmp_path / "forecast.zarr").sel(time="2003-12-27")
    exported = xr.load_dataset(tmp_path / "forecast.nc")
    np.testing.assert_array_equal(exported.time, case.valid_time)
    np.testing.assert_array_equal(exported.z_spread.squeeze(), case.z_spread)
    if shutil.which("cdo"):
        means = case.z_spread.weighted(np.cos(np.radians(case.latitude)))
        expected = means.mean(["latitude", "longitude"]).values
        assert figures(printed, " *2003-12-").ravel() == pytest.approx(expected, rel=0.01)


def test_the_pde_tutorial(installed, tmp_path):
    printed, warned = follow("pde", installed, tmp_path)
    assert len(warned) == 1
    assert warned[0].startswith("ExtrapolationWarning: Some cases are out of distribution")

    errors, spread_skill = figures(printed, "error").T
    coverage, flagged = figures(printed, "coverage").T
    assert errors == pytest.approx(figures(shown("pde"), "error")[:, 0], rel=0.3)
    rock, clay, adapted = range(3)
    assert coverage[[rock, adapted]] == pytest.approx(90, abs=6)
    assert spread_skill[[rock, adapted]] == pytest.approx(1, abs=0.3)
    assert flagged[[rock, adapted]].max() <= 10
    assert min(flagged[clay], coverage[clay]) >= 90
    assert errors[adapted] < 0.7 * errors[clay]

    values = arrays(read(tmp_path / "result.vti").GetPointData())
    truth = sciuq.open_dataset(tmp_path / "clay.hdf5").tensor[0].values.T.ravel()
    assert ((values["pressure_lower"] <= truth) & (truth <= values["pressure_upper"])).mean() > 0.8
    assert np.corrcoef(values["pressure_mean"], truth)[0, 1] > 0.95


def test_the_stations_tutorial(installed, tmp_path):
    printed, warned = follow("stations", installed, tmp_path)
    assert not warned
    assert blocks("docs/tutorials/stations.md", "text")[0] in printed

    raw, calibrated = r"\d days( +\S+){3}$", r"\d days( +\S+){4}$"
    for rows in (raw, calibrated, r"S00\d"):
        expected = figures(shown("stations"), rows)
        assert len(expected) >= 3
        assert figures(printed, rows) == pytest.approx(expected, rel=0.05, abs=0.05)
    _, crps, _, spread_skill, coverage = figures(printed, calibrated).T
    assert (crps < 0.75 * figures(printed, raw)[:, 1]).all()
    assert spread_skill == pytest.approx(1, abs=0.1)
    assert coverage == pytest.approx(0.9, abs=0.03)
    assert sciuq.open_forecast(tmp_path / "today.zarr").t2m_probability.count() == 3 * 40
