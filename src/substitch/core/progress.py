"""Progress reporting. The library reports tasks, and the CLI or the job queue displays them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

type Advance = Callable[[float], None]
type Display = Callable[[str, float], AbstractContextManager[Advance]]
"""Takes a task's description and total, and yields a callback that adds to its progress."""

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def use_display(display: Display) -> Iterator[None]:
    """Send the tasks that this thread starts inside the block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def start_task(description: str, total: float) -> AbstractContextManager[Advance]:
    """Start a task. The block passes each completed part of `total` to the yielded callback."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda _amount: None)


def track_progress[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield each item, as one step of a task."""
    with start_task(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
