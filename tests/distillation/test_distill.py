"""DIRECTOR, on small models and simulated data."""

import copy
import math
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import xarray as xr
from torch import nn
from torch.utils.data import DataLoader, Dataset
from toys import Function, Mixer, randn, raw, seeded, weather

import sciuq
from sciuq.distillation import datasets
from sciuq.distillation.losses import Crps
from sciuq.distillation.stack import find_stack
from sciuq.distillation.teacher import Teacher
from sciuq.distillation.training import Training
from sciuq.distillation.training_set import Batch
from sciuq.examples import GridTransformer
from sciuq.noise import Attention

DAILY = sciuq.Channels(["a"], step="1D")
QUICK = {"updates": 8, "batch_size": 2}


def transformer(depth=2):
    return seeded(GridTransformer(1, 1, (3, 4), width=16, depth=depth, heads=2))


def encoder(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, **{"batch_first": True} | options)
    return seeded(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False))


def weights(uq):
    return uq._wrapped.student.arrays()


@pytest.fixture(scope="module")
def teacher():
    """Trained on ``x' = 0.8 x + ε``."""
    model, x = transformer(4).train(), torch.tensor(weather(400, seed=5).a.values)[:, None]
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for rows in torch.arange(150 * 16).view(-1, 16) % 399:
        optimizer.zero_grad()
        F.mse_loss(model(x[rows]), x[rows + 1]).backward()
        optimizer.step()
    model.zero_grad()
    return model.eval()


@pytest.fixture(scope="module")
def student(teacher):
    before = copy.deepcopy(teacher)
    uq = sciuq.distill(sciuq.wrap(teacher, DAILY), weather(800), steps=2, updates=240)
    assert repr(teacher) == repr(before)
    for now, then in zip(teacher.parameters(), before.parameters(), strict=True):
        assert (torch.equal(now, then), now.requires_grad, now.grad) == (True, True, None)
    return uq


LEAST_CRPS = np.sqrt([1, 1.64]) / math.sqrt(math.pi)
"""Of the system's own Gaussian law, at one step and at two."""
CRPS_VARIATION = math.sqrt(math.pi / 3 + 2 * math.sqrt(3) - 4)
"""The deviation of one such score, over its mean."""


def independent_errors(data):
    """How many the scores of each lead are worth.

    The 12 points are independent, and Kish's formula allows for their weights. Two-step errors of
    successive starts correlate by 0.8 / 1.64, and so their squares by the square of that.
    """
    weights = np.cos(np.deg2rad(data.latitude.values)).repeat(data.sizes["longitude"])
    count = (data.sizes["time"] - 2) * weights.sum() ** 2 / np.square(weights).sum()
    return count / np.array([1, 1 + 2 * (0.8 / 1.64) ** 2])


def test_its_raw_members_beat_any_single_forecast(student):
    """Their spread is not tested: behind a final LayerNorm it stays narrow. See docs/distilling.md."""
    new = weather(200, seed=1)
    ens = raw(student.forecast, new, steps=2, times=new.time[:-2], members=8)
    least_absolute_error = math.sqrt(2) * LEAST_CRPS
    error = CRPS_VARIATION / np.sqrt(independent_errors(new))
    crps = sciuq.verify(ens, new).a_crps
    np.testing.assert_array_less(crps / least_absolute_error, 1 - 4 * error)
    assert "a kernel in place of 4 blocks" in repr(student)


@pytest.mark.slow
def test_its_calibrated_members_have_the_law_of_a_linear_gaussian_system(student):
    past, new, members = weather(300, seed=2), weather(200, seed=1), 8
    calibrated = student.calibrate(past, steps=2)
    ens = calibrated.forecast(new, steps=2, times=new.time[:-2], members=members)
    scores = sciuq.verify(ens, new)
    fitted, scored = independent_errors(past), independent_errors(new)
    # The root mean square of n normal variates has a relative variance of 1 / 2n. Three go into
    # the ratio: the errors that set the spread, those that are scored, and the members.
    error = np.sqrt(1 / (2 * fitted) + 1 / (2 * scored) + 1 / (2 * (members - 1) * scored))
    np.testing.assert_array_less(abs(scores.a_spread_skill - 1), 4 * error)
    crps_error = CRPS_VARIATION / np.sqrt(scored)
    np.testing.assert_array_less(abs(scores.a_crps / LEAST_CRPS - 1), 4 * crps_error)


def test_its_control_run_stays_the_systems_mean(student):
    new, control = weather(200, seed=1), sciuq.wrap(student._wrapped.model, DAILY, noise=[])
    ens = raw(control.forecast, new, steps=1, times=new.time[:-1], members=1)
    misses = ens.a.squeeze(drop=True) - 0.8 * new.a
    assert np.sqrt(np.square(misses).mean()) < 0.25  # It adds 3% to the least possible RMSE, 1.


def test_it_is_an_ordinary_forecaster(student, teacher, data, tmp_path):
    student.save(tmp_path / "raw")
    np.testing.assert_equal(weights(sciuq.load(tmp_path / "raw", teacher)), weights(student))
    uq = student.calibrate(data, steps=2, members=2)
    uq.save(tmp_path / "saved")
    options = {"steps": 2, "times": data.time[:3], "coverage": 0.9}
    sciuq.write(uq.forecast(data, members=3, **options), tmp_path / "store")
    again = sciuq.load(tmp_path / "saved", teacher, batch_size=1)
    stored = sciuq.open_forecast(tmp_path / "store").compute()
    xr.testing.assert_allclose(
        again.forecast(data, members=2, **options).a, stored.a[:, :2], atol=1e-4
    )
    assert again.forecast(data, members=0, **options).a_spread.min() > 0
    with pytest.raises(ValueError, match="fingerprint"):
        sciuq.load(tmp_path / "saved", transformer(4))


def test_the_student_is_small_and_holds_none_of_the_blocks():
    model = GridTransformer(1, 1, (3, 4)).eval()
    uq = sciuq.distill(sciuq.wrap(model, DAILY), weather(20), steps=1, updates=1)
    whole, blocks, own = (
        sum(x.numel() for x in part.parameters())
        for part in (model, model.blocks, uq._wrapped.model)
    )
    assert 0.3 < (own - (whole - blocks)) / blocks <= 0.45


@pytest.mark.parametrize("norm_first", [True, False])
def test_transitions_are_cut_after_attention_with_the_variance_of_sampling_it(norm_first):
    model, x = encoder(norm_first=norm_first), 2 * randn(64, 6, 8)
    stack = find_stack(model, lambda twin, rows: twin(x[:rows]), None)
    first, last = Teacher(model, stack, 4).transitions(Batch(lambda twin, *_: twin(x), x))
    block = model.layers[0]
    attended = Function(
        lambda x: x + block._sa_block(block.norm1(x) if norm_first else x, None, None)
    )
    torch.testing.assert_close((first.before, first.mean), (x, attended(x)))
    torch.testing.assert_close((last.before, last.mean), (first.mean, model(x)))
    sampled = raw(sciuq.wrap(attended, noise=Attention(4)).sample, x, members=60).var(0)
    torch.testing.assert_close(first.variance.mean((0, 1)), sampled.mean((0, 1)), rtol=0.2, atol=0)
    assert np.corrcoef(first.variance.sum(-1).ravel(), sampled.sum(-1).ravel())[0, 1] > 0.7


def test_the_crps_is_least_at_the_right_spread():
    batch = Batch(lambda *_: torch.zeros(20_000, 1), randn(20_000, 1))
    crps, draws = Crps(None, [batch], 1), randn(40_000, 1, seed=1)
    scores = [crps(scale * draws, batch, 2).item() for scale in (0.0, 0.7, 1.0, 1.3)]
    assert np.argmin(scores) == 2
    assert scores[0] == pytest.approx(1, abs=0.01)
    assert scores[2] == pytest.approx(1.025 / math.sqrt(2), abs=0.02)


def test_a_killed_training_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_SHARD_BYTES", 1500)  # Several shards.
    run = partial(
        sciuq.distill, sciuq.wrap(transformer(), DAILY), data.isel(time=slice(30)), steps=2, **QUICK
    )
    update, done = Training._update, []

    def dying(training):
        done.append(training._progress.update)
        if len(done) == 6:
            raise KeyboardInterrupt
        update(training)

    with mock.patch.object(Training, "_update", dying):
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint=tmp_path / "state")
        resumed = run(checkpoint=tmp_path / "state")
    assert done == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    np.testing.assert_equal(weights(resumed), weights(run()))
    with pytest.raises(FileExistsError, match="another distillation"):
        run(checkpoint=tmp_path / "state", seed=1)
    (tmp_path / "mine").write_text("thesis")
    with pytest.raises(FileExistsError, match="not a checkpoint"):
        run(checkpoint=tmp_path / "mine")
    assert (tmp_path / "mine").read_text() == "thesis"


class Classifier(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.encoder, self.head = encoder(**options), nn.Linear(8, 2)
        self.turned = not options.get("batch_first", True)
        seeded(self)

    def forward(self, x, padding=None):
        x = self.encoder(x.transpose(0, 1) if self.turned else x, src_key_padding_mask=padding)
        return 20 * self.head(x.mean(int(not self.turned)))


class Signs(Dataset):
    """The label is the sign of the first channel's mean."""

    def __init__(self, count):
        self.x = randn(count, 5, 8)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row], (self.x[row, :, 0].mean() > 0).long()


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_classifier_learns_from_its_own_loss(batch_first):
    cases, model = Signs(400), Classifier(batch_first=batch_first)
    loader = DataLoader(cases, 16, shuffle=True)
    uq = sciuq.distill(sciuq.wrap(model), loader, loss=F.cross_entropy, updates=150)
    x = randn(200, 5, 8, seed=1)
    logits = raw(uq.sample, x, members=4)
    assert (logits.softmax(-1).mean(0).argmax(-1) == (x[..., 0].mean(1) > 0)).float().mean() > 0.8
    assert logits.std(0).min() > 0
    with pytest.raises(ValueError, match="tokens alone"):
        uq(x, torch.zeros(200, 5, dtype=bool))


def test_it_stops_when_the_held_out_cases_get_no_better_and_keeps_the_best():
    def distilled(held_out):
        scores, updates = iter(held_out), []

        def loss(logits, labels):
            if len(labels) == 4:  # Two draws of the two held-out cases.
                return torch.tensor(float(next(scores)))
            updates.extend([None] * torch.is_grad_enabled())
            return F.cross_entropy(logits, labels)

        uq = sciuq.distill(
            sciuq.wrap(Classifier()), DataLoader(Signs(20), 4), loss=loss, updates=20
        )
        return weights(uq), len(updates)

    worsening = [*range(20, 6, -1), *[8] * 6]
    (stopped, few), (whole, many) = distilled(worsening), distilled(range(20, 0, -1))
    assert many - few == 3
    with mock.patch("sciuq.distillation.training._PATIENCE", 99):
        np.testing.assert_equal(distilled(worsening)[0], stopped)
    assert not np.array_equal(whole["0.directions"], stopped["0.directions"])


def test_blocks_that_take_a_mask_stay_as_the_mean(capfd):
    model, x, padding = Classifier(), randn(20, 5, 8), randn(20, 5) > 1.5
    uq = sciuq.distill(sciuq.wrap(model), [((x, padding), randn(20, 2))], **QUICK)
    assert "such as a mask" in capfd.readouterr().err
    torch.testing.assert_close(uq(x, padding), model(x, padding))
    assert raw(uq.sample, x, padding, members=2).std(0).min() > 0


def test_a_path_chooses_among_stacks():
    model, batches = (
        nn.Sequential(encoder(), nn.Tanh(), encoder()).eval(),
        [tuple(randn(2, 20, 5, 8))],
    )
    distill = partial(sciuq.distill, sciuq.wrap(model), batches, **QUICK)
    assert "noise after each of 4 blocks" in repr(distill())
    assert "a kernel in place of 2 blocks" in repr(distill(blocks="2.layers"))
    with pytest.raises(ValueError, match=r"such as '2\.layers'"):
        distill(blocks="2.layer")


def test_steady_masked_cases_take_a_loss_of_the_users(data):
    cases, shapes = data.isel(time=slice(20)).rename(time="sample").drop_vars("sample"), set()

    def loss(prediction, truth):
        shapes.add(prediction.shape[1:] + truth.shape[1:])
        return (prediction - truth.nan_to_num())[truth.isfinite()].abs()

    uq = sciuq.wrap(transformer(), sciuq.Channels(["a"], ["b"]))
    for given in (loss, None):
        student = sciuq.distill(uq, cases.where(cases.latitude < 60), loss=given, **QUICK)
        assert raw(student.predict, cases, members=2).b_spread.min() > 0
    assert shapes == {(1, 3, 4) * 2}


def test_mistakes_are_explained(student, data):
    detached = sciuq.Channels(["a"], step="1D", call=lambda model, x: model(x).detach())
    convolutions = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Conv2d(1, 1, 1)).eval()
    for uq, given, message in (
        (sciuq.wrap(Mixer(1, 1), DAILY), data, "has no block stack"),
        (sciuq.wrap(convolutions, DAILY), data, "has no block stack"),
        (student, data, "distilled already"),
        (transformer(), data, "Wrap it first"),
        (sciuq.wrap(transformer(), DAILY), data.isel(time=slice(12)), "Too few cases"),
        (sciuq.wrap(transformer(), detached), data, "No gradient"),
        (sciuq.wrap(Classifier()), DataLoader(Signs(20), 4), "cross_entropy"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            sciuq.distill(uq, given, **QUICK)
