"""Output directories, in which only our own unchanged files are replaced or deleted.

A hidden `OutputRecord` in each directory holds the digest of every file that we wrote, so it
stays valid when the directory is moved or copied.
"""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import StringConstraints

from substitch.core.errors import InputError, StorageError
from substitch.core.record import Record
from substitch.storage.atomic import delete_path, replace_file, write_file
from substitch.storage.digest import compute_file_digest
from substitch.storage.errors import explain_os_errors
from substitch.storage.locks import hold_temporary_lock

logger = logging.getLogger(__name__)

RECORD_NAME = ".substitch-output.json"
STAGING_NAME = ".substitch-staging"
_LOCK_NAME = ".substitch.lock"

type _RelativePath = Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")]


class OutputRecord(Record):
    """What we wrote to one directory. Paths are relative to it, and cannot leave it.

    Attributes:
        videos: The digests of the videos that its files are derived from.
        files: The SHA-256 of each file: two during a replacement, and none if it is unknown.
        renamed: The path of each result whose usual path holds a file of the user's.
        unverified: Files of a release that kept no record, which may have been edited.
    """

    format_version: Literal[1] = 1
    videos: tuple[str, ...] = ()
    files: dict[_RelativePath, tuple[str, ...]] = {}
    renamed: dict[_RelativePath, _RelativePath] = {}
    unverified: tuple[_RelativePath, ...] = ()

    def is_unchanged(self, directory: Path, name: str) -> bool:
        """Return whether the file `name` in `directory` is exactly as we wrote it."""
        return name in self.files and _compute_regular_digest(directory / name) in self.files[name]


def check_writable(directory: Path) -> None:
    """Raise `InputError` if `directory` cannot be created or written to. Create nothing."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        raise InputError("This is a file, not a directory.", "Choose another --out.", ancestor)
    if not os.access(ancestor, os.W_OK):
        raise InputError("This directory is read-only.", "Choose another --out.", ancestor)


def read_record(directory: Path) -> OutputRecord | None:
    """Return the record of `directory`, or None if it is missing or invalid."""
    try:
        return OutputRecord.model_validate_json((directory / RECORD_NAME).read_bytes())
    except OSError, ValueError:
        return None


def get_output_path(directory: Path, name: str) -> Path:
    """Return the path in `directory` of the latest result that is usually called `name`."""
    return directory / (read_record(directory) or OutputRecord()).renamed.get(name, name)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and exclude other writers, even with another cache, inside the block."""
    with explain_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    with hold_temporary_lock(directory / _LOCK_NAME):
        yield


def replace_files(
    directory: Path, files: Mapping[str, str], video_digests: Iterable[str], previous: OutputRecord
) -> None:
    """Replace the output that `previous` describes by `files`. Call it inside `lock_directory`.

    Nothing is replaced until every new file is on disk. A file that is not ours, or has been
    changed, stays as it is, and the new one is written beside it as `<stem>.new<suffix>`.

    Args:
        directory: The output directory.
        files: The text of each file by its relative path, in the order of replacement.
        video_digests: The videos that `files` are derived from.
        previous: The directory's record.
    """
    videos, staging = set(video_digests), directory / STAGING_NAME
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    delete_path(staging)  # left by a killed run
    try:
        for name, text in files.items():
            _stage_file(directory, name, text)
        # A record of both versions keeps every file ours if the process is killed in between.
        both = dict(previous.files)
        for name, digest in digests.items():
            target = next(_iterate_targets(directory, name, digest, previous))
            both[target] = (*both.get(target, ()), digest)
        all_videos = tuple(sorted({*previous.videos, *videos}))
        _write_record(directory, previous.model_copy(update={"videos": all_videos, "files": both}))
        backups = [
            rename_to_backup(directory / name).relative_to(directory).as_posix()
            for name in previous.unverified
            if (directory / name).is_file() and not previous.is_unchanged(directory, name)
        ]
        targets = {name: _install_file(directory, name, digests[name], previous) for name in files}
    finally:
        delete_path(staging)
    obsolete = previous.files.keys() - targets.values()
    for name in obsolete:
        if previous.is_unchanged(directory, name):
            delete_path(directory / name)
    kept = {name: previous.files[name] for name in obsolete if (directory / name).exists()}
    kept |= dict.fromkeys(backups, ())
    renamed = {name: target for name, target in targets.items() if target != name}
    record = OutputRecord(
        videos=all_videos if kept or renamed else tuple(sorted(videos)),
        files=kept | {target: (digests[name],) for name, target in targets.items()},
        renamed=renamed,
    )
    _write_record(directory, record)


def rename_to_backup(path: Path) -> Path:
    """Rename `path`, which may hold a user's changes, to an unused `<stem>.old<suffix>`."""
    candidates = map(path.with_name, _iterate_alternative_names(path.name, "old"))
    backup = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    replace_file(path, backup)
    logger.warning("%s may have been edited, so it is kept as %s.", path, backup.name)
    return backup


def _stage_file(directory: Path, name: str, text: str) -> None:
    try:
        write_file(directory / STAGING_NAME / name, text)
    except StorageError as error:
        error.filename = str(directory / name)  # the staging directory is about to be deleted
        raise


def _write_record(directory: Path, record: OutputRecord) -> None:
    write_file(directory / RECORD_NAME, record.model_dump_json(indent=1))


def _compute_regular_digest(path: Path) -> str | None:
    """Return the digest of `path`, or None unless it is a readable, regular file."""
    with suppress(OSError):
        return compute_file_digest(path) if path.is_file() and not path.is_symlink() else None
    return None


def _iterate_alternative_names(name: str, tag: str) -> Iterator[str]:
    path = PurePosixPath(name)
    for number in count(1):
        yield str(path.with_stem(f"{path.stem}.{tag}{f'-{number}' if number > 1 else ''}"))


def _iterate_targets(
    directory: Path, name: str, digest: str, previous: OutputRecord
) -> Iterator[str]:
    """Yield the paths that the file `name` with `digest` may be written to, best first."""

    def is_available(target: str) -> bool:
        return (
            not os.path.lexists(directory / target)
            or previous.is_unchanged(directory, target)
            or _compute_regular_digest(directory / target) == digest
        )

    if name in previous.unverified or is_available(name):
        yield name
    yield from filter(is_available, _iterate_alternative_names(name, "new"))


def _install_file(directory: Path, name: str, digest: str, previous: OutputRecord) -> str:
    """Move the staged file `name` into `directory`, and return its relative path there."""
    reason = "has been edited, or was not written by Substitch"
    targets = _iterate_targets(directory, name, digest, previous)
    while True:
        path = directory / (target := next(targets))
        with explain_os_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                replace_file(directory / STAGING_NAME / name, path)
                break
            except PermissionError:
                if not path.exists():
                    raise
                reason = "is open in another program"
    if target != name:
        logger.warning("Kept %s, which %s. The new version is %s.", directory / name, reason, path)
    return target
