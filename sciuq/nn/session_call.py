"""Calls an ONNX Runtime session as a function of arrays, with a case in each row."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_DTYPES = {"float": "float32", "double": "float64"}  # ONNX's other names are NumPy's.


def run_session(session: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its output, or a tuple of them, for inputs in its order or by name.

    A graph that takes one case, with an axis for it or without, is run for each row. One array of
    stacked channels is shared out among the inputs, if they hold just as many, and then the outputs
    are stacked likewise.
    """
    inputs = session.get_inputs()
    if len(args) == 1 and not kwargs and (parts := _unstacked(np.asarray(args[0]), inputs)):
        rows, _, *space = np.shape(args[0])
        outputs = _by_rows(session, parts)
        if all(list(y.shape[y.ndim - len(space) :]) == space for y in outputs):
            return np.concatenate([y.reshape(rows, -1, *space) for y in outputs], axis=1)
    else:
        names = [spec.name for spec in inputs]
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
            raise ValueError(
                f"The ONNX model takes {_described(inputs)}, but was given arrays of shape "
                f"{[np.shape(x) for x in (*args, *kwargs.values())]}. Give it one for each, as in "
                "Channels(..., call=lambda model, x: model(x[:, :4], x[:, 4:]))."
            )
        outputs = _by_rows(session, given)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _by_rows(session: Any, given: Mapping[str, Any]) -> list[np.ndarray]:
    inputs = session.get_inputs()
    feed = {spec.name: np.asarray(given[spec.name], _dtype(spec), order="C") for spec in inputs}
    # An input that fits as it is may be a constant, which every row shares.
    by_row = [spec for spec in inputs if not _fits(feed[spec.name].shape, spec)]
    if not by_row:
        return list(session.run(None, feed))
    shapes = [_row_shape(feed[spec.name], spec) for spec in by_row]
    if None in shapes or len({len(feed[spec.name]) for spec in by_row}) > 1:
        raise ValueError(
            f"The ONNX model takes {_described(inputs)}, but was given "
            f"{[x.shape for x in feed.values()]}. Correct the adapter's inputs, history or grid, or "
            "reshape them in its call. A fixed batch must be of one case."
        )
    rows = len(feed[by_row[0].name])
    own = {spec.name: shape for spec, shape in zip(by_row, shapes, strict=True)}
    for spec in inputs:  # So may one whose first axis is open.
        x = feed[spec.name]
        if spec.name not in own and _is_open(spec) and x.shape[:1] == (rows,):
            own[spec.name] = (1, *x.shape[1:])
    results = [
        session.run(None, feed | {name: feed[name][row].reshape(own[name]) for name in own})
        for row in range(rows)
    ]
    has_axis = len(by_row[0].shape) == feed[by_row[0].name].ndim
    return [
        np.concatenate(parts) if has_axis and parts[0].shape[:1] == (1,) else np.stack(parts)
        for parts in zip(*results, strict=True)
    ]


def _unstacked(x: np.ndarray, inputs: Sequence[Any]) -> dict[str, np.ndarray] | None:
    """``(case, channel, *space)`` by input, unless it is no such stack or needs no reshaping."""
    if x.ndim < 3 or (len(inputs) == 1 and _row_shape(x, inputs[0])):
        return None
    space, leading = x.shape[2:], []
    for spec in inputs:
        axes = spec.shape[: -len(space)]
        axes = axes[1:] if _is_open(spec) or axes[:1] == [1] else axes
        ends_alike = len(spec.shape) >= len(space) and _agree(space, spec.shape[-len(space) :])
        if not (ends_alike and all(isinstance(size, int) for size in axes)):
            return None
        leading.append(axes)
    widths = [math.prod(axes) for axes in leading]
    if sum(widths) != x.shape[1]:
        return None
    parts = np.split(x, np.cumsum(widths)[:-1], axis=1)
    return {
        spec.name: part.reshape(len(x), *axes, *space)
        for spec, part, axes in zip(inputs, parts, leading, strict=True)
    }


def _row_shape(x: np.ndarray, spec: Any) -> tuple[int, ...] | None:
    """The shape in which the input takes one row of ``x``, if it does."""
    shapes = [(1, *x.shape[1:]), x.shape[1:]] if x.ndim else []
    return next((shape for shape in shapes if _fits(shape, spec)), None)


def _fits(shape: Sequence[int], spec: Any) -> bool:
    """A graph that declares no axes may take any."""
    return not spec.shape or (len(shape) == len(spec.shape) and _agree(shape, spec.shape))


def _agree(shape: Sequence[int], declared: Sequence[Any]) -> bool:
    pairs = zip(shape, declared, strict=True)
    return all(size == wanted for size, wanted in pairs if isinstance(wanted, int))


def _is_open(spec: Any) -> bool:
    """Whether its first axis may have any length."""
    return bool(spec.shape) and not isinstance(spec.shape[0], int)


def _dtype(spec: Any) -> str:
    name = spec.type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(name, str(name))


def _described(inputs: Sequence[Any]) -> str:
    return " and ".join(f"{spec.name!r} of shape {tuple(spec.shape)}" for spec in inputs)
