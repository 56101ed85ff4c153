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
    """The blocks that are distilled."""

    paths: tuple[str, ...]
    """Of the blocks, in the order that they run."""
    forms: tuple[Form, ...]
    obstacle: str | None
    """Why the blocks must stay, if they must."""


class _Call(NamedTuple):
    """What one call of a module showed."""

    tokens: Tensor
    """Their shape alone."""
    keeps_shape: bool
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
    lists = _module_lists(model, path)
    calls = _calls(model, run, 1, lists)
    calls_on_two = _calls(model, run, 2, lists)
    blocks = [name for name, own_calls in calls.items() if _is_block(own_calls)]
    stacks = _innermost_stacks(lists, blocks)
    if not stacks:
        raise ValueError(
            f"{'The model' if path is None else path} has no block stack: a ModuleList or Sequential "
            "of two or more blocks, each of which runs once, attends where sciuq can see it, and "
            "keeps its tokens' shape. Use calibrate alone, which works on any model."
        )
    paths = tuple(name for name in blocks if any(name in stack for stack in stacks))
    forms = tuple(Form.of(calls[name][0].tokens, calls_on_two[name][0].tokens) for name in paths)
    unbroken = len(stacks) == 1 and _ran_in_a_row(paths, list(calls))
    return Stack(paths, forms, _obstacle([calls[name][0] for name in paths], forms, unbroken))


def is_plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a block is given tokens, and no mask or condition beside them."""
    leaves = tree_leaves((args, kwargs))
    if not leaves or not isinstance(leaves[0], Tensor):
        return False
    return all(leaf is None or leaf is False for leaf in leaves[1:])


def _module_lists(model: nn.Module, path: str | None) -> dict[str, list[str]]:
    """The paths of the children of each container, or of the one at ``path``."""
    lists = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.ModuleList | nn.Sequential | nn.ModuleDict):
            lists[name] = [f"{name}.{key}".lstrip(".") for key, _ in module.named_children()]
    if path is None:
        return lists
    if path not in lists:
        nearest = difflib.get_close_matches(str(path), lists, 3, cutoff=0)
        raise ValueError(
            f"blocks={path!r} is no ModuleList or Sequential of the model. Give the path of one"
            + (f", such as {', '.join(map(repr, nearest))}." if nearest else "; it has none.")
        )
    return {path: lists[path]}


def _is_block(calls: list[_Call]) -> bool:
    """Whether a module runs once, keeps its tokens' shape, and attends."""
    return len(calls) == 1 and calls[0].keeps_shape and bool(calls[0].queries)


def _innermost_stacks(lists: dict[str, list[str]], blocks: list[str]) -> list[list[str]]:
    """The blocks of each list that has two or more, unless one of them holds such a list itself."""
    stacks = {}
    for name, children in lists.items():
        found = [block for block in blocks if block in children]
        if len(found) > 1:
            stacks[name] = found

    def holds_a_stack(block: str) -> bool:
        return any(name == block or name.startswith(f"{block}.") for name in stacks)

    return [stack for stack in stacks.values() if not any(map(holds_a_stack, stack))]


def _ran_in_a_row(paths: tuple[str, ...], ran: list[str]) -> bool:
    """Whether no other child of the blocks' list ran between them."""
    parent = paths[0].rpartition(".")[0]
    siblings = [name for name in ran if name.rpartition(".")[0] == parent]
    first = siblings.index(paths[0])
    return tuple(siblings[first : first + len(paths)]) == paths


def _obstacle(calls: list[_Call], forms: tuple[Form, ...], unbroken: bool) -> str | None:
    """Why one kernel cannot stand in for these blocks, if it cannot."""
    if len({form.width for form in forms}) > 1:
        return "they have several widths"
    if not unbroken or len({call.tokens.shape for call in calls}) > 1:
        return "other layers lie between them"
    if not all(call.plain for call in calls):
        return "they take or give more than tokens, such as a mask or a condition"
    token_count = forms[0].flat(calls[0].tokens).shape[1]
    if any(call.queries != {token_count} for call in calls):
        return "they attend within windows, or along one axis"
    return None


def _calls(
    model: nn.Module, run: Callable[[nn.Module, int], Any], rows: int, lists: dict[str, list[str]]
) -> dict[str, list[_Call]]:
    """Of each module in the lists, in the order that they ended."""
    twin = twin_of(model)
    recorder = AttentionRecorder(1, EVERY_LAYER)
    calls = defaultdict(list)

    def add_hooks(path: str) -> None:
        earlier: set[str] = set()  # The attentions that ran before this module began.

        def before(*_: Any) -> None:
            earlier.update(recorder.statistics)

        def after(_: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
            given, returned = first_tensor((args, kwargs)), first_tensor(result)
            if given is None or returned is None:
                return
            are_tokens = given.ndim > 2 and given.is_floating_point()
            own = [x for name, x in recorder.statistics.items() if name not in earlier]
            call = _Call(
                tokens=torch.empty(given.shape, device="meta"),
                keeps_shape=are_tokens and given.shape == returned.shape,
                plain=is_plain(args, kwargs) and result is returned,
                queries={statistic.shape[-1] for statistic in own},
            )
            calls[path].append(call)

        module = twin.get_submodule(path)
        module.register_forward_pre_hook(before)
        module.register_forward_hook(after, with_kwargs=True)

    for children in lists.values():
        for path in children:
            add_hooks(path)
    with torch.no_grad():
        recorder.recording(lambda model: run(model, rows))(twin)
    return calls
