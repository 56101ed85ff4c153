"""earth2studio both ways, with the real package and random weights."""

import copy
import dataclasses
import inspect
import sys
from types import SimpleNamespace
from unittest import mock

import cloudpickle
import numpy as np
import pytest
import torch
import toys
import xarray as xr
from graphs import saved, scaling_graph
from toys import Mixer, check_family, from_greenwich, globe, randn, raw

import sciuq
from sciuq.adapters import adapter_from_json, adapter_to_json, resolve_model
from sciuq.adapters.earth2studio import Earth2Studio
from sciuq.exceptions import ModelWarning
from sciuq.inference import fingerprint
from sciuq.noise import Attention, Initial

pytest.importorskip("earth2studio", reason="needs the earth2studio extra")


def two_frames():
    return [inspect.getframeinfo(frame, 0) for frame in (sys._getframe(1), sys._getframe(2))]


# For each extra that it lacks, it reads the whole stack to find its caller. Here that takes minutes.
with mock.patch("inspect.stack", two_frames):
    from earth2studio import run
    from earth2studio.io import XarrayBackend
    from earth2studio.models.px import (
        ACE2ERA5,
        FCN,
        FCN3,
        Aurora,
        FuXi,
        GraphCastSmall,
        Pangu6,
        Persistence,
        graphcast_small,
        pangu,
    )
    from earth2studio.perturbation import Zero
    from earth2studio.utils.coords import coord_array

DATA = from_greenwich(globe(16, ["t2m"], ["u"]), north_first=True).assign_coords(level=[100, 500])
SPACE = {"lat": DATA.latitude.values, "lon": DATA.longitude.values}
NAMES = ["t2m", "u100", "u500"]


class SmallFCN(FCN):
    """earth2studio's FourCastNet wrapper, around a small network on a small grid."""

    def __init__(self):
        super().__init__(Mixer(3, 3), torch.ones(3, 1, 1), torch.full((3, 1, 1), 2.0))

    def input_coords(self):
        coords = {"lead_time": np.array([0], "m8[h]"), "variable": np.array(NAMES)} | SPACE
        return coord_array(("batch", *coords), coords, dynamic=("batch",))


class Counting(Persistence):
    """Adds a count that only its state holds, and the hour."""

    def initialize(self, x):
        return super().initialize(x)[0] + x.time.dt.hour.item(), 1

    def step(self, y, state):
        return super().step(y, None)[0] + state, state + 1


def source(time, variable):
    fields = [DATA.t2m, DATA.u.sel(level=100, drop=True), DATA.u.sel(level=500, drop=True)]
    stacked = xr.concat(fields, xr.DataArray(NAMES, dims="variable")).rename(
        latitude="lat", longitude="lon"
    )
    return stacked.sel(time=time, variable=variable).transpose("time", "variable", "lat", "lon")


def stored(io, name):
    return np.asarray(io.root[name])


def test_its_models_need_no_adapter_and_match_its_own_workflow(tmp_path):
    if toys.DEVICE not in (None, "cuda"):
        pytest.skip("earth2studio holds its arrays in NumPy or CuPy, so it needs a real GPU")
    model = SmallFCN().eval()
    data = DATA.assign(u100=DATA.t2m + 50)  # ERA5's wind at 100 m, which is not the model's u100
    bare = check_family(model, None, data, tmp_path, steps=2, noise=Attention())
    io = run.deterministic(DATA.time.values[[-3]], 2, model, source, XarrayBackend(), verbose=False)
    for ours, theirs in zip(["t2m", "u_100", "u500"], NAMES, strict=True):
        np.testing.assert_allclose(bare[ours], stored(io, theirs)[0, 1:], atol=1e-5)


def test_history_time_and_hidden_state_are_carried():
    uq = sciuq.wrap(Counting("t2m", SPACE, history=2).eval(), noise=Initial(1e-4))
    ens = raw(uq.forecast, DATA, steps=3, members=2, times=DATA.time[[1, 2]])
    added = (ens.t2m - DATA.t2m).mean(["number", "latitude", "longitude"])
    np.testing.assert_allclose(added, [[6, 7, 9], [12, 13, 15]], atol=1e-2)


@pytest.fixture(scope="module")
def calibrated():
    adapter = sciuq.Channels(
        ["t2m", "u"], history=2, step="6h", static=["latitude"], std={"latitude": 90}
    )
    return sciuq.wrap(Mixer(7, 3), adapter, noise=[Attention(), Initial(0.1)]).calibrate(
        DATA, steps=2
    )


@pytest.mark.slow
def test_its_ensemble_workflow_gives_the_members_of_forecast(calibrated):
    from earth2studio.models.px import PrognosticModel

    prognostic, times = calibrated.to_earth2studio(static=DATA), DATA.time.values[[3, 6]]
    assert isinstance(prognostic, PrognosticModel)
    assert prognostic.stochastic
    prognostic.set_rng(5)
    io = run.ensemble(
        times, 2, 3, prognostic, source, XarrayBackend(), Zero(), batch_size=2, verbose=False
    )
    expected = calibrated.forecast(DATA, steps=2, times=times, members=3, seed=5).transpose(
        "number", ...
    )
    np.testing.assert_allclose(stored(io, "t2m")[:, :, 1:], expected.t2m, atol=1e-4)
    np.testing.assert_allclose(stored(io, "u500")[:, :, 1:], expected.u.sel(level=500), atol=1e-4)


def test_a_step_can_be_repeated_and_follows_an_edited_output(calibrated):
    prognostic, times = calibrated.to_earth2studio(static=DATA), DATA.time.values
    x = (
        source(times[:2], NAMES)
        .rename(time="lead_time")
        .assign_coords(lead_time=times[:2] - times[1])
    )
    y, state = prognostic.initialize(x.expand_dims(time=times[[1]]))
    once, again, edited = (prognostic.step(start, state)[0] for start in (y, y, y + 1))
    xr.testing.assert_equal(once, again)
    assert abs(edited - once).mean() > 0.01


def test_what_cannot_be_exported_is_explained(calibrated):
    with pytest.raises(ValueError, match=r"static=data"):
        calibrated.to_earth2studio()
    with pytest.raises(ValueError, match="needs a calibration"):
        sciuq.wrap(SmallFCN().eval()).to_earth2studio()


def on_a_small_grid(kind, latitudes=3, longitudes=4):
    """One of its wrappers, with all of its variables."""

    class Small(kind):
        def input_coords(self):
            own = super().input_coords()
            coords = {name: own[name].values for name in ("lead_time", "variable")}
            coords["lat"] = np.linspace(90, -90, latitudes, endpoint=latitudes % 2)
            coords["lon"] = np.linspace(0, 360, longitudes, endpoint=False)
            return coord_array(own.dims, coords, dynamic=own.dims[: own.dims.index("lead_time")])

    return Small


def data_for(model, times=3):
    """Simulated: by sciuq's name for each of its variables, values between 1 and 2."""
    given, needs = model.input_coords(), Earth2Studio().needs(model, None)
    coords = {
        "time": DATA.time[:times],
        "latitude": given.lat.values,
        "longitude": given.lon.values,
    }
    rng, shape = np.random.default_rng(0), [len(x) for x in coords.values()]
    fields = {name: (tuple(coords), 1 + rng.random(shape, "f4")) for name in needs.inputs}
    return xr.Dataset(fields, coords)


def check_against_its_iterator(model, steps):
    """Without noise sciuq gives its own rollout. The fingerprint stays."""
    data, given = data_for(model), model.input_coords()
    uq = sciuq.wrap(model, noise=[])
    before = fingerprint(model)
    ours = raw(uq.forecast, data, steps=steps, members=1).squeeze(["time", "number"])
    assert fingerprint(model) == before
    x = data.isel(time=slice(-given.sizes["lead_time"], None)).to_dataarray().transpose("time", ...)
    coords = {name: given[name] for name in ("lead_time", "variable", "lat", "lon")}
    x = xr.DataArray(x.values, coords, tuple(coords)).expand_dims(time=data.time.values[-1:])
    for step, theirs in zip(range(steps), model.create_iterator(x.copy()), strict=False):
        got = ours[list(data)].isel(prediction_timedelta=step).to_dataarray()
        np.testing.assert_allclose(got, theirs.squeeze(), rtol=1e-5)


def small_pangu(folder, seeds=(0, 1)):
    shapes = {"input": (5, 13, 3, 4), "input_surface": (4, 3, 4)}
    graphs = [scaling_graph(shapes, ["output", "output_surface"], seed) for seed in seeds]
    paths = [
        saved(graph, folder / f"{hours}.onnx") for graph, hours in zip(graphs, (24, 6), strict=True)
    ]
    model = on_a_small_grid(Pangu6)(*paths)
    model.pressure_shape, model.surface_shape = shapes.values()
    return model


def small_fuxi(folder, seeds=(0, 1, 2)):
    shapes, unused = {"input": (1, 2, 70, 3, 4)}, {"temb": (1, 12)}
    graphs = [scaling_graph(shapes, seed=seed, unused=unused) for seed in seeds]
    paths = [saved(graph, folder / f"{i}.onnx", external=True) for i, graph in enumerate(graphs)]
    return on_a_small_grid(FuXi)(*paths)


needs_onnx = pytest.mark.skipif(pangu.ort is None, reason="needs onnx and onnxruntime")


@needs_onnx
@pytest.mark.slow
def test_pangu_takes_its_longer_step_as_it_does_itself(tmp_path):
    with pytest.warns(ModelWarning, match="training mode"):  # As its load_model leaves it.
        check_against_its_iterator(small_pangu(tmp_path), steps=4)


@needs_onnx
@pytest.mark.slow
def test_fuxi_goes_on_to_its_second_model_as_it_does_itself(tmp_path):
    check_against_its_iterator(small_fuxi(tmp_path).eval(), steps=22)


@needs_onnx
def test_pangu_is_copied_and_pickled(tmp_path):
    model = small_pangu(tmp_path)
    sciuq.wrap(model)
    for twin in (copy.deepcopy(model), cloudpickle.loads(cloudpickle.dumps(model))):
        assert twin.ort is model.ort
        assert twin.checkpoint.step == 0


@needs_onnx
def test_each_of_their_onnx_files_counts_in_the_fingerprint(tmp_path):
    def of(make, *seeds):
        return fingerprint(make(tmp_path / f"{len(list(tmp_path.iterdir()))}", seeds))

    assert of(small_pangu, 0, 1) == of(small_pangu, 0, 1) != of(small_pangu, 1, 0)
    assert of(small_pangu, 2, 1) != of(small_pangu, 0, 1) != of(small_pangu, 0, 2)
    assert of(small_fuxi, 0, 1, 2) == of(small_fuxi, 0, 1, 2) != of(small_fuxi, 0, 1, 3)


@needs_onnx
@pytest.mark.slow
def test_pangu_is_calibrated_and_runs_on_a_worker(tmp_path):
    from distributed import Client

    model = small_pangu(tmp_path).eval()
    data = data_for(model, times=16)
    sciuq.wrap(model, noise=Initial(10)).calibrate(data, members=2).save(tmp_path / "saved")
    uq = sciuq.load(tmp_path / "saved", small_pangu(tmp_path / "again").eval())
    with pytest.warns(UserWarning, match="calibrat"):
        ens = uq.forecast(data, steps=4, members=2, variables=["t2m"])
    here = ens.compute()
    assert here.t2m_spread.min() > 0
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        client.run(lambda name: exec(f"import conftest, {name}"), __name__)  # As they import it.
        xr.testing.assert_identical(ens.compute(), here)


def test_initial_noise_is_in_each_variables_own_deviations():
    model = Persistence(["q50", "q500", "msl"], SPACE).eval()
    still = 0 * data_for(model)

    def sizes(adapter):
        ens = raw(
            sciuq.wrap(model, adapter, noise=Initial(0.05)).forecast, still, steps=1, members=8
        )
        return [ens[name].std().item() for name in still]

    # ERA5's deviations, to which 1,152 draws come within a tenth
    np.testing.assert_allclose(sizes(None), 0.05 * np.array([4e-7, 1e-3, 1300]), rtol=0.1)
    saved_earlier = adapter_from_json({"kind": "Earth2Studio", "settings": {}, "callables": []})
    np.testing.assert_allclose(sizes(saved_earlier), 0.05, rtol=0.1)
    assert adapter_to_json(resolve_model(model, None)[1])["settings"] == {"scaled": True}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:no explicit representation of timezones")
def test_its_aurora_keeps_its_static_fields_and_its_fingerprint():
    aurora = pytest.importorskip("aurora", reason="needs the aurora extra")
    depths = {"encoder_depths": (2, 2, 2), "decoder_depths": (2, 2, 2)}
    heads = {"encoder_num_heads": (2, 4, 8), "decoder_num_heads": (8, 4, 2), "num_heads": 2}
    core = aurora.Aurora(embed_dim=64, use_lora=False, **depths, **heads)
    model = on_a_small_grid(Aurora, 16, 32)(core, *randn(3, 16, 32)).eval()
    static, before = model.z.clone(), fingerprint(model)
    raw(sciuq.wrap(model, noise=Attention()).forecast, data_for(model), steps=2, members=1)
    assert torch.equal(model.z, static)
    check_against_its_iterator(model, steps=1)
    assert not torch.equal(model.z, static)  # Run by itself, it rounds them.
    assert fingerprint(model) == before


def without_its_extra(kind, *arguments):
    model = kind.__new__(kind)
    kind.__init__.__wrapped__(model, *arguments)
    return model.eval()


def test_fcn3_and_ace2_are_refused_by_name():
    with pytest.raises(ValueError, match="FCN3 is an ensemble already"):
        sciuq.wrap(without_its_extra(FCN3, Mixer(1, 1))).forecast(DATA, steps=1)
    names = ["surface_temperature"]
    stepper = SimpleNamespace(
        prognostic_names=names, out_names=names, _input_only_names=["DSWRFtoa"]
    )
    with pytest.raises(ValueError, match="ACE2ERA5 takes forcing at each step"):
        sciuq.wrap(without_its_extra(ACE2ERA5, stepper)).forecast(DATA, steps=1)


@dataclasses.dataclass
class Task:
    forcing_variables: tuple = ()


@pytest.mark.slow
def test_graphcasts_wrapper_around_a_stand_in(monkeypatch):
    jax = pytest.importorskip("jax", reason="needs jax")

    def split(data, **_):
        return data.isel(time=[0, 1]), data.isel(time=[2]), None

    monkeypatch.setattr(graphcast_small, "jax", jax)
    monkeypatch.setattr(
        graphcast_small, "data_utils", SimpleNamespace(extract_inputs_targets_forcings=split)
    )

    class StandIn(on_a_small_grid(GraphCastSmall)):
        def _load_run_forward_from_checkpoint(self):
            step = jax.jit(lambda x: self.ckpt.params * x.mean(1, keepdims=True))

            def run_forward(rng, inputs, targets_template, forcings):
                made = targets_template.drop_vars(["land_sea_mask", "geopotential_at_surface"])
                return made.copy(data={name: np.array(step(inputs[name].values)) for name in made})

            return run_forward

    def built(gain):
        checkpoint = SimpleNamespace(params=np.full(4, gain), task_config=Task())
        return without_its_extra(StandIn, checkpoint, None, None, None, *np.ones((2, 3, 4)))

    check_against_its_iterator(built(0.8), steps=2)
    assert fingerprint(built(0.8)) == fingerprint(built(0.8)) != fingerprint(built(0.9))
