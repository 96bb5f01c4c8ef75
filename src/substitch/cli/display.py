"""Progress and log messages, on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

lazy from rich import progress
lazy from rich.console import Console

from substitch.core.progress import Advance, use_display

_LOG_INTERVAL_S = 15


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Look up `sys.stderr` on each call: Rich redirects it to print above the progress bars.
        print(prefix + record.getMessage(), file=sys.stderr)


def _create_progress_bars() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


@contextmanager
def _show_bar(bars: progress.Progress, description: str, total: float) -> Iterator[Advance]:
    """Show a task as one of `bars`, which are visible only while a task runs."""
    task_id = bars.add_task(description, total=total)
    bars.start()
    try:
        yield partial(bars.advance, task_id)
    finally:
        bars.remove_task(task_id)
        if not bars.tasks:
            bars.stop()


@contextmanager
def _log_progress(description: str, total: float) -> Iterator[Advance]:
    """Print a task's progress every `_LOG_INTERVAL_S`, for output that is not a terminal."""
    completed, printed_at = 0.0, time.monotonic()

    def advance_task(amount: float) -> None:
        nonlocal completed, printed_at
        completed += amount
        if time.monotonic() - printed_at > _LOG_INTERVAL_S:
            print(f"{description}: {completed / total:.0%}", file=sys.stderr)
            printed_at = time.monotonic()

    yield advance_task


@contextmanager
def use_terminal_display() -> Iterator[None]:
    """Show the progress and log messages of the code inside the block."""
    logger, handler = logging.getLogger("substitch"), _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    display = partial(_show_bar, _create_progress_bars()) if sys.stderr.isatty() else _log_progress
    try:
        with use_display(display):
            yield
    finally:
        logger.removeHandler(handler)
