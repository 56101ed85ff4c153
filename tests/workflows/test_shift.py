"""Novelty, and the widening that follows it."""

import re
import warnings

import numpy as np
import pytest
import torch
import xarray as xr
from pdes import NOISE, STEADY, Blind, Doubler, covered, lines, poisson, width
from torch import nn
from toys import Function, raw, seeded

import sciuq
from sciuq.exceptions import ExtrapolationWarning, FallbackWarning
from sciuq.shift import stencil, widening
from sciuq.verification import scores_as_text

# Over 300 cases of 32 points, a coverage has a standard error of 0.003 if the points are
# independent, and 0.017 if they are one. These are nearly independent, as were the calibration's.
TOLERANCE = 0.02


@pytest.fixture(scope="module")
def uq():
    return sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(lines(300), members=4)


def predicted(uq, data, **options):
    return uq.predict(data, **{"members": 8, "coverage": 0.9} | options).compute()


def test_usual_cases_are_covered_and_seldom_flagged(uq):
    ens = predicted(uq, test := lines(300, seed=1))
    assert covered(ens, test) == pytest.approx(0.9, abs=TOLERANCE)
    assert ens.out_of_distribution.mean() < 0.08
    assert ens.novelty.median() == pytest.approx(1, abs=0.15)
    assert ens.novelty.dims == ens.out_of_distribution.dims == ("sample",)
    assert sciuq.verify(ens, test).u_spread_skill == pytest.approx(1, abs=0.1)


def test_the_pattern_and_amplitude_of_the_error_are_learnt(uq):
    ens = predicted(uq, test := lines(100, seed=1))
    assert xr.corr(ens.u_upper - ens.u_lower, 0.1 + abs(test.a)) > 0.85


@pytest.mark.parametrize("amplitude", [0.02, 4, 10])
def test_shifted_cases_are_flagged_and_covered(uq, amplitude):
    ens = predicted(uq, test := lines(100, seed=2, amplitude=amplitude))
    assert ens.out_of_distribution.mean() > 0.85
    assert covered(ens, test) > 0.8
    if amplitude > 1:
        assert width(ens) > amplitude / 2 * width(predicted(uq, lines(100, seed=2)))
        # The members widen as the bounds do: a Gaussian's hold 3.29 of its deviations.
        assert ens.u_spread.mean() == pytest.approx(width(ens) / 3.29, rel=0.25)


def test_a_flag_has_a_reason_and_only_a_clear_shift_warns(uq, tmp_path):
    with pytest.warns(ExtrapolationWarning, match=r"a varies much.*uq\.suggest"):
        sciuq.write(uq.predict(test := lines(20, seed=2, amplitude=10)), tmp_path / "z")
    ens = sciuq.open_forecast(tmp_path / "z").compute()
    meanings = np.array(ens.out_of_distribution_reason.flag_meanings.split())
    assert np.mean(meanings[ens.out_of_distribution_reason] == "a_varies_much") > 0.5
    assert "of them, a varies much." in scores_as_text(ens, sciuq.verify(ens, test))
    with warnings.catch_warnings(action="error", category=ExtrapolationWarning):
        usual = predicted(uq, lines(300, seed=1), members=0)
    assert usual.out_of_distribution.any()
    assert (usual.out_of_distribution == (usual.out_of_distribution_reason > 0)).all()


def test_after_a_shift_the_members_have_area_means_of_their_own(uq):
    ens = predicted(uq, lines(30, seed=2, amplitude=10), members=40)
    share = ens.u.mean("x").var("number").sum() / (ens.u_spread.mean("x") ** 2).sum()
    # 1,200 variates give a variance to 4%. The score's heavy tails take a little of it.
    assert share == pytest.approx(widening.CONSTANTS.area_share, rel=0.2)


@pytest.mark.parametrize("amplitude", [0, 1e-20, 1e12])
def test_absurd_inputs_give_finite_bounds_no_wider_than_the_answer(uq, amplitude):
    ens = raw(uq.predict, lines(3, amplitude=amplitude), members=3, coverage=0.9)
    assert all(np.isfinite(array).all() for array in ens.values())
    assert ens.out_of_distribution.all()
    assert 0 < width(ens) < 30 * max(1, amplitude)


def test_novelty_and_widening_ignore_the_batch_and_the_members(uq):
    test = lines(9, seed=3, amplitude=3)
    whole, alone = predicted(uq, test, members=5), predicted(uq, test.isel(sample=[4]), members=2)
    names = ["u", "u_lower", "u_upper", "novelty"]
    xr.testing.assert_allclose(
        whole[names].isel(sample=[4], number=[0, 1]), alone[names], atol=1e-4
    )


def test_the_store_and_the_saved_calibration_keep_it_all(uq, tmp_path):
    test = lines(6, seed=3, amplitude=2)
    uq.save(tmp_path / "saved")
    sciuq.write(
        sciuq.load(tmp_path / "saved", Doubler()).predict(test, coverage=0.9), tmp_path / "z"
    )
    stored = sciuq.open_forecast(tmp_path / "z").compute()
    xr.testing.assert_allclose(stored, predicted(uq, test, members=16), atol=1e-5)
    assert stored.out_of_distribution.dtype == bool
    scores = sciuq.verify(stored, test, by="out_of_distribution")
    assert scores.out_of_distribution.values.tolist() == [False, True]


def test_twice_the_resolution_is_covered_and_no_novelty(uq):
    with pytest.warns(ExtrapolationWarning, match="pooled over all points"):
        ens = predicted(uq, test := lines(300, seed=4, size=64))
    assert covered(ens, test) == pytest.approx(0.9, abs=TOLERANCE)
    assert ens.out_of_distribution.mean() < 0.08
    assert xr.corr(ens.u_upper - ens.u_lower, 0.1 + abs(test.a)) > 0.85


def test_too_few_cases_say_so_and_still_flag():
    with pytest.warns(FallbackWarning, match="Too few cases to fit the widening.*there are 20"):
        uq = sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(lines(20))
    ens = predicted(uq, lines(20, seed=1, amplitude=10))
    assert all(np.isfinite(array).all() for array in ens.values())
    assert ens.out_of_distribution.mean() > 0.8
    assert "too few cases to widen" in repr(uq)


@pytest.mark.parametrize(
    "model", [Function(lambda x: 2 * x), torch.jit.script(Doubler())], ids=["no layers", "script"]
)
def test_a_model_that_shows_no_layers_is_still_widened(model):
    uq = sciuq.wrap(model, STEADY, noise=NOISE).calibrate(lines(100), members=2)
    assert "the outputs" in repr(uq)
    assert covered(predicted(uq, test := lines(50, seed=1, amplitude=6)), test) > 0.8


class Differentiating(Doubler):
    def forward(self, x):
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            return (x * torch.autograd.grad(super().forward(x).sum(), x)[0]).detach()


class Mapped(Doubler):
    def forward(self, x):
        return torch.vmap(super().forward)(x[:, None])[:, 0]


class Compiled(Doubler):
    def __init__(self):
        super().__init__()
        self.mix = torch.compile(self.mix, backend="eager", fullgraph=True)


@pytest.mark.parametrize("kind", [Differentiating, Mapped, Compiled])
def test_reading_the_layers_breaks_no_model(kind):
    uq = sciuq.wrap(kind().eval(), STEADY, noise=NOISE).calibrate(lines(12), members=2)
    ens = predicted(uq, test := lines(5, seed=1, amplitude=20))
    assert ens.out_of_distribution.all()
    assert xr.corr(ens.u_mean, test.u) > 0.99


def test_a_layer_whose_first_axis_is_not_the_cases_is_not_read():
    class Turned(Doubler):
        def forward(self, x):
            return 2 * x + 0 * self.mix(self.lift(x).permute(2, 0, 1)).permute(1, 2, 0)[:, :1]

    uq = sciuq.wrap(Turned(), STEADY, noise=NOISE).calibrate(lines(12, size=24), members=2)
    assert uq._wrapped.calibration.recording.layers == ("lift:0",)


def test_a_parameter_that_never_varied_is_flagged_when_it_does():
    adapter = sciuq.Channels(["a"], ["u"], static=["nu"])
    uq = sciuq.wrap(Doubler(), adapter, noise=NOISE).calibrate(lines(70).assign(nu=0.01), members=2)
    test = lines(20, seed=1)
    assert predicted(uq, test.assign(nu=0.01)).out_of_distribution.mean() < 0.2
    changed, far = (predicted(uq, test.assign(nu=nu)) for nu in (0.02, 100))
    assert changed.out_of_distribution.all()
    # The model does not read it. So the regressions fade out, but nothing grows with the distance.
    assert width(far) == pytest.approx(width(changed), rel=0.02)
    assert covered(far, test) < 0.98


def test_masked_points_stay_masked_and_the_rest_finite():
    data = lines(80).where(lambda data: data.x > 0.2)
    uq = sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(data, members=2)
    ens = predicted(uq, 5 * data.isel(sample=[0, 1]))
    assert all(np.isfinite(array).all() for array in ens.sel(x=slice(0.2, 1)).values())


def test_members_of_tensors_widen_with_a_warning_and_no_global_state_moves():
    def pair(data):
        return [torch.tensor(data[name].values[:, None]) for name in "au"]

    state = torch.random.get_rng_state()
    with torch.inference_mode():
        uq = sciuq.wrap(model := Doubler(), noise=NOISE).calibrate([pair(lines(100))], members=3)
    assert not any(weight.grad is not None for weight in model.parameters())
    x, y = pair(lines(40, seed=1))
    usual = uq.sample(x).std(0).mean()
    with pytest.warns(ExtrapolationWarning, match="out of distribution"):
        assert uq.sample(6 * x).std(0).mean() > 3 * usual
    torch.random.set_rng_state(state)
    sciuq.wrap(model, noise=NOISE).calibrate([pair(lines(70))], members=2)
    assert torch.equal(torch.random.get_rng_state(), state)
    refitted = uq.update([(x, 2 * x + 3 * (y - 2 * x))])
    assert refitted.sample(x).std(0).mean() / usual == pytest.approx(3, rel=0.2)


@pytest.mark.slow
def test_a_stencil_learnt_from_the_truth_shows_errors_that_novelty_does_not(monkeypatch, tmp_path):
    model, test = Blind().eval(), poisson(50, seed=1, bump=1.01)
    wrapped = sciuq.wrap(model, STEADY, noise=NOISE)
    wrapped.calibrate(poisson(1000, seed=0), members=2).save(tmp_path)
    monkeypatch.setattr(stencil, "CONSTANTS", stencil.Constants(largest_residual_ratio=0))
    with_stencil, without = (
        sciuq.load(tmp_path, model),
        wrapped.calibrate(poisson(1000, 0), members=2),
    )
    assert width(predicted(with_stencil, test)) > 3 * width(predicted(without, test))
    usual = poisson(300, seed=2)
    # Here a case's points err as one, so the standard error is 0.017.
    assert covered(predicted(with_stencil, usual), usual) == pytest.approx(0.9, abs=0.05)


def test_no_stencil_is_kept_where_the_truth_has_none(uq):
    assert re.search(r"left out:.*learned_stencil +the truth keeps", repr(uq), re.DOTALL)


class Faulty(nn.Module):
    """Its error is a ripple whose size neither its inputs' spectrum nor a layer gives away."""

    def forward(self, x):
        size = torch.exp(2 * torch.sin(1e3 * x[..., :1]))
        return 2 * x + 0.01 * size * torch.sin(1e3 * x)


def interval_scores(lower, upper, truth):
    """Of 90% bounds, by case."""
    misses = (lower - truth).clip(min=0) + (truth - upper).clip(min=0)
    return (upper - lower + 20 * misses).mean("x").values


def in_standard_errors(differences):
    return differences.mean() / differences.std(ddof=1) * np.sqrt(len(differences))


def test_a_pde_residual_sharpens_the_bounds_and_must_be_supplied_again(tmp_path):
    def residual(inputs, prediction):
        assert prediction.u.dims == inputs.a.dims == ("sample", "x")
        return prediction.u - 2 * inputs.a

    model, test = seeded(Faulty()), lines(100, seed=1, error=1e-4)
    wrapped = sciuq.wrap(model, STEADY, noise=NOISE)
    plain, told = (
        wrapped.calibrate(lines(150, error=1e-4), members=2, pde_residual=given)
        for given in (None, residual)
    )
    without, with_it = (predicted(uq, test) for uq in (plain, told))
    assert covered(with_it, test) > 0.85

    # The residual gives each case's size of error, so the best bounds are a multiple of that size.
    errors = model(torch.tensor(test.a.values)).numpy() - test.u
    sizes = np.sqrt((errors**2).mean("x"))
    half_width = sizes * np.quantile(abs(errors) / sizes, 0.9)
    best = interval_scores(test.u + errors - half_width, test.u + errors + half_width, test.u)
    without, with_it = (interval_scores(x.u_lower, x.u_upper, test.u) for x in (without, with_it))
    assert in_standard_errors(without - with_it) > 4
    assert in_standard_errors(with_it - best) < 4

    told.save(tmp_path)
    with pytest.raises(ValueError, match="pde_residual="):
        sciuq.load(tmp_path, model)
    again = sciuq.load(tmp_path, model, pde_residual=residual)
    xr.testing.assert_allclose(predicted(again, test), predicted(told, test))


@pytest.mark.parametrize(
    ("residual", "message"),
    [
        (3, "is a function"),
        (lambda inputs, prediction: prediction, "returned a Dataset"),
        (lambda inputs, prediction: prediction.u * np.nan, "NaN everywhere"),
    ],
)
def test_a_faulty_residual_is_explained(residual, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sciuq.wrap(Doubler(), STEADY).calibrate(lines(12), pde_residual=residual)
