"""The worker process that runs every local job, for the commands and for the job queue."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

lazy from joblib.externals.loky import ProcessPoolExecutor

from substitch.core.progress import Advance, use_display

_PROGRESS_INTERVAL_S = 0.25
_POLL_INTERVAL_S = 0.02
_START_LOCK = threading.Lock()


@dataclass(frozen=True)
class ProgressEvent:
    """The completed fraction of a job's outermost task."""

    description: str
    progress: float


@dataclass(frozen=True)
class LogEvent:
    """A message that a job logged."""

    level: int
    message: str


type Event = ProgressEvent | LogEvent


class WorkerProcess:
    """A process that starts on demand, runs one function at a time and exits with its parent.

    Args:
        environment: Environment variables to add for the process.
        idle_timeout_s: The idle time after which it exits, until the next `run`.
        new_session: Whether to detach it from the terminal, so that Ctrl-C does not fail its job.
    """

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        *,
        idle_timeout_s: float | None = None,
        new_session: bool = False,
    ) -> None:
        self.is_closed = False
        self._environment = {**(environment or {}), "PYTHONSAFEPATH": "1"}
        self._idle_timeout_s, self._new_session = idle_timeout_s, new_session
        self._executor: Any = None
        self._pid: int | None = None  # set only while a job runs, so that it is never stale

    def run(
        self, function: Callable[[], object], on_event: Callable[[Event], None] | None = None
    ) -> None:
        """Call the picklable `function` in the process, and pass its events to `on_event`.

        Raises what `function` raises, or `BrokenExecutor` if the process dies.
        """
        future = self._submit_job(function, on_event is not None)
        try:
            while not future.done() or self._connection.poll():
                if self._connection.poll(_POLL_INTERVAL_S):
                    if isinstance(message := self._connection.recv(), int):
                        self._pid = message
                    elif on_event:
                        on_event(message)
            future.result()
        except BrokenExecutor:
            self.close()
            raise
        finally:
            self._pid = None

    def close(self) -> None:
        """Kill the process and its descendants. Any thread may call this."""
        with _START_LOCK:
            self.is_closed = True
            executor, self._executor = self._executor, None
        if pid := self._pid:
            _kill_process_group(pid)
        if executor:
            executor.shutdown(kill_workers=True)

    def _submit_job(self, function: Callable[[], object], send_events: bool) -> Any:
        with _START_LOCK, _enable_safe_path():
            if self.is_closed:
                raise BrokenExecutor("The worker process is closed.")
            if self._executor:
                with suppress(BrokenExecutor):  # the process died while idle, so replace it
                    return self._executor.submit(_run_job, function, send_events)
            self._connection, child_connection = Pipe()
            self._executor = ProcessPoolExecutor(
                max_workers=1,
                timeout=self._idle_timeout_s,
                initializer=_initialize_worker,
                initargs=(child_connection, self._new_session),
                env=self._environment,
            )
            return self._executor.submit(_run_job, function, send_events)


@contextmanager
def _enable_safe_path() -> Iterator[None]:
    """Keep the current directory off `sys.path` in the resource trackers that loky starts."""
    previous = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if not previous:
            del os.environ["PYTHONSAFEPATH"]


def _kill_process_group(leader_pid: int) -> None:
    if os.name == "posix":
        with suppress(OSError):  # only a `new_session` worker leads a group
            os.killpg(leader_pid, signal.SIGKILL)


class _EventSender(logging.Handler):
    """Sends log messages and progress from the worker process to its parent."""

    connection: Connection
    _task_depth = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.connection.send(LogEvent(record.levelno, record.getMessage()))

    @contextmanager
    def report_task(self, description: str, total: float) -> Iterator[Advance]:
        """Send the progress of a task, unless it is nested in another."""
        completed, sent_at, is_nested = 0.0, 0.0, self._task_depth > 0

        def advance_task(amount: float) -> None:
            nonlocal completed, sent_at
            completed += amount
            if not is_nested and time.monotonic() - sent_at > _PROGRESS_INTERVAL_S:
                self.connection.send(ProgressEvent(description, completed / total if total else 0))
                sent_at = time.monotonic()

        advance_task(0)
        self._task_depth += 1
        try:
            yield advance_task
        finally:
            self._task_depth -= 1


def _initialize_worker(connection: Connection, new_session: bool) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            connection.recv()  # the parent never sends, so this blocks until its end closes
        _kill_process_group(os.getpid())
        os._exit(1)

    if new_session and os.name == "posix":
        os.setsid()
        os.dup2(2, 1)  # the server's standard output holds only its address
    if sys.path[0] == os.getcwd():  # noqa: PTH109
        del sys.path[0]  # loky copies it from a parent that was started with `python -m`
    _EventSender.connection = connection
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_job(function: Callable[[], object], send_events: bool) -> None:
    sender, logger = _EventSender(), logging.getLogger("substitch")
    sender.connection.send(os.getpid())
    if not send_events:
        function()
        return
    logger.handlers = [sender]
    logger.setLevel(logging.INFO)
    with use_display(sender.report_task):
        function()
