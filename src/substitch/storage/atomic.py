"""File operations: atomic writes, private directories, and deletion that reports what remains."""

import os
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from substitch.storage.errors import explain_os_errors

TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 12}.part"
_RETRY_DELAYS_S = (0.05, 0.15, 0.3, 0.5)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds."""
    temporary_path = path.with_name(f".{secrets.token_hex(6)}.part")
    with explain_os_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            replace_file(temporary_path, path)
        finally:
            delete_path(temporary_path)


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` atomically. Text is encoded as UTF-8, with no newline translation."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`, retrying for a second while either is open on Windows."""
    _retry_while_open(lambda: source.replace(target))


def delete_path(path: Path) -> list[Path]:
    """Delete as much of a file or directory tree as possible, and return the paths that remain.

    A missing `path` is no error, and symbolic links are not followed. A file that is open on
    Windows is retried for a second.
    """
    try:
        if path.is_dir() and not path.is_symlink():
            if remaining := [file for child in list(path.iterdir()) for file in delete_path(child)]:
                return remaining
            _retry_while_open(path.rmdir)
        else:
            _retry_while_open(path.unlink)
    except OSError:
        return [path] if os.path.lexists(path) else []
    return []


def _retry_while_open(operation: Callable[[], object]) -> None:
    for delay_s in _RETRY_DELAYS_S:
        with suppress(PermissionError):  # how Windows reports a sharing violation
            operation()
            return
        time.sleep(delay_s)
    operation()


def make_private_directory(path: Path) -> None:
    """Create the directory `path` if needed, and remove all access for group and others."""
    with explain_os_errors(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    restrict_to_owner(path)


def restrict_to_owner(path: Path) -> None:
    """Clear the group and other permissions of `path`, if this user and file system allow it."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)
