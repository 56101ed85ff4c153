"""Labels of text, whose types NumPy names differently from release to release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from toys import Mixer, wind

import sciuq
from sciuq.noise import Initial

TEXTS = [np.dtypes.StringDType(), np.dtypes.StringDType(na_object=np.nan), object, "<U1"]


@pytest.mark.parametrize("dtype", TEXTS, ids=str)
def test_a_calibration_keeps_its_fingerprint_when_it_is_saved_and_loaded(dtype, tmp_path):
    data, model = wind(30).assign_coords(component=np.array(["x", "y"], dtype)), Mixer(3, 3)
    uq = sciuq.wrap(model, sciuq.Channels(["u", "p"], step="1D"), noise=Initial(0.5))
    uq = uq.calibrate(data, members=2)
    uq.save(tmp_path)
    before, after = (x.forecast(data, steps=1) for x in (uq, sciuq.load(tmp_path, model)))
    assert after.calibration_fingerprint == before.calibration_fingerprint


def test_one_that_was_saved_under_an_older_numpy_loads(tmp_path):
    shutil.copytree(Path(__file__).parent / "version8/calibration", tmp_path, dirs_exist_ok=True)
    index = json.loads((tmp_path / "calibration.json").read_text("utf-8"))
    index["calibration"]["layout"]["dtypes"]["component"] = "|T16"
    (tmp_path / "calibration.json").write_text(json.dumps(index), "utf-8")
    ens = sciuq.load(tmp_path, Mixer(3, 3)).forecast(wind(9), steps=1)
    assert ens.component.values.tolist() == ["x", "y"]
