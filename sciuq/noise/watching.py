"""What the function modes share that watch a model's call."""

from contextlib import AbstractContextManager
from typing import Any, Self

from torch.overrides import TorchFunctionMode

from sciuq.nn import eager_on_this_thread


class EagerMode(TorchFunctionMode):
    """While it is entered, this thread runs the compiled parts of a model uncompiled.

    The compiler would trace the mode itself, and ``flex_attention`` calls it even when eager.
    """

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[AbstractContextManager[None]] = []

    def __enter__(self) -> Self:
        self._entries.append(eager_on_this_thread())
        self._entries[-1].__enter__()
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._entries.pop().__exit__(None, None, None)
