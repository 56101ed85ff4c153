"""Shows how far a long job is, and how long it will take."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

_LOG_SECONDS = 60.0
"""The least time between two lines of progress in a log."""


def printable(text: str) -> str:
    """With its control characters spelled out, so that no name in it can steer a terminal."""
    return "".join(
        letter if letter.isprintable() or letter in "\n\t" else repr(letter)[1:-1]
        for letter in text
    )


class _TextConsole(Console):
    """Every string that it prints is `printable`."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def messages() -> Console:
    """For messages, on the error stream. Names in them stay text."""
    return _TextConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def bars(shown: Console) -> Progress:
    """Progress bars with the time left. Only a terminal shows them."""
    return Progress(
        *Progress.get_default_columns(),
        "left",
        console=shown,
        transient=True,
        speed_estimate_period=math.inf,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not shown.is_interactive,
    )


@contextmanager
def progress(label: str | None, total: int) -> Iterator[Callable[[], None]]:
    """A bar in a terminal, and a line a minute in a log. It gives the function that advances it."""
    if label is None:
        yield lambda: None
        return
    shown = messages()
    logged = time.monotonic()
    with bars(shown) as bar:
        job = bar.add_task(label, total=total)

        def advance() -> None:
            nonlocal logged
            bar.advance(job)
            if bar.disable and time.monotonic() - logged >= _LOG_SECONDS:
                logged = time.monotonic()
                task = bar.tasks[0]
                seconds_left = (task.elapsed or 0) * (total / task.completed - 1)
                left = timedelta(seconds=round(seconds_left))
                shown.print(f"{label}: {task.percentage:.0f}%, {left} left")

        yield advance
