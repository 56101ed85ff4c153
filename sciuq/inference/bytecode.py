"""Reads a function's bytecode: which names it uses, and what it changes as it runs."""

import dis
from collections import deque
from collections.abc import Container, Hashable, Iterator
from types import CodeType
from typing import TypeAlias

Target: TypeAlias = tuple[Hashable, ...]
"""A variable, and the attributes and constant keys that lead on from it, as in ``log["calls"]``."""

_VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_NAME")
_GROWING = frozenset({"append", "appendleft", "extend", "insert", "add", "setdefault", "update"})
"""Methods of lists, sets and dictionaries."""
_NONE: Target = ()
GROWN = object()
"""Ends a target on which one of those is called. Another kind of object may have such a method too."""
COUNTED = object()
"""Ends a target that is assigned from itself: a counter, or else weights that are cast or copied."""


def is_changed(value: object, within: Container[Target]) -> bool:
    """Whether the value as a whole is a target, given the targets within it."""
    grows = (GROWN,) in within and isinstance(value, list | deque | set | dict)
    counts = (COUNTED,) in within and isinstance(value, int | float | list)
    return () in within or grows or counts


def nested(code: CodeType) -> Iterator[CodeType]:
    """It and the functions, lambdas and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def globals_read(code: CodeType) -> set[str]:
    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def names_used(code: CodeType) -> set[str]:
    """Of globals and attributes alike."""
    return {name for part in nested(code) for name in part.co_names}


def targets(code: CodeType) -> set[Target]:
    """What it assigns to, or adds to, that outlives a call: its counters, logs and caches."""
    return {target for part in nested(code) for target in _targets(part)}


def _targets(code: CodeType) -> Iterator[Target]:
    """``a``, ``a.b`` and ``a.b[c]`` start at one place in the source, which ties their steps together."""
    reached: dict[object, Target] = {}
    read: set[tuple[object, Target]] = set()
    key: Target = ()
    last: Target = ()
    for step in dis.get_instructions(code):
        name, (line, _, column, _) = step.opname, step.positions or dis.Positions()
        before, loaded, stored = reached.get((line, column), ()), _NONE, _NONE
        constant = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if name.startswith(_VARIABLES):
            loaded = (step.argval,)
        elif name in ("STORE_GLOBAL", "STORE_DEREF"):
            stored = (step.argval,)
        elif before and name in ("LOAD_ATTR", "LOAD_METHOD"):
            loaded = (*before, step.argval)
            if step.argval in _GROWING:
                yield (*before, GROWN)
        elif before and name == "STORE_ATTR":  # ``a.b += 1`` has reached ``a.b`` already.
            stored = before if before[1:][-1:] == (step.argval,) else (*before, step.argval)
        elif before and (name == "BINARY_SUBSCR" or step.argrepr == "[]"):
            loaded = (*before, *key)
        elif before and name in ("STORE_SUBSCR", "STORE_SLICE"):
            yield (*before, *key)
        elif last and isinstance(constant, tuple) and constant[-1:] == ("out",):
            yield last  # As in ``np.add(x, y, out=buffer)``.
        if stored:
            yield (*stored, COUNTED) if (line, stored) in read else stored
        if last := loaded:
            reached[line, column] = loaded
            read.add((line, loaded))
        if name != "COPY":  # ``a[0] += 1`` copies its operands before it looks them up.
            is_constant = name in ("LOAD_CONST", "LOAD_SMALL_INT")
            key = (constant,) if is_constant and isinstance(constant, str | int) else ()
