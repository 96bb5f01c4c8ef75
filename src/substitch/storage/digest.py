"""SHA-256 digests of files and of settings."""

import hashlib
from functools import lru_cache
from pathlib import Path

from pydantic_core import to_json


def compute_file_digest(path: Path) -> str:
    """Return the digest of a file's contents. An unchanged file is read once per process."""
    return _read_digest(path, get_file_signature(path))


def get_file_signature(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever a file is rewritten or replaced."""
    stat = path.stat()
    return (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=65536)
def _read_digest(path: Path, _signature: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_cache_key(*parts: object) -> str:
    """Return a machine-independent, 24-digit hexadecimal digest of `parts` as JSON."""
    return hashlib.sha256(to_json(parts)).hexdigest()[:24]
