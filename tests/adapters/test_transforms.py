import numpy as np
import pytest
import torch
import xarray as xr
from toys import Function, Mixer, raw, weather

import sciuq
from sciuq import Channels
from sciuq.adapters import (
    NeuralOperator,
    Stepper,
    adapter_identity,
    adapter_to_json,
    matching_adapter,
    model_input,
    model_target,
    transformed,
)
from sciuq.adapters.transforms import parse_transforms
from sciuq.data import Layout
from sciuq.exceptions import DataWarning
from sciuq.inference import DatasetProbe
from sciuq.noise import Initial, Residual

FORMULAS = [
    ("log", np.log),
    ("log10", np.log10),
    ("log1p", np.log1p),
    ("sqrt", np.sqrt),
    ("cbrt", np.cbrt),
    ("asinh", np.arcsinh),
    ("logit", lambda x: np.log(x / (1 - x))),
    (("log", 0.1), lambda x: np.log(x + 0.1)),
    (("log10", 0.1), lambda x: np.log10(x + 0.1)),
    (["log1p", 0.1], lambda x: np.log(1 + x / 0.1)),
    (("sqrt", 0.1), lambda x: np.sqrt(x + 0.1)),
    (("cbrt", 0.1), lambda x: np.cbrt(x + 0.1)),
    (("asinh", 0.1), lambda x: np.arcsinh(x / 0.1)),
    (("logit", 1e-3), lambda x: np.log(x / (1 - x))),
    ((torch.tan, torch.atan), np.tan),
]
NAMED = [setting for setting, _ in FORMULAS[:-1]]


def rainy(days):
    """Simulated: ``a`` is rain, and dry half the time. ``b`` is a share, between 0 and 1."""
    data = weather(days)
    return data.assign(a=data.a.clip(min=0) ** 2, b=1 / (1 + np.exp(-data.b / 2)))


def recorded(adapter, data, function=lambda x: x[:, :1], noise=(), **options):
    """The forecast, and the model's input at each step."""
    seen = []
    model = Function(lambda x: seen.append(x.clone()) or function(x))
    options = {"steps": 1, "members": 1} | options
    ens = raw(sciuq.wrap(model, adapter, noise=list(noise)).forecast, data, **options)
    return ens, seen[-options["steps"] :]


def stepper_of(adapter, data):
    needs = adapter.needs(None, data)
    return Stepper(adapter, needs, Layout.of(data, needs), 1)


def inputs_of(stepper, fields):
    nothing = torch.empty(len(fields), 0, 3, 4)
    return stepper.inputs(fields, nothing, nothing, None, 0, {})


@pytest.mark.parametrize(("setting", "formula"), FORMULAS)
def test_each_transform_is_its_formula_and_has_its_inverse(setting, formula):
    transform = parse_transforms({"x": setting})["x"]
    x = torch.linspace(0.01, 0.99, 9, dtype=torch.float64)
    np.testing.assert_allclose(transform.forward(x), formula(x.numpy()), atol=1e-12)
    np.testing.assert_allclose(transform.inverse(transform.forward(x)), x)


@pytest.mark.parametrize("setting", NAMED)
def test_any_output_has_an_inverse_that_never_falls_and_can_be_fed_back(setting):
    transform = parse_transforms({"x": setting})["x"]
    outputs = torch.linspace(-80, 30, 221, requires_grad=True)
    physical = transform.inverse(outputs)
    assert (physical.diff() >= 0).all()
    read = transform.forward(transform.fed_back(physical, physical))
    assert read.isfinite().all()
    read.sum().backward()
    assert outputs.grad.isfinite().all()


def test_history_static_fields_and_forcing_are_transformed_and_then_scaled():
    data = rainy(4)
    data = data.assign(height=100 * data.b[0].drop_vars("time"))
    adapter = Channels(
        ["a"],
        history=2,
        step="1D",
        static=["height"],
        forcing=["b"],
        transforms={"a": "log1p", "height": "sqrt", "b": "log"},
        mean={"a": 1.0},
        std={"a": 2.0},
    )
    ens, (x,) = recorded(adapter, data, times=data.time[[2]])
    scaled = (np.log1p(data.a[1:3]) - 1) / 2
    np.testing.assert_allclose(x[0], [*scaled, np.sqrt(data.height), np.log(data.b[3])], atol=1e-6)
    np.testing.assert_allclose(ens.a.squeeze(), data.a[1], atol=1e-5)


def test_a_negative_root_is_no_rain():
    adapter = Channels(["a"], step="1D", transforms={"a": "sqrt"})
    ens, _ = recorded(adapter, rainy(2), lambda x: -1 - x, steps=2)
    assert (ens.a == 0).all()


def test_a_rollout_of_scaled_increments_is_the_models_own_loop():
    data = rainy(2)
    adapter = Channels(
        ["a"], step="1D", transforms={"a": "log1p"}, std={"a": 2.0}, increment_std={"a": 0.3}
    )
    ens, _ = recorded(adapter, data, lambda x: x - 1, steps=3)
    state = np.log1p(data.a[-1].values)
    for lead in range(3):
        state = state + 0.3 * (state / 2 - 1)
        np.testing.assert_allclose(ens.a.squeeze()[lead], np.expm1(state), atol=1e-5)
    assert state.min() < 0  # The model's own negative values are fed back as they are.


@pytest.mark.parametrize("increments", [False, True])
def test_only_what_increment_std_names_is_a_change_unless_all_are(increments):
    data = weather(2)
    scale = data.latitude[::-1] / 10
    adapter = Channels(
        ["a", "b"], step="1D", std={"b": 5.0}, increments=increments, increment_std={"a": scale}
    )
    ens, _ = recorded(adapter, data, torch.ones_like)
    np.testing.assert_allclose(ens.a.squeeze(), data.a[-1] + scale, atol=1e-6)
    np.testing.assert_allclose(ens.b.squeeze(), increments * data.b[-1] + 5, atol=1e-6)


def test_levels_have_a_transform_and_each_its_own_increment():
    data = rainy(2)
    data = data.assign(q=data.b * xr.DataArray([1.0, 2.0], coords={"level": [500, 850]}))
    adapter = NeuralOperator(
        ["a", "q"], step="1D", transforms={"q": "log"}, increment_std={"q": np.log([2, 3])}
    )
    ens, _ = recorded(adapter, data, torch.ones_like, noise=[Initial(0.0)], steps=2)
    growth = (ens.q.squeeze()[-1] / data.q[-1]).mean(["latitude", "longitude"])
    np.testing.assert_allclose(growth, [4, 9], rtol=1e-5)


def test_a_file_of_increments_may_list_other_variables():
    listed = xr.Dataset({"a": 2.0, "b": 3.0, "other": 0.0})
    adapter = Channels(["a"], step="1D", static=["b"], increment_std=listed)
    assert adapter.needs(None, None).increment_std == {"a": 2.0}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"transforms": "log"}, TypeError, "maps each name"),
        ({"transforms": {"c": "log"}}, ValueError, r"transforms names \['c'\]"),
        ({"transforms": {"a": "ln"}}, ValueError, "cannot be 'ln'.*'log1p'"),
        ({"transforms": {"a": torch.log}}, ValueError, r"\(forward, inverse\)"),
        ({"transforms": {"a": ("log", 0)}}, ValueError, "give 'log' alone"),
        ({"transforms": {"a": ("logit", 0.5)}}, ValueError, "between 0 and 0.5"),
        ({"increment_std": 2.0}, TypeError, "maps each name"),
        ({"increment_std": {"b": 1.0}}, ValueError, r"names \['b'\].*input and an output.*\['a'\]"),
        ({"increment_std": {"a": 1.0, "c": 1.0}}, ValueError, r"names \['c'\]"),
        ({"increment_std": {"a": 0.0}}, ValueError, "not positive"),
    ],
)
def test_settings_that_make_no_sense_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        Channels(["a"], ["a", "b"], step="1D", **options)


@pytest.mark.parametrize(
    ("setting", "shift", "message"),
    [
        ("log", 0, r"'a' has the value 0, .*\('log', 1e-3\)"),
        ("sqrt", -2, "'a' has the value -2, .*units"),
        (("logit", 0.01), 2, "'a' has the value 2, "),
        ((torch.sqrt, torch.square), -2, "at which its transform"),
    ],
)
def test_data_outside_the_domain_is_an_error(setting, shift, message):
    data = rainy(2) + shift
    with pytest.raises(ValueError, match=message):
        recorded(Channels(["a"], step="1D", transforms={"a": setting}), data)
    with pytest.raises(ValueError, match=message):
        transformed(data, {"a": setting})


def test_computed_forcing_is_checked_too():
    adapter = Channels(["a"], step="1D", forcing={"sun": lambda _: 0}, transforms={"sun": "log"})
    with pytest.raises(ValueError, match="'sun' has the value 0"):
        recorded(adapter, rainy(2))


@pytest.mark.parametrize("setting", ["sqrt", ("log1p", 1e-3), (torch.sqrt, torch.square)])
@pytest.mark.parametrize("wetness", [0, 1])
def test_rain_that_packing_made_negative_is_dry_and_a_mask_stays(setting, wetness):
    exact = (wetness * rainy(2)).where(lambda data: data.longitude < 10)
    packed = exact.where(exact != 0, -1e-5)
    adapter = Channels(["a"], step="1D", transforms={"a": setting})
    ens, (x,) = recorded(adapter, packed)
    np.testing.assert_array_equal(x[0, 0, :, :3] == 0, exact.a[-1, :, :3] == 0)
    np.testing.assert_allclose(ens.a.squeeze(), exact.a[-1], rtol=1e-5)


def test_initial_noise_is_in_the_models_units():
    data = rainy(2)
    scaling = {"step": "1D", "mean": {"a": -3.0}, "std": {"a": 2.0}}
    options = {"noise": [Initial(0.5)], "members": 4}
    _, (x,) = recorded(Channels(["a"], transforms={"a": ("log", 0.1)}, **scaling), data, **options)
    _, (by_hand,) = recorded(Channels(["a"], **scaling), np.log(data + 0.1), **options)
    np.testing.assert_allclose(x, by_hand, atol=1e-4)


def test_the_library_of_initial_states_is_in_the_models_units():
    data = rainy(24)

    def library(data, **options):
        adapter = Channels(["a"], step="1D", **options)
        uq = sciuq.wrap(Function(lambda x: x / 2), adapter, noise=Initial(0.5, "field"))
        return uq.calibrate(data, steps=1, members=2)._wrapped.calibration.noise[0].library.fields

    np.testing.assert_allclose(
        library(data, transforms={"a": "sqrt"}), library(np.sqrt(data)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("sqrt", 0), (("log", 0.1), 0), ("log", 2), ((torch.sqrt, torch.square), 0)],
)
def test_output_noise_feeds_back_nothing_outside_the_domain(setting, expected):
    stepper = stepper_of(Channels(["a", "b"], step="1D", transforms={"a": setting}), rainy(2))
    predicted = torch.full((1, 2, 1, 3, 4), 2.0)
    noisy = torch.full_like(predicted, -0.05)
    fields, output = stepper.advanced(predicted.transpose(1, 2), noisy, predicted)
    assert (fields[:, :, 0] == expected).all()
    assert (fields[:, :, 1] == -0.05).all()
    assert torch.equal(output, noisy)


def test_the_mean_is_compared_with_the_transformed_data():
    data = 1000 * rainy(2)
    scaling = {"step": "1D", "transforms": {"b": "log"}, "std": {"b": 0.5}}
    recorded(Channels(["b"], mean={"b": np.log(500)}, **scaling), data)
    with pytest.warns(DataWarning, match="'b'.*far from the adapter's mean"):
        recorded(Channels(["b"], mean={"b": 500.0}, **scaling), data)


def test_the_probe_lies_in_the_domain():
    adapter = Channels(["b"], step="1D", transforms={"b": "log"}, mean={"b": -9.0})
    response = DatasetProbe(stepper_of(adapter, rainy(2)), None)(Function(lambda x: x))
    assert ((np.log(response.values) >= -9) & (np.log(response.values) <= -8)).all()


def test_a_training_aims_at_the_output_that_predicts_the_truth():
    data = rainy(3)
    adapter = Channels(["a"], step="1D", transforms={"a": "sqrt"}, increment_std={"a": 0.5})
    rain = torch.from_numpy(data.a.values)
    packed = torch.where(rain == 0, -1e-6, rain)
    inputs = inputs_of(stepper_of(adapter, data), packed[:2, None, None])
    torch.testing.assert_close(model_input(adapter, inputs)[:, 0], rain[:2].sqrt())
    target = model_target(adapter, {"a": packed[1:]}, inputs)
    torch.testing.assert_close(target[:, 0], rain.sqrt().diff(dim=0) / 0.5)


def test_transformed_data_stays_lazy_and_keeps_its_mask():
    exact = rainy(4).where(lambda data: data.longitude < 10)
    packed = exact.where(exact != 0, -1e-6).chunk(time=2)
    result = transformed(packed, {"a": "sqrt", "absent": "log"})
    assert result.a.chunks
    xr.testing.assert_allclose(result, exact.assign(a=np.sqrt(exact.a)))


def test_a_calibration_with_noise_on_both_sides_is_saved_and_loaded(tmp_path):
    data, model = rainy(30), Mixer(2, 2)
    adapter = Channels(
        ["a", "b"],
        step="1D",
        transforms={"a": ("sqrt", 1e-3), "b": "logit"},
        increment_std={"b": data.latitude / 100},
    )
    uq = sciuq.wrap(model, adapter, noise=[Initial(1.0), Residual(2.0)])
    uq = uq.calibrate(data, steps=2, members=2)
    uq.save(tmp_path)
    ens = uq.forecast(data, steps=2, members=4)
    loaded = sciuq.load(tmp_path, model).forecast(data, steps=2, members=4)
    assert loaded.a.data.name == ens.a.data.name
    assert np.isfinite(ens.a).all()
    xr.testing.assert_equal(loaded, ens)


def test_a_rollouts_gradient_passes_through_a_root_of_zero():
    data = rainy(2)
    adapter = Channels(["a"], step="1D", transforms={"a": "sqrt"}, increments=True)
    stepper = stepper_of(adapter, data)
    change = torch.zeros(1, requires_grad=True)
    model = Function(lambda x: change.expand_as(x))
    fields = torch.from_numpy(data.a.values)[:, None, None]
    for _ in range(2):
        output = stepper.predict(model, inputs_of(stepper, fields))
        fields, output = stepper.advanced(fields, output)
    output.sum().backward()
    # The output is (√a + 2 · change)².
    assert change.grad.item() == pytest.approx(4 * np.sqrt(data.a).sum().item(), rel=1e-5)


def test_functions_are_asked_for_again_and_name_the_adapter():
    def adapter(*functions):
        return Channels(["a"], transforms={"a": functions})

    saved = adapter_to_json(adapter(torch.log1p, torch.expm1))
    assert saved["callables"] == ["transforms['a']"]
    assert matching_adapter(saved, adapter(torch.log1p, torch.expm1))
    identity = adapter_identity(adapter(torch.log1p, torch.expm1))
    assert identity != adapter_identity(adapter(torch.log, torch.exp))


@pytest.mark.parametrize("option", [{"transforms": {"a": "log"}}, {"increment_std": {"a": 2.0}}])
def test_the_settings_are_saved_only_if_set_and_must_match(option):
    plain, other = Channels(["a"]), Channels(["a"], **option)
    (name,) = option
    assert name not in adapter_to_json(plain)["settings"]
    for saved, given in ((plain, other), (other, plain)):
        with pytest.raises(ValueError, match=f"differs from the saved one in {name}"):
            matching_adapter(adapter_to_json(saved), given)
