"""Models that are no modules: NumPy and JAX functions, and ONNX Runtime sessions."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from graphs import saved, scaling_graph, session_of
from toys import Function, randn, raw

import sciuq
from sciuq.noise import Attention, Initial, Levy, Quadrature, Residual, Weights

ADAPTER = sciuq.Channels(["a", "b"], step="1D")
WHITE = Initial(0.1)


def damped(x):
    assert type(x) is np.ndarray
    return 0.8 * x


def forecast(model, data, adapter=ADAPTER, noise=WHITE):
    uq = sciuq.wrap(model, adapter, noise=noise)
    return raw(uq.forecast, data, steps=2, times=data.time[2:5], members=2)


@pytest.fixture(scope="module")
def expected(data):
    """Of the same model as a module."""
    return forecast(Function(lambda x: 0.8 * x), data)


def test_a_function_is_calibrated_saved_and_updated(data, tmp_path):
    seen = []

    def logging(x):
        seen.append(x.shape)
        return damped(x)

    uq = sciuq.wrap(logging, ADAPTER).calibrate(data.isel(time=slice(60)), members=2)
    uq.save(tmp_path)
    loaded, later = sciuq.load(tmp_path, logging), data.isel(time=slice(60, None))
    options = {"steps": 1, "times": later.time[:-1], "coverage": 0.8}
    ens = loaded.forecast(later, members=4, **options).compute()
    xr.testing.assert_identical(ens, uq.forecast(later, members=4, **options).compute())
    single = loaded.update(later).forecast(later, members=0, **options)
    for spread in (
        ens.a_spread,
        single.a_spread,
    ):  # The simulated innovations have a deviation of 1.
        assert 0.7 < spread.mean() < 1.3
    with pytest.raises(ValueError, match="fingerprint"):
        sciuq.load(tmp_path, damped)


def test_it_is_called_as_it_is():
    x, result = np.ones(3), object()
    assert sciuq.wrap(lambda given, *, key: given is x and key)(x, key=result) is result
    assert torch.equal(sciuq.wrap(damped)(torch.ones(3)), torch.full((3,), 0.8))


def in_place(x):
    x *= 0.8
    return x


def reusing(x, buffers={}):  # noqa: B006
    return np.multiply(x, 0.8, out=buffers.setdefault(x.shape, np.empty_like(x)))


@pytest.mark.parametrize(
    "function",
    [
        damped,
        in_place,
        reusing,
        lambda x: 0.8 * x.astype(np.float64),
        lambda x: np.broadcast_to(0.8 * x, x.shape),
        lambda x: (0.8 * x[..., ::-1])[..., ::-1],
        lambda x: (0.8 * x).astype(">f4"),
    ],
    ids=["plain", "in place", "reusing", "float64", "read-only", "reversed", "big-endian"],
)
def test_it_gives_the_members_of_the_same_module(function, data, expected):
    before = data.copy(deep=True)
    xr.testing.assert_allclose(forecast(function, data), expected, atol=1e-6)
    xr.testing.assert_identical(data, before)


def test_tensors_are_sampled_and_left_alone():
    x = randn(3, 2, 4)
    members = raw(sciuq.wrap(in_place).sample, x, members=2)
    assert torch.equal(x, randn(3, 2, 4))
    same = sciuq.wrap(Function(lambda x: 0.8 * x), noise=Initial())
    torch.testing.assert_close(members, raw(same.sample, x, members=2))


class Named:
    names = ("a", "b")

    def __call__(self, state):
        return {name: damped(x) for name, x in state.items()}

    def step(self, x):
        return damped(x), None


class ByName:
    def needs(self, model, data):
        return sciuq.adapters.Needs(model.names, model.names, step="1D")

    def predict(self, model, inputs):
        return model({name: x[:, -1] for name, x in inputs.fields.items()})


def test_an_adapter_reaches_its_attributes_and_methods(data, expected):
    picking = sciuq.Channels(["a", "b"], step="1D", call=lambda model, x: model.step(x)[0])
    for adapter in (ByName(), picking):
        xr.testing.assert_allclose(forecast(Named(), data, adapter), expected)


@pytest.mark.parametrize("source", [Attention(), Levy(), Quadrature(), Weights()], ids=repr)
def test_noise_that_needs_insides_is_refused(source, data):
    uq = sciuq.wrap(damped, ADAPTER, noise=[source, Residual()])
    message = rf"{type(source).__name__}.*damped is no torch.nn.Module.*Use noise.Initial or"
    with pytest.raises(ValueError, match=message):
        uq.calibrate(data.isel(time=slice(16)))
    with pytest.raises(ValueError, match=message):
        forecast(damped, data, noise=source)


def test_what_is_no_function_of_arrays_is_explained(model):
    for wrong, message in [
        ("pangu.onnx", "InferenceSession, not a str"),
        (Named, "not the class Named"),
        (model.forward, "Wrap the module itself"),
    ]:
        with pytest.raises(TypeError, match=message):
            sciuq.wrap(wrong)
    with pytest.raises(TypeError, match="is given NumPy arrays"):
        raw(sciuq.wrap(lambda x: model(x)).sample, randn(2, 4, 3))
    with pytest.raises(ValueError, match="autocast acts on PyTorch"):
        raw(sciuq.wrap(damped, autocast=True).sample, randn(2, 3))


def test_jax(data, expected):
    jax = pytest.importorskip("jax", reason="needs jax")
    gain = jax.numpy.float32(0.8)
    xr.testing.assert_allclose(forecast(jax.jit(lambda x: gain * x), data), expected)
    halved = sciuq.wrap(lambda x: jax.numpy.asarray(x, "bfloat16") / 2)(torch.ones(2))
    assert torch.equal(halved, torch.full((2,), 0.5))


def weights_of(graph):
    from onnx.numpy_helper import to_array

    return [to_array(weights) for weights in graph.graph.initializer]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        (("case", 2, "y", 4), np.float32),
        ((1, 2, 3, 4), np.float64),
        ((2, 3, 4), np.float32),
        ((1, 1, 2, 3, 4), np.float32),
    ],
    ids=["any batch", "a batch of one", "no batch", "an axis of time"],
)
def test_a_session(shape, dtype, data):
    graph = scaling_graph({"x": shape}, dtype=dtype)
    (weights,) = weights_of(graph)
    same = forecast(lambda x: x * weights, data)
    xr.testing.assert_allclose(forecast(session_of(graph), data), same, atol=1e-6)


def test_a_session_with_pangus_two_inputs_and_no_batch(data):
    graph = scaling_graph({"upper": (1, 2, 3, 4), "surface": (1, 3, 4)}, ["aloft", "below"])
    session, (upper, surface) = session_of(graph), weights_of(graph)
    levelled = data.assign(a=data.a * xr.DataArray([1, 2], {"level": [850, 500]}))
    same = forecast(lambda x: x * np.stack([upper, upper, surface])[:, None], levelled)
    xr.testing.assert_allclose(forecast(session, levelled), same)

    def by_name(model, x):
        aloft, below = model(surface=x[:, 2:], upper=x[:, None, :2])
        return torch.cat([aloft[:, 0], below], 1)

    adapter = sciuq.Channels(["a", "b"], step="1D", call=by_name)
    xr.testing.assert_allclose(forecast(session, levelled, adapter), same)
    one = {"upper": np.ones((1, 2, 3, 4), "f4"), "surface": np.ones((1, 3, 4), "f4")}
    np.testing.assert_equal(sciuq.wrap(session)(*one.values()), session.run(None, one))
    with pytest.raises(ValueError, match=r"takes 'upper' of shape \(1, 2, 3, 4\) and 'surface'"):
        forecast(session, data)


@pytest.mark.slow
def test_worker_processes(data, tmp_path):
    from distributed import Client

    jax = pytest.importorskip("jax", reason="needs jax")
    graph = scaling_graph({"x": (1, 2, 3, 4)})
    from_bytes = session_of(graph)
    from_files = session_of(saved(graph, tmp_path / "model.onnx", external=True))
    gain = jax.numpy.full(4, 0.8)
    models = [
        from_bytes,
        from_files,
        lambda x: np.concatenate([from_files.run(None, {"x": row[None]})[0] for row in x]),
        jax.jit(lambda x: gain * x),
    ]
    here = [forecast(model, data) for model in models]
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None):
        for model, same in zip(models, here, strict=True):
            xr.testing.assert_identical(forecast(model, data), same)


@pytest.mark.slow
def test_the_page_on_functions_runs():
    page = (Path(__file__).parents[2] / "docs/functions.md").read_text("utf-8")
    exec(page.split("```python")[1].split("```")[0], names := {})
    assert names["ens"].psi_spread.mean() > 0
