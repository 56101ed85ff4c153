"""A user's noise source has every hook that the built-in ones have."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import Function, randn, raw, seeded

import sciuq
from sciuq.noise import (
    SOURCES,
    Attention,
    Draws,
    Initial,
    NotCaseMajor,
    Residual,
    Runner,
    Weights,
    describe_noise,
    is_built_in,
    library_of,
    resampled_by,
)


@dataclass(frozen=True)
class Plain:
    """The five members of the protocol, and no hook."""

    strength: float = 1.0
    tunable: bool = False
    kind: str = "output"

    def with_amplitude(self, amplitude):
        return replace(self, strength=amplitude)

    def accepts(self, site):
        return site.kind == self.kind

    def apply(self, site, value, draws):
        return value + self.strength * draws.normal(value.shape)


@dataclass(frozen=True)
class Resampler(Plain):
    resamples: str | None = "errors"
    library: object = field(default=None, repr=False, compare=False)

    def with_library(self, library):
        return replace(self, library=library)

    def apply(self, site, value, draws):
        return value + self.strength * self.library.draw(draws, value.shape, paired=True)


class Fused(Plain):
    """Its two ways give different results, which shows the one that was taken."""

    def apply(self, site, value, draws):
        return torch.zeros_like(value)

    def fused_attention(self, draws, query, key, value, *args, **kwargs):
        return torch.full_like(query, kwargs["scale"])


def attended(noise):
    model = Function(lambda x: F.scaled_dot_product_attention(x, x, x, scale=0.5))
    return raw(sciuq.wrap(model, noise=noise).sample, randn(2, 1, 5, 4), members=2)


def test_fused_attention_stands_in_for_the_call():
    assert (attended(Fused(kind="attention")) == 0.5).all()


def test_fused_attention_is_not_inherited():
    class Silent(Attention):
        def apply(self, site, value, draws):
            return torch.zeros_like(value)

    assert (attended(Silent()) == 0).all()


@pytest.mark.parametrize(("kind", "resamples"), [("output", "errors"), ("input", "inputs")])
def test_calibrate_gives_a_source_its_library(kind, resamples):
    seen = []

    class Spy(Resampler):
        def apply(self, site, value, draws):
            seen.append(self.library.fields)
            return super().apply(site, value, draws)

    model, x, y = seeded(nn.Linear(3, 2)), randn(40, 3), randn(40, 2, seed=1)
    uq = sciuq.wrap(model, noise=Spy(kind=kind, resamples=resamples))
    with pytest.raises(ValueError, match="Call calibrate first"):
        raw(uq.sample, x)
    assert uq.calibrate([(x, y)], members=2).sample(x[:2]).std(0).min() > 0
    source = x if resamples == "inputs" else y - model(x).detach()
    pairs = torch.stack([torch.from_numpy(seen[-1]).flatten(), (source - source.mean(0)).flatten()])
    assert torch.corrcoef(pairs)[0, 1].abs() == pytest.approx(1)


def test_a_users_library_is_saved_with_the_calibration(tmp_path):
    model, x, source = seeded(nn.Linear(3, 2)), randn(40, 3), Resampler(kind="output")
    uq = sciuq.wrap(model, noise=source).calibrate([(x, randn(40, 2, seed=1))], members=2)
    uq.save(tmp_path)
    assert torch.equal(sciuq.load(tmp_path, model, noise=source).sample(x), uq.sample(x))


def test_the_sources_in_the_docs_work():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    documented = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if "\nclass " in block:
            exec(block, documented)

    written_out = Function(lambda x: (0.5 * x @ x.mT).softmax(-1) @ x)
    uq = sciuq.wrap(written_out, noise=documented["Tempered"]())
    members = raw(uq.sample, randn(2, 1, 5, 4), members=2)
    assert not torch.allclose(*members)
    torch.testing.assert_close(attended(documented["Tempered"]()), members)

    x = randn(40, 3)
    uq = sciuq.wrap(seeded(nn.Linear(3, 2)), noise=documented["ErrorDifferences"]())
    assert uq.calibrate([(x, randn(40, 2, seed=1))], members=2).sample(x[:2]).std(0).min() > 0


def test_what_each_source_resamples():
    sources = [Initial(kind="field"), Residual(), Initial(), Weights(), Plain(), Resampler()]
    assert list(map(resampled_by, sources)) == ["inputs", "errors", None, None, None, "errors"]
    with pytest.raises(ValueError, match="Call calibrate first"):
        library_of(Resampler())


def test_poisson_counts_have_their_means_and_do_not_depend_on_the_batch():
    draws, size = Draws(0, ["a", "b"], [0, 0]), 2000
    expected = torch.tensor([[2.0], [50.0]]).expand(2, size)
    counts = draws.poisson(expected)
    errors = counts.double().mean(1) - expected[:, 0]
    assert (errors.abs() < 4 * (expected[:, 0] / size).sqrt()).all()
    assert torch.equal(draws[1:].poisson(expected[1:]), counts[1:])
    with pytest.raises(NotCaseMajor):
        draws.poisson(torch.ones(3))


def test_a_substream_is_independent():
    draws, size = Draws(0, ["a"], [0]), 2000
    pair = torch.stack([draws.normal((size,)), draws.substream("other").normal((size,))])
    assert torch.corrcoef(pair)[0, 1].abs() < 4 / math.sqrt(size)


def test_a_source_is_offered_the_weights_that_it_accepts():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    runner = Runner(model, [Plain(kind="attention")], {})
    assert runner.weights() == {}
    weights = runner.using([Plain(kind="weight")]).weights()
    assert weights == {id(model[0].weight): "0.weight", id(model[1].weight): "1.weight"}


def test_a_renamed_class_with_the_same_tag_gives_the_same_members(tmp_path):
    class Renamed(Plain):
        frozen_tag = "Plain"

    class Untagged(Renamed):
        pass

    model, x = seeded(nn.Linear(3, 2)), randn(40, 3)
    first, renamed, untagged = (
        raw(sciuq.wrap(model, noise=kind()).sample, x[:2]) for kind in (Plain, Renamed, Untagged)
    )
    assert torch.equal(first, renamed)
    assert not torch.equal(first, untagged)

    uq = sciuq.wrap(model, noise=Plain()).calibrate([(x, randn(40, 2, seed=1))], members=2)
    uq.save(tmp_path / "saved")
    loaded = sciuq.load(tmp_path / "saved", model, noise=Renamed())
    assert torch.equal(loaded.sample(x[:2]), uq.sample(x[:2]))


def test_a_tag_does_not_make_a_source_built_in():
    class Impostor(Plain):
        frozen_tag = "Weights"

    assert all(is_built_in(kind()) for kind in SOURCES.values())
    assert not is_built_in(Impostor())


def test_noise_is_described_by_its_sources():
    assert describe_noise([]) == "none"
    assert (
        describe_noise([Residual(1), Residual(2)])
        == "Residual(amplitude=1) + Residual(amplitude=2)"
    )
