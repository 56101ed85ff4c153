"""Coherent sampled attention on the CPU, fused into one pass.

A thread takes a panel of `LANES` queries at a time. It scores them against every key, finds each
draw's best key with the queries side by side in a vector, and sums the values of those keys. There
is no exponential and no second matrix product, and one panel's scores are all that it holds.
"""

import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from sciuq.nn.lanes import LANES, add, dense, full, if_greater, load, multiply_add, store

_ROWS = 6
"""How many keys are scored together."""
_STRETCH = 128
"""How many keys are masked at a time."""
_PENALTIES = np.array([-np.inf, 0], np.float32)
"""What is added to a score, by whether its key is allowed."""
_LEAST_SHARED = 2**20
"""The size of a call, in multiplications, that is worth waking other threads for."""
# The kernel is compiled for one signature, so an absent mask is an empty array.
_NO_BIAS = np.empty((0, 0, 0, 0), np.float32)
_NO_MASK = np.empty((0, 0, 0, 0), bool)

_all_threads = threading.Lock()  # Not all of numba's thread pools take two callers at once.


def fused(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    variates: Tensor,
    weights: Tensor,
    out: Tensor,
) -> None:
    """Fills ``out``. Tensors are ``(..., head, token, width)``, and the keys may have fewer heads."""
    threads = torch.get_num_threads() if q.numel() * k.shape[-2] > _LEAST_SHARED else 1
    tensors = [x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v)]
    tensors += [variates, out] if mask is None else [variates, out, mask]
    arrays = [(x.detach() if x.requires_grad else x).numpy() for x in tensors]
    by_head = np.broadcast_to(weights.numpy(), (*q.shape[:-2], 1, weights.shape[-1]))
    indices = itertools.product(*map(range, q.shape[:-4])) if q.ndim > 3 else [(None,)]
    for index in indices:
        query, key, value, gumbels, result, *masks = (x[index] for x in arrays)
        bias = masks[0] if masks and masks[0].dtype != bool else _NO_BIAS
        allowed = masks[0] if masks and masks[0].dtype == bool else _NO_MASK
        job = query, key, value, bias, allowed, is_causal, scale, gumbels, by_head[index], result
        if threads == 1:
            _share(0, 1, *job)
            continue
        with _all_threads:
            _start_pool()
            before = numba.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            _shares(threads, *job)
            numba.set_num_threads(before)


@functools.cache
def _start_pool() -> None:
    """On a thread of its own: numba resets the OpenMP thread count of the one that starts it."""
    with ThreadPoolExecutor(1) as aside:
        aside.submit(numba.get_num_threads).result()
    _shares.compile((numba.intp, *_JOB))
    _shares.disable_compile()


def _array(kind: Any, axes: int, readonly: bool = True) -> Any:
    return numba.types.Array(kind, axes, "A", readonly=readonly)


_FLOATS = _array(numba.float32, 4)
_JOB = (
    *[_FLOATS] * 4,
    _array(numba.boolean, 4),
    numba.boolean,
    numba.float32,
    _FLOATS,
    _FLOATS,
    _array(numba.float32, 4, readonly=False),
)
"""One signature for every layout, so that the kernel is compiled once."""

# The parts allocate nothing, so they go without reference counts, which threads would fight over.
_part = numba.njit(_nrt=False, error_model="numpy")


@numba.njit
def _table(rows: int) -> np.ndarray:
    """Zeros, ``(rows, LANES)``, with each row on cache lines of its own."""
    flat = np.zeros((rows + 1) * LANES, np.float32)
    first = -np.int64(flat.ctypes.data) % 64 // 4
    return flat[first : first + rows * LANES].reshape(rows, LANES)


@_part
def _is_finite(values: np.ndarray) -> bool:
    finite = True
    for i in range(len(values)):
        finite &= abs(values[i]) < np.float32(np.inf)
    return finite


@_part
def _pack_keys(k: np.ndarray, packed: np.ndarray) -> bool:
    """Copies a head's keys out from among the other heads'. Tells whether all are finite."""
    finite = True
    for key in range(len(k)):
        row = dense(k[key])
        finite &= _is_finite(row)
        for i in range(len(row)):
            packed[key, i] = row[i]
    return finite


@_part
def _pack_queries(q: np.ndarray, scale: float, panel: np.ndarray, live: np.ndarray) -> None:
    for lane in range(len(q)):
        row = dense(q[lane])
        live[lane] = 1 if _is_finite(row) else np.nan
        for i in range(len(row)):
            panel[i, lane] = row[i] * scale


@_part
def _score(panel: np.ndarray, packed: np.ndarray, keys: int, scores: np.ndarray) -> None:
    for first in range(0, keys, _ROWS):
        block = packed[first : first + _ROWS]
        a = b = c = d = e = f = full(0)
        for i in range(len(panel)):
            queries = load(panel, i)
            a = multiply_add(queries, full(block[0, i]), a)
            b = multiply_add(queries, full(block[1, i]), b)
            c = multiply_add(queries, full(block[2, i]), c)
            d = multiply_add(queries, full(block[3, i]), d)
            e = multiply_add(queries, full(block[4, i]), e)
            f = multiply_add(queries, full(block[5, i]), f)
        for row, sums in enumerate((a, b, c, d, e, f)):
            store(scores, first + row, sums)


@_part
def _add_bias(scores: np.ndarray, bias: np.ndarray, live: np.ndarray) -> None:
    """A stretch of keys at a time, so that their scores stay in the nearest cache."""
    for first in range(0, len(scores), _STRETCH):
        part = scores[first : first + _STRETCH]
        for lane in range(len(bias)):
            row, usable = bias[lane, first:], True
            for key in range(len(part)):
                part[key, lane] += row[key]
                usable &= row[key] < np.float32(np.inf)
            if not usable:
                live[lane] = np.nan


@_part
def _forbid(scores: np.ndarray, allowed: np.ndarray) -> None:
    for first in range(0, len(scores), _STRETCH):
        part = scores[first : first + _STRETCH]
        for lane in range(len(allowed)):
            row = allowed[lane, first:]
            for key in range(len(part)):  # A branch would be mispredicted.
                part[key, lane] += _PENALTIES[np.uint8(row[key])]


@_part
def _level(scores: np.ndarray, top: np.ndarray, live: np.ndarray) -> None:
    """Takes off each query's best score: under a mask of -1e38 the variates would round away."""
    best = full(-np.inf)
    for key in range(len(scores)):
        best = if_greater(load(scores, key), best, load(scores, key), best)
    store(top, 0, best)
    for key in range(len(scores)):
        store(scores, key, multiply_add(best, full(-1), load(scores, key)))
    for lane in range(LANES):
        live[lane] *= top[0, lane] > -np.inf


@_part
def _pick(scores: np.ndarray, variates: np.ndarray, picks: np.ndarray) -> None:
    """Two draws at a time, so that neither waits for its own last comparison."""
    for one in range(0, len(picks), 2):
        two = min(one + 1, len(picks) - 1)
        best_one = best_two = full(-np.inf)
        key_one = key_two = here = full(0)
        for key in range(len(scores)):
            raised = add(load(scores, key), full(variates[one, key]))
            key_one = if_greater(raised, best_one, here, key_one)
            best_one = if_greater(raised, best_one, raised, best_one)
            if two > one:
                raised = add(load(scores, key), full(variates[two, key]))
                key_two = if_greater(raised, best_two, here, key_two)
                best_two = if_greater(raised, best_two, raised, best_two)
            here = add(here, full(1))
        store(picks, two, key_two)
        store(picks, one, key_one)


@_part
def _average(
    v: np.ndarray, picks: np.ndarray, weights: np.ndarray, live: np.ndarray, out: np.ndarray
) -> None:
    for lane in range(len(out)):
        total = dense(out[lane])
        for i in range(len(total)):
            total[i] = 0
        for draw in range(len(picks)):
            row, share = dense(v[np.intp(picks[draw, lane])]), weights[draw] * live[lane]
            for i in range(len(total)):
                total[i] += share * row[i]


@numba.njit((numba.intp, numba.intp, *_JOB), nogil=True, cache=True)
def _share(
    thread: int,
    threads: int,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    bias: np.ndarray,
    allowed: np.ndarray,
    is_causal: bool,
    scale: float,
    variates: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """One thread's panels: a run of whole heads, or else every so many panels of each head."""
    rows, heads, queries, width = q.shape
    blocks, whole = (k.shape[2] + _ROWS - 1) // _ROWS, rows * heads // threads
    packed, live = np.zeros((blocks * _ROWS, width), np.float32), np.ones(LANES, np.float32)
    panel, table = _table(width), _table(blocks * _ROWS)
    top, picks = _table(1), _table(weights.shape[3])
    for job in range(rows * heads):
        shared = job >= whole * threads
        if not shared and job // whole != thread:
            continue
        row, head = divmod(job, heads)
        shares = weights[row, head, 0]
        own_picks = picks[: np.count_nonzero(shares)]
        finite = _pack_keys(k[row, head * k.shape[1] // heads], packed)
        for first in range(shared * thread * LANES, queries, (threads if shared else 1) * LANES):
            last = min(first + LANES, queries)
            keys = min(last, k.shape[2]) if is_causal else k.shape[2]
            _pack_queries(q[row, head, first:last], scale, panel, live)
            _score(panel, packed, keys, table)
            scores = table[:keys]
            if bias.size:
                _add_bias(scores, bias[row, head, first:last], live)
            if allowed.size:
                _forbid(scores, allowed[row, head, first:last])
            for key in range(first, keys if is_causal else 0):
                scores[key, : key - first] = -np.inf
            if bias.size or allowed.size or is_causal:
                _level(scores, top, live)
            if not finite:
                live[:] = np.nan
            _pick(scores, variates[row, head], own_picks)
            values = v[row, head * v.shape[1] // heads]
            _average(values, own_picks, shares, live, out[row, head, first:last])


@numba.njit(nogil=True, cache=True, parallel=True)
def _shares(
    threads: int,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    bias: np.ndarray,
    allowed: np.ndarray,
    is_causal: bool,
    scale: float,
    variates: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        part = np.intp(thread)
        _share(part, threads, q, k, v, bias, allowed, is_causal, scale, variates, weights, out)
