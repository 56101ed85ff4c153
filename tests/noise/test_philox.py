"""The counter-based generator: any device makes NumPy's bits, and the variates have their laws."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from toys import Mixer, raw

import sciuq
from sciuq.nn import poisson_quantile
from sciuq.noise import Draws, philox

CPU = torch.device("cpu")
WORDS = st.integers(0, 2**64 - 1)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=3), st.integers(0, 100))
def test_torch_makes_the_bits_of_numpy(keys, count):
    keys = np.array(keys, np.uint64)
    assert torch.equal(philox.uniform_by_torch(keys, count, CPU), philox.uniform(keys, count, CPU))


def test_a_large_draw_is_made_in_pieces_that_join(monkeypatch):
    monkeypatch.setattr(philox, "_BLOCKS_AT_ONCE", 6)
    keys = np.arange(4, dtype=np.uint64).reshape(2, 2)
    assert torch.equal(philox.uniform_by_torch(keys, 99, CPU), philox.uniform(keys, 99, CPU))


def test_the_stream_is_frozen():
    draws = Draws(seed=7, labels=["2001-01-01"], members=[3], step=2)
    assert (draws.uniform((3,)) * 2**24).tolist() == [893246, 6223202, 5600440]
    assert draws.normal((2,)).tolist() == pytest.approx([-1.6142036, -0.3293865], abs=1e-6)
    assert draws.poisson(torch.tensor([3.0, 30.0, 3e6])).tolist() == [1, 28, 2999256]


def test_normal_variates_are_normal_and_finite_at_both_ends():
    drawn = Draws(0, ["a"], [0]).normal((100_000,))
    assert stats.kstest(drawn, "norm").pvalue > 0.001
    ends = philox.centred(torch.tensor([0, 1 - 2.0**-24])).erfinv() * 2**0.5
    assert ends.tolist() == pytest.approx(stats.norm.ppf([2.0**-25, 1 - 2.0**-25]), rel=1e-4)


@pytest.mark.parametrize("rates", [0, 1e-3, 2.4, 1e6, np.geomspace(10, 1e3, 40)])
def test_poisson_quantiles_are_exact(rates):
    tails = np.geomspace(2.0**-25, 0.5, 2000)
    levels, rates = np.meshgrid(np.concatenate([tails, 1 - tails]), np.array(rates, float))
    counts = poisson_quantile(torch.tensor(rates), torch.tensor(levels)).numpy()
    # scipy's chances are right to about 1e-9, so a count that close to a step may fall either way.
    assert (stats.poisson.cdf(counts, rates) >= levels - 1e-9).all()
    assert (stats.poisson.cdf(counts - 1, rates) < levels + 1e-9).all()


def test_a_saved_calibration_keeps_its_generator_unless_another_is_asked_for(data, tmp_path):
    model, adapter = Mixer(1, 1), sciuq.Channels(["a"], step="1D")
    old = sciuq.wrap(model, adapter, noise=sciuq.noise.Initial(0.1, "white"), generator="sfc64")
    old = old.calibrate(data, times=data.time[:20])
    old.save(tmp_path)
    saved, same, other = (
        uq.forecast(data, steps=1, members=2).compute()
        for uq in (
            old,
            sciuq.load(tmp_path, model),
            sciuq.load(tmp_path, model, generator="philox"),
        )
    )
    xr.testing.assert_identical(same, saved)
    assert (saved.generator, other.generator) == ("sfc64", "philox")
    assert (other.a != saved.a).all()


def test_the_earlier_generator_gives_samples_too():
    noise, x = sciuq.noise.Initial(1.0), torch.zeros(1, 3)
    uq = sciuq.wrap(torch.nn.Identity().eval(), noise=noise, generator="sfc64")
    (stream,) = Draws(5, ["0"], [0], stream="Initial||0").generators()
    drawn = raw(uq.sample, x, members=2, seed=5)[0, 0]
    assert drawn.tolist() == stream.standard_normal(3, np.float32).tolist()


def test_a_torch_generator_is_refused_with_the_cure():
    with pytest.raises(ValueError, match="give forecast a seed"):
        sciuq.wrap(Mixer(1, 1), generator=torch.Generator())
