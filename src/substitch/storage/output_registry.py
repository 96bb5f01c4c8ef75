"""This user's index of output directories by video, which a withdrawal searches.

It is in the cache root, and clearing the cache keeps it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from substitch.storage import cache
from substitch.storage.atomic import delete_path, write_file
from substitch.storage.digest import compute_cache_key
from substitch.storage.output import (
    RECORD_NAME,
    STAGING_NAME,
    OutputRecord,
    lock_directory,
    read_record,
)

_AREA = "output-registry"


def register_output(directory: Path, video_digests: Iterable[str]) -> None:
    """Record that `directory` is about to receive data derived from `video_digests`."""
    encoded_path = os.fsencode(directory.resolve())
    digests = " ".join(sorted(set(video_digests)))
    entry = cache.get_area_directory(_AREA) / compute_cache_key(encoded_path.hex(), digests)
    write_file(entry, digests.encode() + b"\n" + encoded_path)


def find_outputs(digests: Iterable[str]) -> list[Path]:
    """Return the output directories that hold data derived from any of the videos `digests`.

    This includes one that has been renamed, or whose parent has.
    """
    videos = set(digests)
    return sorted({found for _, path in _read_entries(videos) for found in _locate(path, videos)})


def find_missing_outputs(digests: Iterable[str]) -> list[Path]:
    """Return the former paths of such directories that the user has since moved or deleted."""
    videos = set(digests)
    paths = {path for _, path in _read_entries(videos)}
    return sorted(path for path in paths if not read_record(path) and not _locate(path, videos))


def delete_output(directory: Path) -> tuple[list[Path], list[Path]]:
    """Delete the files in `directory` that are ours and unchanged, and it too if that empties it.

    Returns:
        The deleted files, and the files that remain: edited, the user's own, or not deletable.
    """
    if not directory.is_dir():
        return [], []
    record = read_record(directory) or OutputRecord()
    deleted = list[Path]()
    with suppress(OSError), lock_directory(directory):  # fails if `directory` is read-only
        record = read_record(directory) or record
        paths = [directory / name for name in record.files if record.is_unchanged(directory, name)]
        paths += _list_files(directory / STAGING_NAME, "**/*")
        deleted = [path for path in paths if not delete_path(path)]
        delete_path(directory / STAGING_NAME)
    directories = sorted({directory, *((directory / name).parent for name in record.files)})
    remaining = [path for parent in directories for path in _list_files(parent, "[!.]*")]
    remaining += _list_files(directory / STAGING_NAME, "**/*")
    if not remaining:  # otherwise the record stays, so that the directory is reported again
        for entry, path in _read_entries(set(record.videos)):
            if _locate(path, set(record.videos)) == [directory.resolve()]:
                delete_path(entry)
        delete_path(directory / RECORD_NAME)
        for parent in reversed(directories):
            with suppress(OSError):
                parent.rmdir()
    return deleted, remaining


def _list_files(directory: Path, pattern: str) -> list[Path]:
    return sorted(path for path in directory.glob(pattern) if not path.is_dir())


def _read_entries(videos: set[str]) -> Iterator[tuple[Path, Path]]:
    """Yield each registry file that lists one of `videos`, with its output directory."""
    for entry in sorted(cache.get_area_directory(_AREA).glob(cache.KEY_PATTERN)):
        with suppress(FileNotFoundError):
            digests, _, encoded_path = entry.read_bytes().partition(b"\n")
            if videos.intersection(digests.decode(errors="replace").split()):
                yield entry, Path(os.fsdecode(encoded_path))


def _locate(directory: Path, videos: set[str]) -> list[Path]:
    """Return the directories with data of `videos` at `directory`, or one rename away from it."""
    if (directory / STAGING_NAME).is_dir():
        return [directory]
    candidates = [directory]
    for renamed in (directory, *directory.parents[:-1]):
        if not renamed.is_dir():
            with suppress(OSError):
                suffix = directory.relative_to(renamed)
                candidates += [(sibling / suffix).resolve() for sibling in renamed.parent.iterdir()]
    return [
        candidate
        for candidate in dict.fromkeys(candidates)
        if (record := read_record(candidate)) and videos.intersection(record.videos)
    ]
