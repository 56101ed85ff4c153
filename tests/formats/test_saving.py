"""Saves that meet each other, a load, a kill or a user's files, and an index that is damaged."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from toys import Mixer
from writers import killed_in

import sciuq
from sciuq.formats import Saved, load_calibration, save_calibration

SAMPLE = Path(__file__).parent / "version4" / "calibration"


def student(heads):
    """Its JSON and its arrays both hold this number."""
    design = {"teacher": "", "teacher_weights": 0, "paths": [], "forms": [], "hidden": 0}
    return Saved(None, None, (design | {"heads": heads}, {"w": np.full(999, heads)}), "philox")


def save(folder, value):
    save_calibration(folder, student(value))


def loaded(folder):
    design, weights = load_calibration(folder, ()).student
    assert (weights["w"] == design["heads"]).all()
    return design["heads"]


def test_saves_and_loads_at_once(tmp_path):
    def save_and_load(value):
        save(tmp_path, value % 5)
        return loaded(tmp_path)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(60))) <= set(range(5))
    assert len(list(tmp_path.iterdir())) == 2


def test_a_load_that_a_save_overtakes_gives_the_new_one(tmp_path, monkeypatch):
    save(tmp_path, 1)
    read = Path.read_bytes

    def save_first(path):
        monkeypatch.undo()
        save(tmp_path, 2)
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", save_first)
    assert loaded(tmp_path) == 2


@pytest.mark.parametrize("first", [True, False], ids=["first", "later"])
def test_a_save_killed_at_any_point_can_be_made_again(tmp_path, first):
    for changes in itertools.count():
        folder = tmp_path / str(changes)
        if not first:
            save(folder, 1)
        if not killed_in(changes, save_calibration, folder, student(2)):
            break
        assert first or loaded(folder) in (1, 2)
        save(folder, 3)
        assert (loaded(folder), len(list(folder.iterdir()))) == (3, 2)
    assert changes > 2


def test_a_users_files_stay(tmp_path):
    (tmp_path / "calibration.json").write_text('{"focal length": 35}')
    with pytest.raises(FileExistsError, match="not a saved calibration"):
        save(tmp_path, 1)
    save(folder := tmp_path / "saved", 1)
    own = [folder / name for name in ("arrays-mine.safetensors", "film.partial", "notes.txt")]
    for file in own:
        file.write_text("mine")
    save(folder, 2)
    assert all(file.read_text() == "mine" for file in own)


@pytest.mark.parametrize(
    "harm",
    [
        lambda index: index.pop("arrays"),
        lambda index: index.update(format_version="4"),
        lambda index: index.update(calibration=None),
        lambda index: index.update(calibration=[]),
        lambda index: index["adapter"].update(kind="other"),
        lambda index: index["adapter"]["settings"].pop("mean"),
        lambda index: index["adapter"]["settings"].update(history="two"),
        lambda index: index.update(student={"heads": 1}),
        lambda index: index["calibration"]["noise"][0]["settings"].pop("nu"),
        lambda index: index["calibration"].pop("scope"),
        lambda index: index["calibration"].update(noise=3),
        lambda index: index["calibration"]["scope"].update(steps="many"),
        lambda index: index["calibration"]["pipeline"]["steps"][0].update(tag="other"),
    ],
)
def test_a_damaged_index_is_named(tmp_path, harm):
    file = shutil.copytree(SAMPLE, tmp_path / "saved") / "calibration.json"
    index = json.loads(file.read_text())
    harm(index)
    file.write_text(json.dumps(index))
    with pytest.raises(ValueError, match=r"damaged: calibration\.json.*calibrate again"):
        sciuq.load(file.parent, Mixer(2, 1))
