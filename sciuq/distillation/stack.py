"""Finds a model's transformer blocks, and whether one kernel can take their place."""

import difflib
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sciuq.distillation.twin import Form, first_tensor, twin_of
from sciuq.nn import tree_leaves
from sciuq.noise import EVERY_LAYER, AttentionRecorder


class Stack(NamedTuple):
    paths: tuple[str, ...]
    """Of the blocks, in the order that they run."""
    forms: tuple[Form, ...]
    obstacle: str | None
    """Why the blocks must stay, if they must."""


class _Call(NamedTuple):
    tokens: Tensor
    """Their shape alone."""
    fits: bool
    """Whether tokens of the same shape came back."""
    plain: bool
    """Whether tokens alone went in, and came back."""
    queries: set[int]
    """How many each attention within it had."""


def find_stack(model: nn.Module, run: Callable[[nn.Module, int], Any], path: str | None) -> Stack:
    """The lists of like blocks that attend, or the one at ``path``.

    Args:
        run: Calls a model on so many cases.
    """
    lists = {
        name: [f"{name}.{key}".lstrip(".") for key, _ in module.named_children()]
        for name, module in model.named_modules()
        if isinstance(module, nn.ModuleList | nn.Sequential | nn.ModuleDict)
    }
    if path is not None and path not in lists:
        nearest = difflib.get_close_matches(str(path), lists, 3, cutoff=0)
        raise ValueError(
            f"blocks={path!r} is no ModuleList or Sequential of the model. Give the path of one"
            + (f", such as {', '.join(map(repr, nearest))}." if nearest else "; it has none.")
        )
    lists = lists if path is None else {path: lists[path]}
    one, two = (_calls(model, run, rows, lists) for rows in (1, 2))
    blocks = [name for name, calls in one.items() if len(calls) == 1 and calls[0].fits]
    blocks = [name for name in blocks if one[name][0].queries]
    stacks = {name: [x for x in blocks if x in children] for name, children in lists.items()}
    stacks = {name: found for name, found in stacks.items() if len(found) > 1}
    inner = [
        s
        for s in stacks.values()
        if not any(n.startswith(f"{x}.") or n == x for x in s for n in stacks)
    ]
    if not inner:
        raise ValueError(
            f"{'The model' if path is None else path} has no block stack: a ModuleList or Sequential "
            "of two or more blocks, each of which runs once, attends where sciuq can see it, and "
            "keeps its tokens' shape. Use calibrate alone, which works on any model."
        )
    paths = tuple(name for name in blocks if any(name in stack for stack in inner))
    forms = tuple(Form.of(one[name][0].tokens, two[name][0].tokens) for name in paths)
    ran = [name for name in one if name.rpartition(".")[0] == paths[0].rpartition(".")[0]]
    unbroken = len(inner) == 1 and tuple(ran[ran.index(paths[0]) :][: len(paths)]) == paths
    return Stack(paths, forms, _obstacle([one[name][0] for name in paths], forms, unbroken))


def is_plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a block is given tokens, and no mask or condition beside them."""
    first, *others = tree_leaves((args, kwargs)) or [None]
    return isinstance(first, Tensor) and all(x is None or x is False for x in others)


def _obstacle(calls: list[_Call], forms: tuple[Form, ...], unbroken: bool) -> str | None:
    if len({form.width for form in forms}) > 1:
        return "they have several widths"
    if not unbroken or len({call.tokens.shape for call in calls}) > 1:
        return "other layers lie between them"
    if not all(call.plain for call in calls):
        return "they take or give more than tokens, such as a mask or a condition"
    if any(call.queries != {forms[0].flat(call.tokens).shape[1]} for call in calls):
        return "they attend within windows, or along one axis"
    return None


def _calls(
    model: nn.Module, run: Callable[[nn.Module, int], Any], rows: int, lists: dict[str, list[str]]
) -> dict[str, list[_Call]]:
    """Of each module in the lists, in the order that they ended."""
    twin, listener, calls = twin_of(model), AttentionRecorder(1, EVERY_LAYER), defaultdict(list)

    def watch(path: str) -> None:
        before: set[str] = set()

        def note(_: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
            x, y = first_tensor((args, kwargs)), first_tensor(result)
            if x is not None and y is not None:
                queries = {
                    h.shape[-1] for name, h in listener.statistics.items() if name not in before
                }
                fits = x.shape == y.shape and x.ndim > 2 and x.is_floating_point()
                plain = is_plain(args, kwargs) and result is y
                calls[path].append(_Call(torch.empty(x.shape, device="meta"), fits, plain, queries))

        block = twin.get_submodule(path)
        block.register_forward_pre_hook(lambda *_: before.update(listener.statistics))
        block.register_forward_hook(note, with_kwargs=True)

    for children in lists.values():
        for path in children:
            watch(path)
    with torch.no_grad():
        listener.recording(lambda model: run(model, rows))(twin)
    return calls
