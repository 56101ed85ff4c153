"""What every export promises: one computation, bounded memory, whole files, and nothing replaced."""

import subprocess
import sys

import dask
import numpy as np
import pytest
import xarray as xr
from exported import LEAD, arrays, cdo, drawn, plate, read, weather
from toys import archive_of, command

import sciuq
from sciuq.exporting import blocks


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.mark.parametrize("name", ["a_{number}.nc", "a.pvd"])
def test_a_lazy_forecast_runs_its_steps_once(calibrated, model, data, tmp_path, name, monkeypatch):
    def forecast():
        options = {"coverage": 0.9, "quantiles": [0.1, 0.9], "thresholds": {"a": [0]}}
        return calibrated.forecast(data, times=data.time[90:92], steps=2, members=3, **options)

    loaded = forecast().compute()
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    ens, before = forecast(), model.rows
    files = sciuq.export(ens, tmp_path / name)
    needed = 2 * 2 * (3 + 1)
    assert model.rows - before in (needed, needed + 1)  # Its moving count may have it probed once.
    assert sorted(x for x in tmp_path.rglob("*") if not x.is_dir()) == sorted(files)
    if name.endswith(".nc"):
        assert set(cdo("-s", "showname", files[2]).split()) == set(loaded)
        last = xr.load_dataset(files[2], decode_timedelta=True).a[-1]
    else:
        last = arrays(read(files[-1]).GetPointData())["a_member2"].reshape(3, 4)[::-1]
    np.testing.assert_array_equal(last, loaded.a[-1, 2, -1])


def test_a_single_pass_and_an_archives_ensemble_are_exported(calibrated, data, tmp_path):
    single = calibrated.forecast(data, times=data.time[90], steps=2, members=0, coverage=0.9)
    place = data[["a"]].isel(latitude=0, longitude=0)
    archive = archive_of(place)
    applied = sciuq.calibrate(archive, place).apply(archive.isel(time=[5]), members=3)
    for name, ens in {"single": single, "applied": applied}.items():
        (path,) = sciuq.export(ens, tmp_path / f"{name}.nc")
        assert set(cdo("-s", "showname", path).split()) == set(ens)
        file = xr.load_dataset(path, decode_timedelta=True)
        np.testing.assert_array_equal(file.a_spread.squeeze(), ens.a_spread.squeeze())
        assert "a_spread" in arrays(
            read(sciuq.export(ens, tmp_path / f"{name}.vtu")[-1]).GetPointData()
        )


@pytest.mark.parametrize("name", ["a.nc", "a_{time}.vti"])
def test_a_store_is_read_in_blocks_that_change_nothing(tmp_path, name, monkeypatch):
    ens = weather()[["tp", "tp_mean", "novelty"]]
    sciuq.write(ens, store := tmp_path / "store.zarr")
    whole = sciuq.export(store, tmp_path / "whole" / name)
    field = ens.tp_mean[0, 0].nbytes
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2 * field)
    largest = []

    def measured(graph, keys, **options):
        results = dask.get(graph, keys)
        largest.append(sum(np.asarray(x).nbytes for x in dask.core.flatten(results)))
        return results

    with dask.config.set(scheduler=measured):
        parts = sciuq.export(store, tmp_path / "parts" / name)
    assert field <= max(largest) <= 2 * field
    if name.endswith(".nc"):
        xr.testing.assert_identical(*(xr.load_dataset(x, decode_cf=False) for x in whole + parts))
    else:
        assert contents(tmp_path / "whole") == contents(tmp_path / "parts")


def test_the_mean_follows_the_members_that_are_exported(tmp_path):
    ens = drawn(number=[0, 1, 2], x=4).isel(number=[0, 1])
    file = xr.load_dataset(*sciuq.export(ens, tmp_path / "a.nc"))
    np.testing.assert_allclose(file.u_mean[0], ens.u.mean("number"), rtol=1e-6)


def test_nothing_is_replaced_unasked(tmp_path):
    (tmp_path / "a_1.vtu").write_text("mine")
    with pytest.raises(FileExistsError, match=r"a_1\.vtu exists.*overwrite=True"):
        sciuq.export(plate(), tmp_path / "a.vtu")
    assert list(contents(tmp_path).values()) == [b"mine"]
    sciuq.export(plate(), tmp_path / "a.vtu", overwrite=True)
    assert read(tmp_path / "a_1.vtu").GetNumberOfCells() == 2

    sciuq.write(plate(), store := tmp_path / "store.nc")
    with pytest.raises(FileExistsError, match="is the forecast that is being exported"):
        sciuq.export(store, store, overwrite=True)
    (tmp_path / "folder.nc").mkdir()
    with pytest.raises(IsADirectoryError, match="is a folder"):
        sciuq.export(store, tmp_path / "folder.nc", overwrite=True)


@pytest.mark.parametrize("name", ["a_{sample}.nc", "new/a.pvd"])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, name, monkeypatch):
    sciuq.write(plate().chunk(sample=1), store := tmp_path / "store.zarr")
    (store / "u/c/1/0/0/0").write_bytes(b"damaged")
    (tmp_path / "a_0.nc").write_text("mine")
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(blocks, "BLOCK_BYTES", plate().nbytes - 1)
    with pytest.raises(ValueError, match="damaged"):
        sciuq.export(store, tmp_path / name, overwrite=True)
    assert sorted(tmp_path.iterdir()) == before
    assert (tmp_path / "a_0.nc").read_text() == "mine"


def test_a_label_names_a_file_and_never_another_folder(tmp_path):
    files = sciuq.export(plate(["../up", ".."]), tmp_path / "{sample}" / "{{a}}.vtu")
    assert [str(file.relative_to(tmp_path)) for file in files] == ["_._up/{a}.vtu", "_./{a}.vtu"]
    files = sciuq.export(weather().isel(time=0), tmp_path / f"{{time}}+{{{LEAD}}}.nc")
    assert files[1].name == "20010227T0000+48h.nc"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.grib", r"knows none for .*a\.grib.*\.nc for CDO"),
        ("a.zarr", r"use sciuq\.write"),
        ("a_{member}.nc", r"no such dimension\. It has \['sample', 'number'"),
        ("a_{number.real}.nc", "no such dimension"),
        ("a_{.nc", "write it twice"),
        ("a_{number:%Y}.nc", "does not suit the label 0"),
        ("a_{sample:.1}.nc", "gives 2 files the name"),
    ],
)
def test_a_bad_path_is_refused_with_its_cure(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        sciuq.export(plate(["one", "other"]), tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_other_mistakes_are_named(tmp_path):
    with pytest.raises(TypeError, match="not a DataArray"):
        sciuq.export(plate().u, tmp_path / "a.nc")
    with pytest.raises(ValueError, match=r"empty along \['sample'\]"):
        sciuq.export(plate().isel(sample=[]), tmp_path / "a.nc")
    with pytest.raises(TypeError, match="is complex"):
        sciuq.export(xr.Dataset({"u": ("x", [1j])}), tmp_path / "a.nc")
    with pytest.raises(ValueError, match="is a URL"):
        sciuq.export(plate(), "memory://a.nc")
    with pytest.raises(ValueError, match=r"use sciuq\.export"):
        sciuq.write(plate(), tmp_path / "a.vtu")


def test_the_command_exports_the_variables_that_it_is_asked_for(tmp_path, capsys):
    sciuq.write(plate(), store := tmp_path / "store.zarr")
    arguments = "export", store, tmp_path / "a.vtu", "--variable"
    assert not command(*arguments, "stress_mean")
    assert f"Wrote {tmp_path / 'a.pvd'}, and 2 more" in capsys.readouterr().out
    grid = read(tmp_path / "a_0.vtu")
    assert [*arrays(grid.GetPointData()), *arrays(grid.GetCellData())] == ["stress_mean"]
    assert "--overwrite" in command(*arguments, "u")
    assert not command(*arguments, "u", "--overwrite")
    assert "has no ['v']. Choose from ['stress'," in command(*arguments, "v")


@pytest.mark.slow
def test_an_export_needs_neither_torch_nor_vtk(tmp_path):
    sciuq.write(plate(), tmp_path / "store.zarr")
    code = (
        "import sys, sciuq; sciuq.export('store.zarr', 'a.vtu'); sciuq.export('store.zarr', 'a.nc');"
        "assert not {'torch', 'vtk', 'vtkmodules'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
