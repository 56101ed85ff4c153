import gc
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import settings
from toys import Mixer, weather

import sciuq

# PyPI's torchvision is built for CUDA. Beside a CPU build of torch its operators do not load, and
# importing it fails, and with it timm and Aurora. Nothing here calls them: declaring them is enough.
if torch.__version__.endswith("+cpu"):
    for name in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        )

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """The garbage collector need not look through all that was imported, time and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("SCIUQ_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("needs the real data files: set SCIUQ_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def data():
    return weather(120)


@pytest.fixture(scope="session")
def adapter():
    return sciuq.Channels(["a", "b"], history=2, step="24h", increments=True)


@pytest.fixture(scope="session")
def model():
    return Mixer(4, 2).eval()


@pytest.fixture(scope="session")
def calibrated(model, adapter, data):
    """Every kind of noise at once, calibrated for three steps on the first 80 days."""
    noise = [
        sciuq.noise.Attention(2),
        sciuq.noise.Initial(0.3, "field"),
        sciuq.noise.Residual(0.5),
    ]
    uq = sciuq.wrap(model, adapter, noise=noise)
    return uq.calibrate(data.isel(time=slice(80)), steps=3)


@pytest.fixture
def untuned(monkeypatch):
    """``calibrate`` takes white initial noise, and spends no time on choosing."""
    noise = (sciuq.noise.Initial(0.5),)
    monkeypatch.setattr("sciuq.workflows.tuning.Tuner.tune", lambda *_: noise)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Zips are unpacked here, and not in the user's cache."""
    with mock.patch("platformdirs.user_cache_path", return_value=tmp_path_factory.mktemp("cache")):
        yield
