"""Aurora, from the real package, small and with random weights."""

import json
from datetime import datetime
from unittest import mock

import numpy as np
import pytest
import torch
import xarray as xr
from toys import check_family, command, from_greenwich, globe, raw

import sciuq
from sciuq.noise import Attention, Levy

aurora = pytest.importorskip("aurora", reason="needs the aurora extra")

SURFACE = {"2t": "t2m", "10u": "u10", "10v": "v10", "msl": "msl"}
ALOFT = ("z", "u", "v", "t", "q")


SHAPE = {"encoder_depths": (2, 2, 2), "encoder_num_heads": (2, 4, 8)}
SHAPE |= {"decoder_depths": (2, 2, 2), "decoder_num_heads": (8, 4, 2)}


def small(kind, **options):
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = kind(embed_dim=64, num_heads=2, **SHAPE, **options)
        for weight in model.parameters():  # Many start at zero, and would let no noise through.
            if not weight.any():
                weight.normal_(std=0.05)
    return model.eval()


@pytest.fixture(scope="module")
def era5():
    """Simulated, but with ERA5's names, sizes of value and surplus latitude."""
    from aurora.normalisation import locations, scales

    data = globe(14, SURFACE.values(), ALOFT, latitudes=17, longitudes=32)
    for ours, theirs in SURFACE.items():
        data[theirs] = data[theirs] * scales[ours] + locations[ours]
    for name in ALOFT:
        scale, place = (
            xr.DataArray([x[f"{name}_{p}"] for p in (500, 850)], dims="level")
            for x in (scales, locations)
        )
        data[name] = data[name] * scale + place
    ground = abs(data.u10.isel(time=0, drop=True))
    return data.assign(lsm=ground / 20, slt=ground, geopotential_at_surface=100 * ground).astype(
        "f4"
    )


@pytest.mark.slow
def test_the_recipe_runs_it_from_a_checkpoint(era5, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    era5.to_netcdf("era5.nc")
    torch.save(small(aurora.AuroraPretrained).state_dict(), "small.ckpt")
    later = era5.isel(time=slice(3)).assign_coords(
        time=era5.time.values[:3] + np.timedelta64(30, "D")
    )
    later.to_netcdf("later.nc")
    settings = {
        "data": "{source: era5.nc, select: {level: [500, 850]}}",
        "data.source": "*.nc",
        "model.arguments": json.dumps({"embed_dim": 64, "num_heads": 2, **SHAPE}),
        "model.weights": "small.ckpt",
        "calibrate": "{period: 2020-06, members: 2}",
        "forecast": "{period: 2020-07, steps: 1, members: 2, variables: 2t}",
    }
    with mock.patch("sciuq.workflows.tuning.Tuner.tune", return_value=(Attention(4),)):
        assert not command("run", "era5_aurora", *(f"--set={k}={v}" for k, v in settings.items()))
    assert sciuq.open_forecast("out/era5_aurora/forecast.zarr")["2t_spread"].mean() > 0
    assert "Brier, ≥ 273.15" in (tmp_path / "out/era5_aurora/report.html").read_text("utf-8")


def own_rollout(model, data, steps, sun=False):
    data = from_greenwich(data, north_first=True).isel(time=slice(-2 - steps, -steps))
    fields = {name: torch.tensor(x.values) for name, x in data.items()}
    latitude, longitude = (
        torch.tensor(data[dim].values).float() for dim in ("latitude", "longitude")
    )
    surface = {ours: fields[theirs][None] for ours, theirs in SURFACE.items()}
    if sun:
        values = aurora.insolation(
            data.time.values, latitude.numpy(), longitude.numpy(), enforce_2d=True
        )
        surface["insolation"] = torch.tensor(values)[None]
    batch = aurora.Batch(
        surface,
        {"lsm": fields["lsm"], "z": fields["geopotential_at_surface"], "slt": fields["slt"]},
        {name: fields[name][None] for name in ALOFT},
        aurora.Metadata(
            latitude,
            longitude,
            (datetime.fromisoformat(str(data.indexes["time"][-1])),),
            (500, 850),
        ),
    )
    with torch.no_grad():
        return [step.surf_vars | step.atmos_vars for step in aurora.rollout(model, batch, steps)]


def assert_matches(forecast, rollout, names):
    for name in names:
        expected = torch.cat([step[name][0] for step in rollout])
        np.testing.assert_allclose(
            forecast[name], expected, rtol=0, atol=1e-4 * expected.std().item()
        )


def test_aurora_needs_no_adapter_and_matches_its_own_rollout(era5, tmp_path):
    model = small(aurora.Aurora, lora_mode="all", lora_steps=3)  # Each step has weights of its own.
    bare = check_family(model, None, era5, tmp_path, steps=3, noise=Attention(2))
    assert bare.t.dims == ("prediction_timedelta", "level", "latitude", "longitude")
    assert bare.latitude.values[[0, -1]].tolist() == [90, -78.75]
    assert_matches(bare, own_rollout(model, era5, 3), [*SURFACE, *ALOFT])


def test_version_1_5_with_sunlight_clipping_and_outputs_that_are_not_read(era5):
    model = small(
        aurora.AuroraV1p5,
        surf_vars=(*SURFACE, "blh", "insolation"),
        static_vars=("lsm", "z", "slt"),
        output_only_surf_vars=("blh",),
        rollout_input_clipping={"10u": {"min": 0.0, "max": 0.5}},
        autocast=False,
    )
    options = {"steps": 3, "times": era5.time[[-4]], "members": 2}
    bare = raw(sciuq.wrap(model, noise=[]).forecast, era5, **options).isel(time=0, number=0)
    assert_matches(bare, own_rollout(model, era5, 3, sun=True), ["10u", "blh", "z"])
    sampled = raw(sciuq.wrap(model, noise=Attention()).forecast, era5, **options)
    assert sampled.blh_spread.mean() > 0


@pytest.mark.parametrize("noise", [None, Levy(3)], ids=str)
def test_batching_changes_no_member(era5, noise):
    model, options = small(aurora.Aurora), {"steps": 1, "times": era5.time[1:3], "members": 2}
    wrapped = (sciuq.wrap(model, noise=noise, batch_size=n) for n in (1, 4))
    one, all_ = (raw(uq.forecast, era5, **options) for uq in wrapped)
    assert all(one[f"{name}_spread"].mean() > 0 for name in (*SURFACE, *ALOFT))
    assert abs(one.msl - all_.msl).mean() < 0.01 * one.msl_spread.mean()


def test_the_three_files_of_a_download_open_as_one(era5, tmp_path):
    ground = era5[["lsm", "slt", "geopotential_at_surface"]].rename(geopotential_at_surface="z")
    ground.expand_dims(valid_time=era5.time.values[:1]).to_netcdf(tmp_path / "static.nc")
    era5[list(ALOFT)].rename(level="pressure_level").to_netcdf(tmp_path / "levels.nc")
    era5[list(SURFACE.values())].to_netcdf(tmp_path / "surface.nc")
    xr.testing.assert_equal(sciuq.open_dataset(tmp_path).compute(), era5)


def test_what_aurora_cannot_do_is_explained(era5):
    with pytest.raises(ValueError, match="no scaling for 'z_501'"):
        sciuq.wrap(small(aurora.Aurora)).forecast(era5.assign_coords(level=[501, 850]), steps=1)
    with pytest.raises(ValueError, match="ensemble already"):
        sciuq.wrap(small(aurora.Aurora, stochastic=True)).forecast(era5, steps=1)


def test_distilled_aurora_keeps_its_blocks_as_the_mean(era5, tmp_path):
    model, options = small(aurora.Aurora), {"steps": 1, "times": era5.time[[-2]], "members": 2}
    uq = sciuq.distill(
        sciuq.wrap(model),
        xr.concat([era5, later(era5)], "time", "minimal"),
        steps=2,
        updates=2,
        batch_size=1,
    )
    assert "noise after each of 12 blocks" in repr(uq)
    uq.save(tmp_path)
    ens = raw(sciuq.load(tmp_path, model).forecast, era5, **options)
    assert all(ens[f"{name}_spread"].mean() > 0 for name in (*SURFACE, *ALOFT))
    quiet = raw(sciuq.wrap(uq._wrapped.model, noise=[]).forecast, era5, **options)
    assert_matches(quiet.isel(time=0, number=0), own_rollout(model, era5, 1), [*SURFACE, *ALOFT])


def later(data):
    return data.assign_coords(time=data.time + np.timedelta64(6 * data.sizes["time"], "h"))
