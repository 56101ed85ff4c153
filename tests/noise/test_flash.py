"""The operators of flash-attn and xformers, which have no CPU kernels.

Each stand-in has the name and the arguments of the real one, and computes what its documents say.
"""

import math
from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import Function, randn, raw, seeded

import sciuq
from sciuq.exceptions import FallbackWarning
from sciuq.noise import EVERY_LAYER, Attention, AttentionRecorder, Draws, Interceptor, Levy

_SEQUENCES = "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? seqused_k"
_OF_XFORMERS = (
    f"(Tensor query, Tensor key, Tensor value, {_SEQUENCES}, int max_seqlen_q, int max_seqlen_k, "
    "float p, float softmax_scale, bool is_causal, int window_left, int window_right, "
    "bool return_softmax, Tensor? block_tables) -> (Tensor, Tensor, Tensor)"
)
SCHEMAS = {
    "flash_attn::_flash_attn_forward": (
        "(Tensor q, Tensor k, Tensor v, float dropout_p, float softmax_scale, bool causal, "
        "int window_size_left, int window_size_right, float softcap, Tensor? alibi_slopes, "
        "bool return_softmax) -> (Tensor, Tensor, Tensor, Tensor)"
    ),
    "flash_attn::_flash_attn_varlen_forward": (
        "(Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor cu_seqlens_k, int max_seqlen_q, "
        "int max_seqlen_k, float dropout_p, float softmax_scale, bool causal, int window_size_left=-1, "
        "int window_size_right=-1, float softcap=0.0, Tensor? alibi_slopes=None, "
        "bool return_softmax=False, Tensor? block_table=None) -> (Tensor, Tensor, Tensor, Tensor)"
    ),
    "xformers_flash::flash_fwd": _OF_XFORMERS,
    "mslk_flash::flash_fwd": _OF_XFORMERS,
}
SCALE = 0.4


def reference(q, k, v, causal=False, left=-1, right=-1, cap=0.0, slopes=None, bias=0, top=False):
    """On ``(batch, token, head, width)``. Unless ``top``, the last query is at the last key."""
    q, k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2).transpose(1, 2) for x in (q, k, v))
    scores, own = (
        SCALE * q @ k.mT,
        torch.arange(q.shape[2]) + (0 if top else k.shape[2] - q.shape[2]),
    )
    scores = cap * (scores / cap).tanh() if cap else scores
    for i, place in enumerate(own.tolist()):
        if slopes is not None:
            scores[:, :, i] -= slopes[:, None] * (torch.arange(k.shape[2]) - place).abs()
        if left >= 0:
            scores[:, :, i, : max(0, place - left)] = -math.inf
        if causal or right >= 0:
            scores[:, :, i, place + 1 + (0 if causal else right) :] = -math.inf
    return ((scores + bias).softmax(-1) @ v).transpose(1, 2).contiguous()


def by_sequence(q, k, v, starts, *options, **more):
    parts = [[x[None, a:b] for x in (q, k, v)] for a, b in pairwise(starts.tolist())]
    return torch.cat([reference(*part, *options, **more)[0] for part in parts])


def _forward(q, k, v, p, scale, causal, left, right, cap, slopes, _):
    return reference(q, k, v, causal, left, right, cap, slopes), *torch.ones(3, 1)


def _varlen(q, k, v, starts, _, most_q, most_k, p, scale, causal, left=-1, right=-1, *__):
    return by_sequence(q, k, v, starts, causal, left, right), *torch.ones(3, 1)


def _of_xformers(q, k, v, *options):
    return reference(q, k, v, *options[7:10]), *torch.ones(2, 1)


def _efficient(q, k, v, bias, starts, *options, scale, window_size=None):
    mask = options[4]
    own = {"causal": mask > 0, "top": mask == 1, "left": (window_size or 0) - 1}
    if starts is not None:
        return by_sequence(q[0], k[0], v[0], starts, **own)[None], *torch.ones(3, 1), 0, 0
    return reference(q, k, v, bias=0 if bias is None else bias, **own), *torch.ones(3, 1), 0, 0


@pytest.fixture(scope="module", autouse=True)
def _stand_ins():
    libraries = []
    for name, kernel in zip(SCHEMAS, (_forward, _varlen, _of_xformers, _of_xformers), strict=True):
        space, short = name.split("::")
        if hasattr(getattr(torch.ops, space), short):
            pytest.skip("the real package is loaded")
        libraries.append(torch.library.Library(space, "FRAGMENT"))
        libraries[-1].define(short + SCHEMAS[name])
        libraries[-1].impl(short, kernel, "CPU")
    libraries.append(torch.library.Library("aten", "IMPL"))
    libraries[-1].impl("_efficient_attention_forward", _efficient, "CPU")
    yield
    libraries.clear()


def flash(q, k, v, causal=False, left=-1, right=-1, cap=0.0, slopes=None, dropout=0.0):
    window = {"window_size_left": left, "window_size_right": right}
    rest = {"softcap": cap, "alibi_slopes": slopes, "return_softmax": False}
    return torch.ops.flash_attn._flash_attn_forward(
        q, k, v, dropout, SCALE, causal, **window, **rest
    )[0]


def varlen(q, k, v, causal=False, lengths=(10,), **options):
    """Each row is cut into sequences of these lengths."""
    starts = torch.tensor([0, *lengths * len(q)]).cumsum(0).int()
    packed = [x.flatten(0, 1) for x in (q, k, v)]
    operator = torch.ops.flash_attn._flash_attn_varlen_forward
    return operator(*packed, starts, starts, 10, 10, 0.0, SCALE, causal, **options)[0].view(q.shape)


def xformers(space, q, k, v, causal=False, left=-1):
    operator = getattr(torch.ops, space).flash_fwd
    return operator(q, k, v, None, None, None, 10, 10, 0.0, SCALE, causal, left, -1, False, None)[0]


def cutlass(q, k, v, causal=False, top=False, left=-1, bias=None):
    mask, window = causal * (1 if top else 2), None if left < 0 else left + 1
    return torch.ops.aten._efficient_attention_forward(
        q, k, v, bias, None, None, None, None, 0.0, mask, scale=SCALE, window_size=window
    )[0]


Q, K, V = (randn(2, 10, 4, 8, seed=seed) for seed in range(3))
FEWER_QUERIES, GROUPED = (Q[:, :7], K, V), (Q, K[:, :, :2], V[:, :, :2])
CALLS = {
    "plain": (flash, (Q, K, V), {}),
    "packed": (flash, torch.stack([Q, K, V], 2).unbind(2), {"causal": True}),
    "grouped": (flash, GROUPED, {}),
    "causal from the end": (flash, FEWER_QUERIES, {"causal": True}),
    "window": (flash, GROUPED, {"left": 3, "right": 2}),
    "cap and slopes": (flash, FEWER_QUERIES, {"cap": 2.0, "slopes": torch.arange(4) / 8}),
    "varlen": (varlen, (Q, K, V), {"causal": True}),
    "xformers": (partial(xformers, "xformers_flash"), (Q, K, V), {}),
    "mslk": (partial(xformers, "mslk_flash"), (Q, K, V), {"causal": True, "left": 4}),
    "cutlass": (cutlass, (Q, K, V), {"bias": randn(2, 4, 10, 10)}),
    "cutlass from the top": (cutlass, FEWER_QUERIES, {"causal": True, "top": True}),
    "cutlass in a window": (cutlass, FEWER_QUERIES, {"causal": True, "left": 4}),
}


@pytest.fixture(autouse=True)
def _two_tiles(monkeypatch):
    monkeypatch.setattr("sciuq.nn.scored._CPU_TILE", 6 * 4 * 10)


@pytest.mark.parametrize("source", [Attention(2.5), Attention(2, False), Levy()], ids=repr)
@pytest.mark.parametrize("kind", CALLS)
def test_it_gives_the_members_of_attention_written_out(kind, source):
    function, tensors, options = CALLS[kind]
    results = []
    for attend in (function, reference):
        with Interceptor([source], Draws(0, ["a", "b"], [0, 0]), {}, {}):
            results.append(attend(*tensors, **options))
    torch.testing.assert_close(*results)
    assert not torch.allclose(results[0], function(*tensors, **options), atol=1e-3)


@pytest.mark.parametrize("kind", CALLS)
def test_its_disagreement_is_read(kind):
    function, tensors, options = CALLS[kind]
    readings = []
    for attend in (function, reference):
        bare = attend(*tensors, **options)
        with AttentionRecorder(2, EVERY_LAYER) as recorder:
            assert torch.equal(attend(*tensors, **options), bare)
        readings.append(recorder.statistics[":0"])
    torch.testing.assert_close(*readings, atol=1e-2, rtol=0)


def test_sequences_of_differing_lengths_keep_to_their_own_keys():
    sequence = torch.arange(10).ge(3)[:, None, None]
    model = Function(lambda q: varlen(q, q, 2.0 * (q > 0) + sequence, lengths=(3, 7)))
    members = raw(sciuq.wrap(model, noise=Attention(1)).sample, Q, members=8)
    assert set(members[:, :, :3].unique().tolist()) == {0, 2}
    assert set(members[:, :, 3:].unique().tolist()) == {1, 3}
    alone = raw(sciuq.wrap(model, noise=Attention(1)).sample, Q[:1], members=8)
    assert torch.equal(members[:, :1], alone)


class Block(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.qkv, self.attend = nn.Linear(8, 24), attend
        seeded(self)

    def forward(self, x):
        return self.attend(*self.qkv(x).chunk(3, -1))


@pytest.mark.parametrize(
    ("attend", "name"),
    [
        (partial(flash, dropout=0.1), "flash_attn::_flash_attn_forward with dropout_p"),
        (partial(varlen, block_table=torch.zeros(1)), "_varlen_forward with block_table"),
    ],
)
def test_what_is_not_followed_is_refused_by_name(attend, name):
    with pytest.raises(ValueError, match=f"Block at the model calls .*{name}, which sciuq cannot"):
        raw(sciuq.wrap(Block(attend), noise=Attention()).sample, Q)
    with pytest.warns(FallbackWarning, match=f"{name}.*uses Weights"):
        assert raw(sciuq.wrap(Block(attend)).sample, Q, members=2).std(0).min() > 0
    with pytest.warns(FallbackWarning, match=f"Only part.*Block at 1 calls .*{name}"):
        raw(sciuq.wrap(nn.Sequential(Block(flash), Block(attend)).eval()).sample, Q, members=2)


def flash_attn_func(q, k, v):
    """Like that of an early release, it calls no operator of its own."""
    return F.silu(q) * v


def test_a_kernel_that_is_no_operator_is_named_by_the_function_that_calls_it():
    class Early(Block):
        def forward(self, x):
            return flash_attn_func(*self.qkv(x).chunk(3, -1))

    with pytest.raises(ValueError, match="Early at the model calls flash_attn_func, in a version"):
        raw(sciuq.wrap(Early(None), noise=Attention()).sample, Q)
