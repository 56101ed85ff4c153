"""A store that has lost its metadata or an array, holds a user's files, or is given odd names."""

import re
import shutil

import pytest
import xarray as xr
from writers import files, small

import sciuq
from sciuq.exceptions import StoreWarning

PLAN = small(0, range(5)).time


def labelled(value=0, starts=(0, 1)):
    return small(value, starts).assign_coords(x=[10, 20, 30]).assign_attrs(seed=value)


def cut(path):
    path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize("planned", [None, PLAN], ids=["whole", "planned"])
@pytest.mark.parametrize(
    ("key", "harm"),
    [
        ("a", shutil.rmtree),
        ("x", shutil.rmtree),
        ("time", shutil.rmtree),
        ("a/zarr.json", cut),
        ("zarr.json", cut),
        ("zarr.json", lambda path: path.unlink()),
        ("zarr.json", lambda path: path.write_text("[]")),
    ],
)
def test_what_is_lost_is_named_and_mended(tmp_path, key, harm, planned):
    sciuq.write(labelled(), tmp_path, planned=planned)
    before = sciuq.open_forecast(tmp_path).compute()
    harm(tmp_path / key)
    with pytest.raises(ValueError, match=rf"{re.escape(str(tmp_path / key))}.*the same forecast"):
        sciuq.open_forecast(tmp_path)
    with pytest.warns(StoreWarning, match="written again"):
        sciuq.write(labelled(), tmp_path, planned=planned)
    xr.testing.assert_identical(sciuq.open_forecast(tmp_path).compute(), before)


def test_another_forecast_mends_nothing(tmp_path):
    sciuq.write(labelled(), whole := tmp_path / "whole")
    cut(whole / "zarr.json")
    with pytest.raises(ValueError, match=r"zarr\.json is missing or damaged.*overwrite=True"):
        sciuq.write(labelled(1), whole)
    sciuq.write(labelled(1), whole, overwrite=True)
    xr.testing.assert_equal(sciuq.open_forecast(whole), labelled(1))

    sciuq.write(labelled(), planned := tmp_path / "planned", planned=PLAN)
    shutil.rmtree(planned / "x")
    other = labelled(0, [2]).assign_coords(x=[1, 2, 3])
    with pytest.warns(StoreWarning), pytest.raises(ValueError, match="one that it has issued"):
        sciuq.write(other, planned)


@pytest.mark.filterwarnings("ignore:Object at")
def test_a_users_files_stay(tmp_path):
    (tmp_path / "film.partial").write_text("mine")
    with pytest.raises(FileExistsError, match="not a sciuq forecast store"):
        sciuq.write(small(0), tmp_path, overwrite=True)
    sciuq.write(small(0), store := tmp_path / "store")
    (store / "plots").mkdir()
    own = dict.fromkeys(["film.partial", "notes.txt", "plots/a.png", "c"], b"mine")
    for name, content in own.items():
        (store / name).write_bytes(content)
    sciuq.write(small(1).rename(a="b"), store, overwrite=True)
    assert own.items() <= files(store).items()
    assert list(sciuq.open_forecast(store)) == ["b"]


@pytest.mark.parametrize("renamed", ["a", "x"], ids=["variable", "axis"])
@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_a_name_that_would_be_misread_is_refused_before_any_work(tmp_path, renamed, suffix):
    names = ["u/v", "u\\v", "..", ".", "", "zarr.json", "_sciuq", "a\0", "é" * 128]
    if suffix == ".nc":
        names += ["-a", "a ", "a\n", "e\N{COMBINING ACUTE ACCENT}"]
    for name in names:
        with pytest.raises(ValueError, match=r"cannot be a name.*Rename it"):
            sciuq.write(labelled().rename({renamed: name}), tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


def test_other_odd_names_come_back(tmp_path):
    names = ["__a", "a.partial", ".zarray", "c", "a b", "é" * 127, "a*"]
    ens = xr.Dataset({name: small(place).a for place, name in enumerate(names)})
    sciuq.write(ens.rename(x="u/v"), tmp_path)
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path), ens.rename(x="u/v"))


def test_names_that_differ_by_case_need_a_file_system_that_can_tell(tmp_path, monkeypatch):
    ens = small(0).assign(A=small(1).a)
    (tmp_path / "probe").touch()
    if not (tmp_path / "PROBE").exists():
        sciuq.write(ens, tmp_path / "both")
        xr.testing.assert_equal(sciuq.open_forecast(tmp_path / "both"), ens)
        monkeypatch.setattr("sciuq.store.naming._ignores_case", lambda _: True)
    with pytest.raises(ValueError, match="cannot tell the name 'A' from 'a'"):
        sciuq.write(ens, tmp_path / "one")
