"""Follows a hand-written softmax to the product that makes it attention."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from sciuq.nn import ATEN_COPIES, ATEN_SOFTMAXES, is_under_vmap


def overloads(*names: str) -> frozenset[Any]:
    """Every spelling of the named operators: function, method, and ATen as exported models call."""
    found = [getattr(home, name, None) for name in names for home in (torch, F, Tensor)]
    for packet in filter(None, (getattr(torch.ops.aten, name, None) for name in names)):
        found += [packet, *(getattr(packet, overload) for overload in packet.overloads())]
    return frozenset(op for op in found if callable(op))


SOFTMAX = overloads("softmax", *ATEN_SOFTMAXES) | {torch.special.softmax}
PRODUCTS = overloads("matmul", "__matmul__", "bmm", "mm", "einsum")
_EINSUM = overloads("einsum")
COPIES = overloads(
    "to",
    *ATEN_COPIES,
    "type",
    "type_as",
    "float",
    "double",
    "half",
    "bfloat16",
    "clone",
    "contiguous",
    "dropout",
    "masked_fill",
    "nan_to_num",
    "reshape",
)

Redraw = Callable[[Tensor, Callable[[], Tensor]], Tensor]
"""Replaces attention weights ``(..., queries, keys)``. It may ask for the values, ``(..., keys, width)``."""


class _KeyAxis(NamedTuple):
    size: int
    stride: int


class SoftmaxTracker:
    """Remembers, for the memory that holds each softmax, along which axis it sums to one.

    A view keeps that axis's size and stride, so transposes and reshapes need no handling.
    """

    def __init__(self) -> None:
        self._axes = WeakIdKeyDictionary()

    def softmax(self, result: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Notes the result of a softmax with these arguments."""
        axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
        if axis is not None and result.ndim > 1:
            self._remember(result, axis)

    def copied(self, result: Any, original: Any) -> None:
        """Notes a cast or a copy, which is a softmax if the original is."""
        axis = self._axis(original)
        if axis is None or not isinstance(result, Tensor) or self._axis(result) is not None:
            return
        if result.shape[axis:] == original.shape[axis:]:
            self._remember(result, axis)

    def product(self, func: Any, args: tuple[Any, ...], redraw: Redraw) -> tuple[Any, ...]:
        """The arguments of a product, with any softmax that averages the other operand redrawn."""
        if func not in _EINSUM:
            return self._matmul(args, redraw) if len(args) == 2 else args
        packed = len(args) == 2 and isinstance(args[1], list | tuple)
        operands = args[1] if packed else args[1:]
        if not isinstance(args[0], str) or len(operands) != 2:
            return args
        operands = self._einsum(args[0], list(operands), redraw)
        return (args[0], operands) if packed else (args[0], *operands)

    def _matmul(self, args: tuple[Any, ...], redraw: Redraw) -> tuple[Any, ...]:
        left, right = args
        if self._averages(left, -1):
            return redraw(left, lambda: right if right.ndim > 1 else right[:, None]), right
        if self._averages(right, -2):
            return left, redraw(right.mT, lambda: torch.atleast_2d(left).mT).mT
        return args

    def _einsum(self, equation: str, operands: list[Tensor], redraw: Redraw) -> list[Tensor]:
        """The two operands, with the first that is a softmax over the summed index redrawn."""
        given, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
        terms = given.split(",")
        if not arrow:
            result = "".join(index for index in given if given.count(index) == 1)
        for side, weights in enumerate(operands):
            key_axis = self._axis(weights)
            if key_axis is None:
                continue
            own = _spelt_out(terms[side], weights.ndim)
            other = terms[1 - side]
            is_summed = own[key_axis] in other and own[key_axis] not in result + "."
            if self._averages(weights, key_axis if is_summed else None):
                query_axis = _query_axis(own, other)
                values = partial(_as_values, operands[1 - side], other, own, query_axis, key_axis)
                operands[side] = _redrawn(weights, query_axis, key_axis, redraw, values)
                break
        return operands

    def _averages(self, operand: Any, summed: int | None) -> bool:
        """Whether the product sums over a softmax's own axis.

        A softmax that is summed over another axis assigns points to groups, as Transolver's slices
        do. It is not attention, then or later.
        """
        axis = self._axis(operand)
        if axis is not None and axis != summed:
            del self._axes[_memory(operand)]
        return axis is not None and axis == summed

    def _remember(self, tensor: Tensor, axis: int) -> None:
        self._axes[_memory(tensor)] = _KeyAxis(tensor.shape[axis], tensor.stride(axis))

    def _axis(self, tensor: Any) -> int | None:
        """The softmax axis of a tensor, counted from the end, if it has one."""
        known = self._axes.get(_memory(tensor)) if isinstance(tensor, Tensor) else None
        if known is not None and tensor.ndim > 1:
            for axis in range(-1, -tensor.ndim - 1, -1):
                if known == (tensor.shape[axis], tensor.stride(axis)):
                    return axis
        return None


def _spelt_out(term: str, axes: int) -> str:
    """An einsum's term with one character an axis: its ellipsis is so many dots."""
    return term.replace(".", "." * (axes - len(term) + 1))


def _query_axis(weights_term: str, values_term: str) -> int | None:
    """The last axis that the weights have and the values lack, counted from the end."""
    for axis in range(-1, -len(weights_term) - 1, -1):
        if weights_term[axis] not in values_term + ".":
            return axis
    return None


def _redrawn(
    weights: Tensor, query: int | None, key: int, redraw: Redraw, values: Callable[[], Tensor]
) -> Tensor:
    """Moves these axes of the weights to the end, redraws them, and moves them back."""
    if query is None:
        one_query = weights.movedim(key, -1).unsqueeze(-2)
        return redraw(one_query, values).squeeze(-2).movedim(-1, key)
    drawn = redraw(weights.movedim((query, key), (-2, -1)), values)
    return drawn.movedim((-2, -1), (query, key))


def _as_values(values: Tensor, term: str, weights: str, query: int | None, key: int) -> Tensor:
    """An einsum's other operand, with the batch axes of its weights, then keys, then all the rest."""
    own = _labels(_spelt_out(term, values.ndim))
    theirs = _labels(weights)
    batch = [label for axis, label in enumerate(theirs, -len(theirs)) if axis not in (query, key)]
    leading = [*batch, theirs[key]]
    axes = [own.index(label) for label in leading if label in own]
    shape = [values.shape[own.index(label)] if label in own else 1 for label in leading]
    return values.movedim(axes, list(range(len(axes)))).reshape(*shape, -1)


def _labels(term: str) -> list[str]:
    """The axes of an ellipsis are told apart by counting from its end."""
    return [str(term.count(".", i)) if index == "." else index for i, index in enumerate(term)]


def _memory(tensor: Tensor) -> object:
    has_storage = tensor.layout == torch.strided and not is_under_vmap(tensor)
    return tensor.untyped_storage() if has_storage else tensor
