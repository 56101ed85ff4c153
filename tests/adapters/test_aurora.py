"""Aurora, from the real package, small and with random weights."""

import json
import time
from datetime import datetime
from unittest import mock

import numpy as np
import pytest
import torch
import xarray as xr
from toys import check_family, command, from_greenwich, globe, raw

import sciuq
from sciuq.data import require_variable
from sciuq.noise import Attention, Initial, Levy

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


@pytest.fixture(autouse=True)
def zone():
    """Sets the machine's time zone. It starts as UTC, the only one in which Aurora itself is right."""
    with pytest.MonkeyPatch.context() as patch:

        def move(name):
            patch.setenv("TZ", name)
            time.tzset()

        move("UTC0")
        yield move
    time.tzset()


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


def own_rollout(model, data, steps, sun=False, surface=SURFACE):
    data = from_greenwich(data, north_first=True).isel(time=slice(-2 - steps, -steps))
    fields = {name: torch.tensor(x.values) for name, x in data.items()}
    latitude, longitude = (
        torch.tensor(data[dim].values).float() for dim in ("latitude", "longitude")
    )
    surface = {ours: fields[theirs][None] for ours, theirs in surface.items()}
    if sun:
        values = aurora.insolation(
            data.time.values, latitude.numpy(), longitude.numpy(), enforce_2d=True
        )
        surface["insolation"] = torch.tensor(values)[None]
    static = fields | {"z": fields["geopotential_at_surface"]}
    batch = aurora.Batch(
        surface,
        {name: static[name] for name in model.static_vars},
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


# Aurora's name, the new CDS files' and ARCO-ERA5's.
VERSION_1_5 = {
    "2d": ("d2m", "2m_dewpoint_temperature"),
    "tcwv": ("tcwv", "total_column_water_vapour"),
    "tcc": ("tcc", "total_cloud_cover"),
    "100u": ("u100", "100m_u_component_of_wind"),
    "100v": ("v100", "100m_v_component_of_wind"),
    "sp": ("sp", "surface_pressure"),
    "lcc": ("lcc", "low_cloud_cover"),
    "mcc": ("mcc", "medium_cloud_cover"),
    "hcc": ("hcc", "high_cloud_cover"),
    "skt": ("skt", "skin_temperature"),
    "stl1": ("stl1", "soil_temperature_level_1"),
    "swvl1": ("swvl1", "volumetric_soil_water_layer_1"),
    "ci": ("siconc", "sea_ice_cover"),
    "scaled_sd": ("sd", "snow_depth"),
}


@pytest.fixture(scope="module")
def v1p5():
    return small(aurora.AuroraV1p5, static_vars=("lsm", "z", "slt"), autocast=False)


@pytest.fixture(scope="module")
def wintry(era5):
    """With all that version 1.5 reads: no snow on half the globe, and sea ice masked over land."""
    from aurora.normalisation import locations, scales

    noise = globe(14, VERSION_1_5, latitudes=17, longitudes=32)
    data = era5.assign({name: noise[name] * scales[name] + locations[name] for name in VERSION_1_5})
    data["scaled_sd"] = noise.scaled_sd.clip(0) / 10
    data["ci"] = noise.ci.clip(0, 1).where(era5.lsm < 0.2)
    return data


@pytest.mark.parametrize("source", [0, 1], ids=["CDS", "ARCO"])
def test_version_1_5_reads_era5s_names_and_no_sea_ice_over_land(v1p5, wintry, source):
    data = wintry.rename({ours: theirs[source] for ours, theirs in VERSION_1_5.items()})
    uq = sciuq.wrap(v1p5, noise=[])
    bare = raw(uq.forecast, data, steps=2, times=data.time[[-3]], members=1).squeeze(drop=True)
    surface = SURFACE | {name: name for name in VERSION_1_5}
    rollout = own_rollout(v1p5, wintry.fillna(0), 2, sun=True, surface=surface)
    assert_matches(bare, rollout, [name for name in rollout[0] if name not in ("ci", "insolation")])
    is_land = from_greenwich(wintry, north_first=True).lsm[:-1] >= 0.2
    assert 0.2 < is_land.mean() < 0.8
    assert (bare.ci.isnull() == is_land).all()


def test_initial_noise_acts_on_the_logarithm_of_snow(v1p5, wintry):
    from aurora.normalisation import log_transform, scales

    with mock.patch.object(
        aurora.Aurora, "forward", autospec=True, side_effect=aurora.Aurora.forward
    ) as forward:
        uq = sciuq.wrap(v1p5, noise=Initial(0.1), batch_size=1)
        ens = raw(uq.forecast, wintry, steps=1, members=2)
    assert ens.scaled_sd.notnull().all()
    assert (ens["2t_spread"] > 0).all()
    given = from_greenwich(wintry, north_first=True).scaled_sd[-2:, :-1]
    read = forward.call_args.args[1].surf_vars["scaled_sd"][0]
    change = log_transform(read) - log_transform(torch.tensor(given.values))
    assert change.std() / scales["scaled_sd"] == pytest.approx(0.1, rel=0.15)


def test_an_hours_rain_is_found_only_in_data_that_says_it_is_one(wintry):
    rain = wintry.rename(scaled_sd="total_precipitation")
    for period in ("1h", "6h", None):
        rain.total_precipitation.attrs = {"accumulation_period": period} if period else {}
        if period == "1h":
            assert require_variable(rain, "scaled_tp_1h").name == "total_precipitation"
        else:
            with pytest.raises(ValueError, match="accumulate='1h'"):
                require_variable(rain, "scaled_tp_1h")


def test_the_machines_time_zone_changes_nothing(era5, zone):
    model = small(aurora.Aurora)
    in_greenwich = own_rollout(model, era5, 1)
    zone("JST-9")
    assert (own_rollout(model, era5, 1)[0]["2t"] - in_greenwich[0]["2t"]).abs().max() > 0.1
    bare = raw(
        sciuq.wrap(model, noise=[]).forecast, era5, steps=1, times=era5.time[[-2]], members=1
    )
    assert_matches(bare.isel(time=0, number=0), in_greenwich, [*SURFACE, *ALOFT])


def test_the_wave_model_is_refused_since_its_gaps_move(era5):
    model = small(aurora.AuroraWave)
    waves = dict.fromkeys(model.density_channel_surf_vars, "sea")
    data = era5.assign(sea=1 + abs(era5.u10), wmb=1 + 0 * era5.lsm, lat_mask=1 + 0 * era5.lsm)
    one, other = (
        own_rollout(model, data.assign(sea=data.sea * factor), 1, surface=SURFACE | waves)[0]["swh"]
        for factor in (1, 1.1)
    )
    assert (one.isnan() != other.isnan()).any()
    with pytest.raises(ValueError, match="AuroraWave reads and predicts NaN"):
        sciuq.wrap(model).forecast(data, steps=1)


def test_the_ensemble_is_refused_since_it_draws_from_the_global_generator(era5):
    names = {"surf_vars": tuple(SURFACE), "static_vars": ("lsm",), "output_only_surf_vars": ()}
    model = small(aurora.AuroraV1p5Ensemble, **names, autocast=False)

    def member(seed):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return own_rollout(model, era5, 1)[0]["2t"]

    assert torch.equal(member(0), member(0))
    assert not torch.equal(member(0), member(1))
    with pytest.raises(ValueError, match="AuroraV1p5Ensemble is an ensemble already"):
        sciuq.wrap(model).forecast(era5, steps=1)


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


@pytest.mark.slow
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
