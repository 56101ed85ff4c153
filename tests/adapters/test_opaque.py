"""Models that cannot be intercepted get the noise that can act, and are told which and why."""

import pytest
import torch
from torch import nn
from toys import Mixer, randn, raw, seeded

import sciuq
from sciuq.exceptions import FallbackWarning
from sciuq.noise import Attention


@torch.library.custom_op("sciuq_tests::fused", mutates_args=())
def fused(x: torch.Tensor) -> torch.Tensor:
    """Stands in for a third party's kernel."""
    return (x @ x.mT).softmax(-1) @ x


class FusedAttention(nn.Linear):
    def forward(self, x):
        return fused(super().forward(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript():
    model, x = torch.jit.script(seeded(nn.Conv1d(2, 2, 1))), randn(20, 2, 4)
    with pytest.warns(FallbackWarning, match=r"TorchScript hides.*uses Initial"):
        assert raw(sciuq.wrap(model).sample, x).std(0).min() > 0
    with pytest.warns(FallbackWarning, match=r"TorchScript hides.*uses (Initial|Residual)"):
        assert sciuq.wrap(model).calibrate([(x, x)]).sample(x).std(0).min() > 0
    with pytest.raises(ValueError, match="before it was scripted"):
        raw(sciuq.wrap(model, noise=Attention()).sample, x)


def test_a_fused_kernel():
    model = seeded(nn.Sequential(FusedAttention(4, 4)))
    with pytest.warns(FallbackWarning, match=r"FusedAttention at 0.*xformers.*uses Weights"):
        assert raw(sciuq.wrap(model).sample, randn(2, 3, 4)).std(0).min() > 0


def test_a_fused_kernel_beside_attention_that_is_reached():
    model = seeded(nn.Sequential(Mixer(3, 3), FusedAttention(4, 4)))
    with pytest.warns(FallbackWarning, match="Only part.*FusedAttention at 1"):
        raw(sciuq.wrap(model).sample, randn(2, 3, 4))


def test_a_compiled_model_is_sampled_as_the_model_itself():
    model, x = Mixer(3, 3), randn(2, 3, 4)
    compiled = torch.compile(model, backend="eager")
    assert torch.equal(raw(sciuq.wrap(compiled).sample, x), raw(sciuq.wrap(model).sample, x))
