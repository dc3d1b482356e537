"""Messages and progress bars. They go to standard error, so that standard output holds only results."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

Advance = Callable[[int], None]
SECONDS_BETWEEN_LOG_LINES = 30
SECONDS_OF_SILENCE_AT_THE_START = 1.0

_speaker = ""


@cache
def _console() -> "Console":
    from rich.console import Console  # Slow to import, and `data show` has no use for it.

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    # Under torchrun every rank would say the same, so only the first speaks.
    console.quiet = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0"
    return console


@contextmanager
def speaking_as(speaker: str) -> Iterator[None]:
    """For a rank that has work of its own: it speaks, and each line says who did."""
    global _speaker
    before = _speaker, _console().quiet
    _speaker, _console().quiet = speaker, False
    try:
        yield
    finally:
        _speaker, _console().quiet = before


@contextmanager
def breaking_silence() -> Iterator[None]:
    """Say that work has begun, unless something else is said soon."""

    def speak() -> None:
        if not _console.cache_info().currsize:
            say("Starting, which takes a few seconds.")

    timer = threading.Timer(SECONDS_OF_SILENCE_AT_THE_START, speak)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def printable(text: str) -> str:
    """Spell out control characters, which text from a file or a model could use to drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    _console().print(_speaker + printable(message.lstrip("\n") if _speaker else message))


def warn(message: str) -> None:
    _console().print(f"{_speaker}Warning: {printable(message)}", style="yellow")


@contextmanager
def bar(label: str, total: int) -> Iterator[Advance]:
    """Show a bar on a terminal, and occasional lines in a log. Yields the function that advances it."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    started = logged = time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    live = _console().is_terminal and not _speaker
    with Progress(
        *columns, TimeRemainingColumn(), console=_console(), transient=True, disable=not live
    ) as bars:
        task = bars.add_task(printable(label), total=total)

        def advance(amount: int) -> None:
            nonlocal logged
            bars.advance(task, amount)
            if not live and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
                logged = time.monotonic()
                say(f"  {label}: {bars.tasks[0].percentage:.0f}%")

        yield advance
    say(f"  {label}: done in {time.monotonic() - started:.0f} s")
