"""``members=0``, and Lévy noise on a frozen model."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import xarray as xr
from torch import nn
from toys import Function, Mixer, disagreeing, neighbours, randn, raw, seeded, weather

import sciuq
from sciuq.nn import LevyAttention
from sciuq.nn import attention as attention_module
from sciuq.nn.poisson import log_phi
from sciuq.noise import Attention, Initial, Levy
from sciuq.noise.disagreement import AttentionRecorder
from sciuq.noise.layers import EVERY_LAYER
from sciuq.postprocess import NotFitted

STEADY = sciuq.Channels(["x"], ["y"])
FUSED = F.scaled_dot_product_attention
SPELLINGS = {
    "fused": FUSED,
    "matmul": lambda q, k, v: (q @ k.mT / 2).softmax(-1) @ v,
    "transposed": lambda q, k, v: (v.mT @ (k @ q.mT / 2).softmax(-2)).mT,
    "einsum": lambda q, k, v: torch.einsum(
        "bhij,bjhd->bhid", (q @ k.mT / 2).softmax(-1), v.transpose(1, 2)
    ),
}


@pytest.fixture(scope="module")
def listening():
    with mock.patch("sciuq.shift.pattern.ErrorPattern.fit", side_effect=NotFitted("not wanted")):
        uq = sciuq.wrap(Function(neighbours), STEADY, noise=Initial(0.3))
        return uq.calibrate(disagreeing(300, 0), members=2)


def test_the_spread_follows_the_disagreement_and_the_bounds_cover(listening, tmp_path):
    assert "disagreement at 1 site" in repr(listening)
    listening.save(tmp_path)
    new, uq = disagreeing(400, 1), sciuq.load(tmp_path, listening._wrapped.model)
    single, drawn = (uq.predict(new, members=n, coverage=0.9).compute() for n in (0, 2))
    assert "number" not in single.dims
    assert xr.corr(np.log(single.y_spread), np.log(new["size"])) > 0.95
    scores = sciuq.verify(single, new)
    # 4,800 errors are fitted and 6,400 scored: four standard errors of a coverage are 0.023.
    assert scores.y_coverage == pytest.approx(0.9, abs=0.023)
    assert scores.y_spread_skill == pytest.approx(1, abs=0.08)
    assert scores.y_interval_score < 0.95 * sciuq.verify(drawn, new).y_interval_score


def test_both_updates_rescale_it(listening):
    solved, new = disagreeing(100, 2, scale=3), disagreeing(200, 3, scale=3)
    issued = listening.predict(solved, members=0, coverage=0.9).compute()
    assert sciuq.verify(issued, solved).y_coverage < 0.6
    for uq in (listening.update(solved), listening.update(solved, issued=issued)):
        scores = sciuq.verify(uq.predict(new, members=0, coverage=0.9), new)
        assert scores.y_coverage == pytest.approx(0.9, abs=0.05)
        assert scores.y_spread_skill == pytest.approx(1, abs=0.15)


def test_it_is_one_rollout_and_needs_no_seed(calibrated, model, data, tmp_path):
    options = {"steps": 3, "times": data.time[90:95], "members": 0, "coverage": 0.9}
    before = model.rows
    sciuq.write(calibrated.forecast(data, **options), tmp_path)
    assert model.rows - before == 5 * 3
    other = calibrated.forecast(data, seed=1, **options).compute()
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path).compute(), other)


def test_without_attention_it_matches_linear_gaussian_theory():
    model, new = Function(lambda x: 0.8 * x), weather(300, seed=1)
    uq = sciuq.wrap(model, sciuq.Channels(["a"], step="1D"), noise=Initial(0.5))
    uq = uq.calibrate(weather(400), steps=2, members=2)
    assert "from the correction and novelty" in repr(uq)
    ens = uq.forecast(new, steps=2, times=new.time[:-2], members=0, coverage=0.9).compute()
    spread = ens.a_spread.mean(["time", "latitude", "longitude"])
    np.testing.assert_allclose(spread, [1, math.hypot(1, 0.8)], rtol=0.05)
    np.testing.assert_allclose(sciuq.verify(ens, new).a_coverage, 0.9, atol=0.03)


def test_it_needs_a_calibration(model, adapter, data):
    with pytest.raises(ValueError, match="members=0, the single pass, needs a calibration"):
        sciuq.wrap(model, adapter).forecast(data, steps=1, members=0)


def heard(model, *args):
    listener = AttentionRecorder(len(args[0]), EVERY_LAYER)
    with torch.no_grad():
        return listener.recording(lambda model: model(*args))(model), listener.statistics


@pytest.mark.parametrize("attend", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_attention_gives_its_disagreement(attend):
    q, k, v = randn(3, 2, 4, 6, 4)
    result, readings = heard(Function(attend), q, k, v + 300)
    torch.testing.assert_close(result, FUSED(q, k, v + 300))
    expected = (FUSED(q, k, v**2) - FUSED(q, k, v) ** 2).sum(-1)
    np.testing.assert_allclose(np.exp(readings[":0"]), expected, rtol=0.01)


def test_a_levy_layer_gives_its_evidence_too():
    layer, x = seeded(LevyAttention(8, 4, batch_first=True, tau=500.0)), randn(2, 5, 8)
    out, readings = layer.read(x, x, x), heard(layer, x, x, x)[1]
    np.testing.assert_allclose(np.exp(readings[":0"]), out.disagreement.detach(), rtol=0.01)
    np.testing.assert_allclose(np.exp(-readings[":0#evidence"]), out.evidence.detach(), rtol=0.01)


def test_multihead_attention_is_heard():
    layer, x = seeded(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)), randn(2, 5, 8)
    result, readings = heard(layer, x)
    torch.testing.assert_close(result, layer(x))
    assert list(readings) == ["self_attn:0"]


@pytest.mark.parametrize("rate", [0.5, 3.0, 40.0])
def test_levy_noise_is_unbiased_with_the_variance_of_phi(rate):
    q, k, v = (x.expand(4000, 1, 5, 4) for x in randn(3, 5, 4))
    offsets = raw(sciuq.wrap(Function(FUSED), noise=Levy(rate)).sample, q, k, v, members=1)[0]
    offsets = offsets - FUSED(q, k, v)
    variance = (FUSED(q, k, v**2) - FUSED(q, k, v) ** 2)[0] * log_phi(
        torch.tensor(rate).log()
    ).exp()
    for values, expected in ((offsets, 0), (offsets**2, variance)):
        assert ((values.mean(0) - expected).abs() < 4.5 * values.std(0) / math.sqrt(4000)).all()


@pytest.mark.parametrize("rate", [2.0, 16.0])
def test_levy_noise_is_the_same_in_the_kernel_and_in_a_written_out_softmax(rate):
    def members(spelling, least_fused):
        with mock.patch.object(attention_module, "_LEAST_FUSED", least_fused):
            uq = sciuq.wrap(Function(SPELLINGS[spelling]), noise=Levy(rate))
            return raw(uq.sample, *randn(3, 2, 3, 20, 4), members=3)

    torch.testing.assert_close(members("fused", 0), members("matmul", 0))
    torch.testing.assert_close(members("fused", math.inf), members("matmul", 0))


@pytest.mark.slow
def test_levy_noise_competes_is_tuned_and_is_saved(adapter, data, tmp_path, capfd):
    model, past = Mixer(4, 2), data.isel(time=slice(30))
    sciuq.wrap(model, adapter).calibrate(past, members=2)
    assert "Levy(rate=" in capfd.readouterr().err
    uq = sciuq.wrap(model, adapter, noise=Levy()).calibrate(past, members=2)
    uq.save(tmp_path)
    ens = sciuq.load(tmp_path, model).forecast(data, steps=1).compute()
    xr.testing.assert_identical(ens, uq.forecast(data, steps=1).compute())
    assert "rate=None" not in ens.attrs["noise"]
    with pytest.raises(ValueError, match="Only one source"):
        sciuq.wrap(model, noise=[Levy(), Attention()])
