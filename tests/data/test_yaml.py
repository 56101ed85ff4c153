"""Recipes and catalogs, as people type and save them."""

from pathlib import Path

import pytest
import torch
import xarray as xr
from toys import weather

import sciuq
from sciuq.data.catalog import read_catalog
from sciuq.data.yaml_files import parsed
from sciuq.recipe.file import read_recipe

CLEAN = """\
title: Prévision
data:
  source: era5
model:
  factory: my_model:Model
  arguments: {depth: 10, dropout: 0.001}
  weights: best.pt
channels:
  inputs: [z, t]
  step: 6h
calibrate:
  period: [2019, 2019]
forecast:
  period: [2020-01-01, 2020-02-30]
  steps: 8
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *settings, encoding="utf-8"):
        (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
        return read_recipe(tmp_path / "recipe.yaml", settings)

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("title", "---\ntitle"),
        ("steps: 8\n", "steps: 08\n---\n"),
        ("steps: 8", 'steps: "8"\n  members:'),
        ("0.001", "1e-3"),
        ("depth: 10", "depth: 010"),
        ("[z, t]", "z, t"),
        ("[2019, 2019]", "2019"),
        ("era5", "[era5]\n  rename:"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ways_of_typing_and_saving_give_the_same_recipe(read, old, new, encoding):
    assert read(CLEAN.replace(old, new), encoding=encoding) == read(CLEAN)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# to do", "is empty"),
        (CLEAN.replace("  step", "\tstep"), "line 10"),
        (CLEAN.replace("source: era5", "source:era5"), "with a space after the colon"),
        (CLEAN.replace("calibrate", "Calibrate"), "'Calibrate'; the nearest is 'calibrate'"),
        (CLEAN + "---\n" + CLEAN, "several documents"),
        (CLEAN.replace("era5", "!!python/object/apply:os.getcwd []"), "not valid YAML"),
        ("#" * 2**21, "1,048,576 bytes"),
        ("[" * 5000, "32 levels"),
        (CHAIN, "32 levels"),
        (BOMB, "200,000 values"),
        ("a: &a [*a]", "200,000 values"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_explained(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_another_encoding_is_named_as_the_cause(read):
    with pytest.raises(ValueError, match="UTF-8"):
        read(CLEAN, encoding="cp1252")


def test_times_and_names_are_not_taken_for_numbers_or_truths():
    assert parsed("{no: 6:00:00, bias: no}", "") == {"no": "6:00:00", "bias": False}


def test_the_command_line_overrides_values_and_its_paths_start_from_there(
    read, tmp_path, monkeypatch
):
    (here := tmp_path / "here").mkdir()
    (here / "a #1.pt").touch()
    monkeypatch.chdir(here)
    recipe = read(
        CLEAN,
        "forecast.members = 50",
        "model.weights=a #1.pt",
        "title=Run: #2",
        "report.thresholds.t=1",
    )
    assert (recipe.forecast.members, recipe.title, recipe.report.thresholds) == (
        50,
        "Run: #2",
        {"t": [1]},
    )
    assert recipe.model.weights == str(here / "a #1.pt")
    for setting, message in (
        ("forecast.memebers=5", "nearest is 'members'"),
        ("members", "Write --set"),
    ):
        with pytest.raises(ValueError, match=message):
            read(CLEAN, setting)


def test_a_users_catalog_adds_names_whose_paths_start_from_it(tmp_path, monkeypatch):
    (folder := tmp_path / "group [b]").mkdir()
    weather(3).to_netcdf(folder / "one.nc")
    (file := folder / "ours.yaml").write_text(
        "datasets:\n  2019: '*.nc'\n  era_interim: {path: one.nc, rename: {a: z}}"
    )
    xr.testing.assert_equal(sciuq.open_dataset("2019", catalog=file), weather(3))
    monkeypatch.setenv("SCIUQ_CATALOG", str(file))
    assert set(sciuq.open_dataset("era_interim")) == {"z", "b"}
    with pytest.raises(FileNotFoundError, match="catalog entry: arco_era5,"):
        sciuq.open_dataset("arco-era5")


def test_each_shipped_entry_is_described_and_a_remote_one_is_opened_anonymously(monkeypatch):
    asked = []
    monkeypatch.setattr(
        xr, "open_zarr", lambda path, **x: asked.append((path, x["storage_options"])) or weather(2)
    )
    for name, entry in read_catalog().datasets.items():
        assert all((entry.description, entry.licence, entry.variables))
        if "://" in entry.path:
            sciuq.open_dataset(name)
            assert asked.pop() == (entry.path, {"token": "anon"})


def test_the_local_entries_hold_their_variables(real_data, monkeypatch):
    monkeypatch.setenv("SCIUQ_TEST_DATA", str(real_data))
    for name, entry in read_catalog().datasets.items():
        if "SCIUQ_TEST_DATA" in entry.path:
            assert set(sciuq.open_dataset(name)) == set(entry.variables)
    assert sciuq.open_dataset("neuralop_burgers_small").y.sizes == {
        "sample": 800,
        "time": 17,
        "point": 16,
    }


def test_neuraloperators_sets_are_opened_once_they_are_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("SCIUQ_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="Download it from https://zenodo"):
        sciuq.open_dataset("neuralop_darcy")
    Path(tmp_path, "neuralop").mkdir()
    torch.save(
        {"x": torch.ones(2, 3, 4).bool(), "y": torch.ones(2, 3, 4)},
        tmp_path / "neuralop/darcy_train_128.pt",
    )
    assert sciuq.open_dataset("neuralop_darcy").x.sum() == 24


MANY = range(3000)
FAULTY = {
    "keys": "".join(f"key{i}: 1\n" for i in MANY),
    "entries": "datasets:\n" + "".join(f"  n{i}: {{paht: x}}\n" for i in MANY),
    "values": "datasets:\n" + "".join(f"  n{i}: [1]\n" for i in MANY),
    "long key": f"? {'k' * 100_000}\n: 1",
    "long name": f"datasets:\n  ? {'k' * 100_000}\n  : [1]",
    "long number": f"datasets: {'1' * 100_000}",
    "nearly a number": f"datasets: {'1' * 100_000}x",
    "long alias": f"datasets: *{'k' * 100_000}",
    "long path": f"datasets: {{ours: {'k' * 100_000}}}",
}


@pytest.mark.parametrize("text", FAULTY.values(), ids=FAULTY)
def test_a_refusal_is_short_however_much_is_wrong(text, tmp_path):
    (tmp_path / "catalog.yaml").write_text(text)
    with pytest.raises(ValueError, match=r"catalog\.yaml|the limit is") as caught:
        sciuq.open_dataset("ours", catalog=tmp_path / "catalog.yaml")
    assert len(str(caught.value)) < 2000
