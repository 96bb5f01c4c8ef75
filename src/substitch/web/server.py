"""`serve`: the web server, which listens on the loopback interface only."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from substitch.core.errors import InputError
from substitch.core.settings import resolve_settings
from substitch.lab.handlers import TrainingOptions
from substitch.lab.lab import Lab
from substitch.model.serialization import load_model
from substitch.study.files import resolve_study_directory
from substitch.web.app import create_app
from substitch.web.security import Tokens, load_path_prefix

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
DEFAULT_PORT = 8750


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Abort connections first, since a paused video keeps its download open indefinitely.

        Requests that were received in full, such as an edit, are still handled.
        """
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def _log_url(url: str) -> None:
    logger.warning("Substitch is at %s", url)  # lower levels are hidden by default


def serve(
    study: Path | str,
    model: Path | str | None = None,
    *,
    port: int | None = None,
    preset: str = "default",
    seed: int = 0,
    changes: Mapping[str, object] | None = None,
    weights: Path | str | None = None,
    announce: Callable[[str], object] = _log_url,
) -> None:
    """Serve a study's page until Ctrl-C or SIGTERM. Unfinished jobs resume at the next start.

    Args:
        study: The study directory. It may be empty, read-only, or have errors.
        model: A model to use until the page trains one. By default the last that the page trained.
        port: By default 8750 if that is free. With 0, any free port.
        preset: As in `train`, for training and evaluation started from the page.
        seed: Likewise.
        changes: Likewise.
        weights: Likewise.
        announce: Called with the page's URL, including its token, once the server is ready.
    """
    resolve_settings(preset, changes, seed=seed, weights=weights)  # validates them before any job
    model_path, weights_path = (Path(p).absolute() if p else None for p in (model, weights))
    options = TrainingOptions(preset, seed, dict(changes or {}), weights_path)
    stop = threading.Event()
    with run_server(Path(study), model_path, port, options) as url, _handle_signals(stop.set):
        announce(url)
        while not stop.wait(0.5):  # on Windows, signals do not interrupt a wait with no timeout
            pass


@contextmanager
def run_server(
    study: Path, model: Path | None, port: int | None, options: TrainingOptions
) -> Iterator[str]:
    """Serve a study from a background thread, and yield the page's URL."""
    directory = resolve_study_directory(study)
    if model:
        load_model(model)
    lab, tokens = Lab(directory, model, options), Tokens(load_path_prefix(directory))
    with _open_socket(port) as listener, lab.run_jobs():
        config = uvicorn.Config(
            create_app(lab, tokens),
            log_config=None,
            access_log=False,  # it would record the token
            proxy_headers=False,
            lifespan="off",
            ws="none",
        )
        server = _Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}{tokens.path_prefix}/?token={tokens.full}"
        finally:
            server.should_exit = True
            thread.join()


def _open_socket(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _open_socket(0)
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}).",
            "Choose another with --port, or leave it out.",
        ) from error


@contextmanager
def _handle_signals(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on SIGINT or SIGTERM. Handlers can be installed only in the main thread."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: callback()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
