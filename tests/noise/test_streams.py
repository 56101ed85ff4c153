"""The random streams are frozen: a saved calibration must keep giving its members.

The values for sfc64 are those of the first release. If one fails, mend the code and not the value.
"""

import pytest
import torch

from sciuq.noise import (
    SOURCES,
    Attention,
    Diffusion,
    Draws,
    Initial,
    Levy,
    Quadrature,
    Site,
    Weights,
    perturb,
)

DRAWS = Draws(seed=7, labels=["2001-01-01"], members=[3], step=2, generator="sfc64")


def drawn(source, kind, value):
    return perturb([source], Site(kind, "blocks.0", 1), DRAWS, value).flatten().tolist()


def test_the_tags_are_frozen():
    tags = ["Attention", "Diffusion", "Initial", "Levy", "Quadrature", "Residual", "Weights"]
    assert sorted(SOURCES) == tags


@pytest.mark.parametrize(
    ("source", "kind", "first"),
    [
        (Initial(1.0), "input", 0.6219842),
        (Diffusion(), "diffusion", 0.8453207),
        (Weights(1.0), "weight", -1.2266670),
    ],
)
def test_the_first_normal_variate(source, kind, first):
    assert drawn(source, kind, torch.ones(1, 1))[0] - 1 == pytest.approx(first, abs=1e-6)


@pytest.mark.parametrize(
    ("source", "kind", "total", "counts"),
    [
        (Attention(16), "attention", 16, [3, 1, 3, 9]),
        (Levy(9), "attention", 14, [3, 1, 4, 6]),
        (Quadrature(100), "integral", 100, [28, 27, 21, 20]),
    ],
)
def test_the_first_counts(source, kind, total, counts):
    shares = drawn(source, kind, torch.full((1, 1, 4), 0.25))
    assert [total * share for share in shares] == pytest.approx(counts)
