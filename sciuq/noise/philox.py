"""Philox4x64-10, a counter-based generator (Salmon, Moraes, Dror and Shaw 2011, SC '11).

Each block of variates is a function of a key and of its own number, so a device makes them all at
once. NumPy's `Philox` defines the stream and serves the CPU. Other devices get the same bits from
PyTorch's integer arithmetic.
"""

import math

import numpy as np
import torch
from torch import Tensor

_MULTIPLIERS = np.array([0xD2E7470EE14C6C93, 0xCA5A826395121157], np.uint64)
_KEY_STEPS = (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)
_ROUNDS = 10
_LOW = 2**32 - 1
_BITS = 24
"""Of each variate: as many as a float32 holds."""
_IN_BLOCK = 8
"""The variates that one counter gives: two for each of its four words."""
_BLOCKS_AT_ONCE = 2**22
"""It bounds the device's memory for a draw, at under a gigabyte beside the result."""


def uniform(keys: np.ndarray, count: int, device: torch.device) -> Tensor:
    """``(row, count)`` float32 variates in [0, 1), for ``(row, 2)`` keys of uint64."""
    if device.type != "cpu":
        return uniform_by_torch(keys, count, device)
    values = np.empty((len(keys), count), np.float32)
    for row, key in zip(values, keys, strict=True):
        np.random.Generator(np.random.Philox(key=key)).random(out=row, dtype=np.float32)
    return torch.from_numpy(values)


def uniform_by_torch(keys: np.ndarray, count: int, device: torch.device) -> Tensor:
    """`uniform`, on any device. Only the keys are sent to it."""
    words = torch.from_numpy(np.vstack([_MULTIPLIERS, keys]).view(np.int64).T[..., None].copy())
    multipliers, own_keys = words.to(device, non_blocking=True).split([1, len(keys)], dim=1)
    blocks, at_once = math.ceil(count / _IN_BLOCK), max(1, _BLOCKS_AT_ONCE // max(1, len(keys)))
    values = torch.empty(len(keys), blocks, _IN_BLOCK, dtype=torch.float32, device=device)
    for first in range(0, blocks, at_once):
        last = min(first + at_once, blocks)
        counters = torch.arange(first + 1, last + 1, device=device)  # NumPy counts from 1.
        block = _blocks(counters, own_keys.clone(), multipliers)
        halves = torch.stack([block & _LOW, _high(block)], -1)
        values[:, first:last] = halves.flatten(-2) >> (32 - _BITS)
    return values.flatten(1)[:, :count].mul(2.0**-_BITS)


def centred(uniform: Tensor) -> Tensor:
    """``2u − 1``, in place, with each variate moved to the middle of its step. That is exact."""
    return uniform.mul_(2).sub_(1 - 2.0**-_BITS)


def _blocks(counters: Tensor, keys: Tensor, multipliers: Tensor) -> Tensor:
    """``(row, counter, 4)`` words. The even words are multiplied, and the odd ones mixed in."""
    even = counters.new_zeros(2, keys.shape[1], len(counters))
    odd = torch.zeros_like(even)
    even[0] = counters
    parts = _high(multipliers), multipliers & _LOW
    for _ in range(_ROUNDS):
        upper, lower = _upper_product(even, *parts), even * multipliers
        even, odd = upper.flip(0) ^ odd ^ keys, lower.flip(0)
        for key, step in zip(keys, _KEY_STEPS, strict=True):
            key += step - 2**64  # As a signed word.
    return torch.stack([even[0], odd[0], even[1], odd[1]], -1)


def _upper_product(x: Tensor, y_high: Tensor, y_low: Tensor) -> Tensor:
    """The upper word of an unsigned product, by long multiplication of the halves."""
    x_high, x_low = _high(x), x & _LOW
    middle = x_high * y_low + _high(x_low * y_low)
    carry = x_low * y_high + (middle & _LOW)
    return x_high * y_high + _high(middle) + _high(carry)


def _high(words: Tensor) -> Tensor:
    """The upper half. PyTorch's words are signed, so its shift brings in the sign."""
    return (words >> 32) & _LOW
