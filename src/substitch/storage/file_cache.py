"""An in-memory cache of parsed files, invalidated when a file changes."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from substitch.core.errors import InputError, Problem
from substitch.storage.digest import get_file_signature


def get_file_signatures(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    """Return the signature of each path that exists."""
    signatures = {}
    for path in paths:
        with suppress(OSError):
            signatures[path] = get_file_signature(path)
    return signatures


class FileCache[Value]:
    """Calls `parse` once for each version of a file. Thread-safe."""

    def __init__(self, parse: Callable[[Path], Value]) -> None:
        self._parse = parse
        self._entries: dict[Path, tuple[tuple[int, ...], Value | InputError]] = {}
        self._lock = threading.Lock()

    def read(self, paths: Iterable[Path]) -> tuple[dict[Path, Value], list[Problem]]:
        """Return the contents of the valid files, and the problems of the others."""
        values, problems, entries = {}, list[Problem](), {}
        with self._lock:
            for path, signature in get_file_signatures(paths).items():
                cached_signature, value = self._entries.get(path, (None, None))
                if value is None or cached_signature != signature:
                    try:
                        value = self._parse(path)
                    except InputError as error:
                        value = error
                entries[path] = (signature, value)
                if isinstance(value, InputError):
                    problems += value.problems
                else:
                    values[path] = value
            self._entries = entries
        return values, problems
