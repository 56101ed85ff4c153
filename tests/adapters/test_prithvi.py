"""Prithvi WxC, from the real package, small and with random weights. Its own loader reads the files."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from toys import check_family, raw

import sciuq
from sciuq.adapters import PrithviWxC
from sciuq.noise import Attention

package = pytest.importorskip("PrithviWxC", reason="needs PrithviWxC: see docs/models.md")

NAMES = {"surface": ["T2M", "GWETROOT"], "vertical": ["T", "U"], "levels": [34.0, 51.0, 72.0]}
STATIC = ["FRACI", "FRLAND", "FROCEAN", "PHIS"]
TIMES = pd.date_range("2020-12-29", periods=16, freq="6h")  # over a leap year's last day


def small(channels=8, residual="climate", positions="fourier", masking="global"):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return package.model.PrithviWxC(
            in_channels=channels,
            input_size_time=2,
            in_channels_static=8 if positions == "fourier" else 11,
            input_scalers_mu=torch.rand(channels),
            input_scalers_sigma=1 + torch.rand(channels),
            input_scalers_epsilon=0.0,
            static_input_scalers_mu=torch.rand(11),
            static_input_scalers_sigma=1 + torch.rand(11),
            static_input_scalers_epsilon=0.0,
            output_scalers=1 + torch.rand(channels),
            n_lats_px=8,
            n_lons_px=16,
            patch_size_px=(2, 2),
            mask_unit_size_px=(4, 4),
            mask_ratio_inputs=0.0,
            mask_ratio_targets=0.0,
            embed_dim=16,
            n_blocks_encoder=1,
            n_blocks_decoder=2,
            mlp_multiplier=2,
            n_heads=2,
            dropout=0.0,
            drop_path=0.0,
            parameter_dropout=0.0,
            residual=residual,
            masking_mode=masking,
            positional_encoding=positions,
            decoder_shifting=True,
        ).eval()


def simulated(rng, surface, vertical, levels, **outer):
    """Noise on MERRA-2's axes, with its levels from the ground up."""
    coords = outer | {"lev": levels[::-1], "lat": np.linspace(-90, 90, 9)}
    data = xr.Dataset(coords=coords | {"lon": np.linspace(-180, 180, 16, endpoint=False)})
    for name in (*surface, *vertical):
        dims = [dim for dim in data.dims if dim != "lev" or name in vertical]
        data[name] = dims, rng.normal(size=[data.sizes[dim] for dim in dims]).astype("f4")
    return data


def write(folder, names, times):
    """The files that upstream's download makes. Returns the data as MERRA-2 has it, masked at sea."""
    rng = np.random.default_rng(0)
    data = simulated(rng, **names, time=times).merge(simulated(rng, STATIC, [], names["levels"]))
    data["GWETROOT"] = data.GWETROOT.where(data.FRLAND > -1.6)
    for day, part in data.fillna(1.0).groupby("time.date"):
        minutes = (part.time.dt.hour * 60).values
        begin = {"begin_time": np.int32([0]), "begin_date": np.int32([f"{day:%Y%m%d}"])}
        part = part.assign_coords(time=("time", minutes, begin))
        part[names["surface"] + STATIC].to_netcdf(folder / f"MERRA2_sfc_{day:%Y%m%d}.nc")
        part[names["vertical"]].to_netcdf(folder / f"MERRA_pres_{day:%Y%m%d}.nc")
    (folder / "climatology").mkdir()
    for time in times[times.day_of_year <= 365]:
        climate = simulated(rng, **names)
        for kind in ("surface", "vertical"):
            name = f"climate_{kind}_doy{time.day_of_year:03}_hour{time.hour:02}.nc"
            climate[names[kind]].to_netcdf(folder / "climatology" / name)
    return data.rename(lev="level", lat="latitude", lon="longitude")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("merra2")


@pytest.fixture(scope="module")
def merra2(folder):
    return write(folder, NAMES, TIMES)


def assert_matches_own_rollout(forecast, model, folder, start, names=NAMES):
    from PrithviWxC.dataloaders.merra2_rollout import Merra2RolloutDataset, preproc
    from PrithviWxC.rollout import rollout_iter

    steps = forecast.sizes["prediction_timedelta"]
    loader = Merra2RolloutDataset(
        (TIMES[0], TIMES[-1]),
        -6,
        6 * steps,
        *[folder] * 2,
        *[folder / "climatology"] * 2,
        names["surface"],
        STATIC,
        names["vertical"],
        names["levels"],
        positional_encoding=model.positional_encoding,
    )
    padding = {"level": [0, 0], "lat": [0, -1], "lon": [0, 0]}
    for lead in range(steps):
        with torch.no_grad(), torch.random.fork_rng():
            expected = rollout_iter(lead + 1, model, preproc([loader.get_data(start)], padding))[0]
        fields = forecast.isel(prediction_timedelta=lead)
        channels = [fields[name].values for name in names["surface"] + names["vertical"]]
        ours = np.concatenate([x.reshape(-1, 8, 16) for x in channels])
        assert np.isnan(ours).any((1, 2)).sum() == 1  # Only the soil's wetness is masked.
        np.testing.assert_allclose(ours, np.where(np.isnan(ours), np.nan, expected), atol=1e-4)


def test_prithvi_matches_its_own_rollout(merra2, folder, tmp_path):
    model, adapter = small(), PrithviWxC(folder / "climatology", **NAMES)
    shuffled = merra2.roll(longitude=8, roll_coords=True).sortby("latitude", ascending=False)
    shuffled = shuffled.assign_coords(longitude=shuffled.longitude % 360).isel(time=slice(13))
    bare = check_family(model, adapter, shuffled, tmp_path, steps=2, noise=Attention(2))
    assert_matches_own_rollout(bare, model, folder, TIMES[10])

    assert "PrithviWxC(step=" in repr(sciuq.load(tmp_path / "saved", model))
    moved = PrithviWxC(shutil.copytree(folder / "climatology", tmp_path / "moved"), **NAMES)
    uq = sciuq.load(tmp_path / "saved", model, adapter=moved)
    assert raw(uq.forecast, merra2, steps=1, times=TIMES[[5]], members=0).calibrated


@pytest.mark.parametrize(("residual", "positions"), [("temporal", "absolute"), ("none", "fourier")])
def test_other_kinds_need_no_climatology(merra2, folder, residual, positions):
    model = small(residual=residual, positions=positions)
    uq = sciuq.wrap(model, PrithviWxC(**NAMES), noise=[])
    bare = raw(uq.forecast, merra2, steps=2, times=TIMES[[2, 5]], members=1).squeeze("number")
    for case, start in enumerate(TIMES[[2, 5]]):
        assert_matches_own_rollout(bare.isel(time=case), model, folder, start)


def test_the_defaults_are_the_published_models(tmp_path):
    from importlib.resources import files

    import yaml

    config = yaml.safe_load((files("PrithviWxC") / "config_files/config.yaml").read_text())
    names = {kind: config[f"{kind}_vars"] for kind in ("surface", "vertical")}
    names["levels"] = config["levels"]
    data = write(tmp_path, names, TIMES[:3])
    for model, adapter in (
        (small(160), PrithviWxC(tmp_path / "climatology")),
        (small(160, "temporal"), None),
    ):
        uq = sciuq.wrap(model, adapter, noise=[])
        bare = raw(uq.forecast, data, steps=1, times=TIMES[[1]], members=1)
        assert_matches_own_rollout(bare.isel(time=0, number=0), model, tmp_path, TIMES[1], names)


def test_members_owe_nothing_to_the_global_generator(merra2):
    model = small(residual="none", masking="both")  # the published models' mode
    x, hours = torch.ones(1, 2, 8, 8, 16).cumsum(-1), torch.ones(1)
    batch = {"x": x, "y": x[:, 0], "static": x[:, :, :5].flatten(1, 2)}
    batch |= {"input_time": hours, "lead_time": hours}
    with torch.random.fork_rng():
        assert not torch.allclose(model(batch), model(batch), atol=1e-2)

    uq = sciuq.wrap(model, PrithviWxC(**NAMES), noise=Attention(2))
    before = torch.get_rng_state()
    first = raw(uq.forecast, merra2, steps=1, members=2)
    assert torch.equal(before, torch.get_rng_state())
    with torch.random.fork_rng():
        torch.manual_seed(1)
        xr.testing.assert_equal(raw(uq.forecast, merra2, steps=1, members=2), first)


def test_what_is_missing_is_named(merra2, folder):
    adapter = PrithviWxC(folder / "climatology", **NAMES)
    for model, given, data, message in (
        (small(), None, merra2, r"adapters\.PrithviWxC"),
        (small(160), None, merra2, "climatology, and none was given"),
        (small(9), adapter, merra2, "reads 9 channels"),
        (small(), adapter, merra2.isel(longitude=slice(8)), "by 16 longitudes"),
    ):
        with pytest.raises(ValueError, match=message):
            sciuq.wrap(model, given).forecast(data, steps=1)
    with pytest.raises(FileNotFoundError, match="climate_surface_doy002_hour00"):
        raw(sciuq.wrap(small(), adapter).forecast, merra2, steps=1, members=2)
    shifted = merra2.assign_coords(longitude=merra2.longitude + 1)
    with pytest.raises(ValueError, match="another longitude"):
        raw(sciuq.wrap(small(), adapter).forecast, shifted, steps=1, times=TIMES[[2]], members=2)
