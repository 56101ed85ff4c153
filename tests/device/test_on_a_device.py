"""Runs checks.py, and every family of models, in a process that has a device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["standin", pytest.param("cuda", marks=NEEDS_A_GPU)])
@pytest.mark.parametrize(
    ("tests", "marked"),
    [
        ("checks.py", "not slow"),
        pytest.param("checks.py", "slow", marks=pytest.mark.slow),
        pytest.param("../adapters", "not slow", marks=pytest.mark.slow),
    ],
)
def test_on_a_device(device, tests, marked):
    paths = [HERE, HERE.parent, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    settings = {"SCIUQ_TEST_DEVICE": device, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    options = ["-q", "-p", "plugin", "-p", "no:cacheprovider", "-m", marked]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, (HERE / tests).resolve()],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
