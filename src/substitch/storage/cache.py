"""The cache of derived data, which is private to its owner and safe to interrupt and to clear.

An entry is a directory. It is valid if its manifest, written last, matches its files' checksums.

    videos/<video digest>/<name>/   data derived from one video
    fits/<key>/                     a trained network; `videos.txt` lists its training videos
    scratch/<video digest>-<id>/    temporary files of a running process
"""

import errno
import json
import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout
from platformdirs import user_cache_path

from substitch.core.errors import StorageError
from substitch.storage.atomic import (
    delete_path,
    make_private_directory,
    restrict_to_owner,
    write_file,
)
from substitch.storage.digest import compute_file_digest
from substitch.storage.errors import explain_os_errors
from substitch.storage.locks import create_lock, hold_temporary_lock

logger = logging.getLogger(__name__)

AREAS = ("videos", "fits", "figures", "scratch")
"""The top-level directories that `clear_cache` empties."""
KEY_PATTERN = "[0-9a-f]" * 24
_ALL_AREAS = (*AREAS, "labs", "models", "output-registry", "servers", "slurm", "withdrawn")
_MANIFEST_NAME = "seal.json"
_BUILD_MARKER_NAME = ".building"
_VIDEO_LIST_NAME = "videos.txt"
_SPACE_REMEDY = "`substitch cache --clear` empties the cache, and SUBSTITCH_CACHE moves it."


def get_cache_root() -> Path:
    """Return `SUBSTITCH_CACHE`, or else the user's cache directory."""
    override = os.environ.get("SUBSTITCH_CACHE")
    return Path(override).expanduser().absolute() if override else user_cache_path("substitch")


def get_area_directory(name: str) -> Path:
    """Return a top-level cache directory. It may hold frames, so only its owner can read it."""
    root = get_cache_root()
    with explain_cache_errors(root):
        for directory in (root, root / name):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for area in _restrict_directory(root, lambda path: path.name in {name, *_ALL_AREAS}):
            for entry in _restrict_directory(area, _is_cache_entry):
                restrict_to_owner(entry)
        _restrict_directory(root / name, _is_cache_entry)
    return root / name


def _is_cache_entry(path: Path) -> bool:
    return path.match(f"{KEY_PATTERN}*") or path.parent.name == "slurm"


def _restrict_directory(directory: Path, is_ours: Callable[[Path], bool]) -> list[Path]:
    """Make `directory` private, unless it also holds the user's own files.

    Returns:
        Our paths in it, if other users can still reach them.
    """
    if os.name != "posix" or not directory.is_dir() or not directory.stat().st_mode & 0o077:
        return []
    children = list(directory.glob("[!.]*"))
    if all(map(is_ours, children)):
        restrict_to_owner(directory)
    return list(filter(is_ours, children))


@contextmanager
def explain_cache_errors(path: Path) -> Iterator[None]:
    """Raise `StorageError` if the cache fills up, or is cleared, while the block uses `path`."""
    try:
        with explain_os_errors(path, extra_remedy=_SPACE_REMEDY):
            yield
    except FileNotFoundError as error:
        missing = Path(str(error.filename).removeprefix("file:")) if error.filename else path
        if not missing.is_relative_to(get_cache_root()):
            raise
        message, remedy = "The cache was cleared during this run", "Run it again, to rebuild this."
        raise StorageError(errno.ENOENT, message, missing, remedy) from error


def get_video_entry(video_digest: str, name: str) -> Path:
    """Return the path of an entry derived from one video. `name` must encode all its inputs."""
    return get_area_directory("videos") / video_digest / name


def get_fit_directory(key: str, video_digests: Iterable[str]) -> Path:
    """Return the directory of one training run, and record its `video_digests` for eviction."""
    directory = get_area_directory("fits") / key
    if not (directory / _VIDEO_LIST_NAME).exists():
        make_private_directory(directory)
        write_file(directory / _VIDEO_LIST_NAME, "\n".join(video_digests))
    return directory


def is_complete(entry: Path) -> bool:
    """Return whether `entry` has a manifest that matches its files."""
    try:
        return bool(json.loads((entry / _MANIFEST_NAME).read_bytes()) == _compute_checksums(entry))
    except OSError, ValueError:
        return False


def get_or_build(entry: Path, build: Callable[[Path], object]) -> Path:
    """Return `entry`. Unless it is complete, first call `build` on it as an empty directory.

    A file lock makes concurrent callers wait, so that only one of them builds it.
    """
    if is_complete(entry):
        return entry
    with explain_cache_errors(entry):
        make_private_directory(entry.parent)
        with create_lock(entry.with_name(f"{entry.name}.lock")):
            if not is_complete(entry):
                _build_entry(entry, build)
    return entry


def _build_entry(entry: Path, build: Callable[[Path], object]) -> None:
    if (entry / _MANIFEST_NAME).exists():
        logger.warning("Rebuilding a corrupt cache entry: %s", entry)
    _delete_or_raise([entry])
    entry.mkdir()
    try:
        (entry / _BUILD_MARKER_NAME).touch()
        build(entry)
        (entry / _BUILD_MARKER_NAME).unlink()  # raises if the entry was cleared in the meantime
        write_file(entry / _MANIFEST_NAME, json.dumps(_compute_checksums(entry)))
    except BaseException:
        delete_path(entry)
        raise


@contextmanager
def use_scratch_directory(video_digest: str) -> Iterator[Path]:
    """Yield a temporary directory for one video. First delete those that killed processes left."""
    area = get_area_directory("scratch")
    for stem in {path.name.partition(".")[0] for path in area.glob(f"{KEY_PATTERN}*")}:
        with suppress(Timeout), hold_temporary_lock(area / f"{stem}.lock", blocking=False):
            delete_path(area / stem)
    directory = area / f"{video_digest}-{secrets.token_hex(6)}"
    with hold_temporary_lock(directory.with_suffix(".lock")):
        try:
            make_private_directory(directory)
            yield directory
        finally:
            delete_path(directory)


@contextmanager
def use_slurm_directory() -> Iterator[Path]:
    """Yield a new directory for the logs of Slurm jobs. It remains if the block raises."""
    directory = get_area_directory("slurm") / secrets.token_hex(6)
    with hold_temporary_lock(directory.with_suffix(".lock")):
        make_private_directory(directory)
        yield directory
        delete_path(directory)


def delete_slurm_logs() -> list[Path]:
    """Delete the logs of failed Slurm runs, which may name videos, and return their directories."""
    deleted = []
    for directory in filter(Path.is_dir, sorted((get_cache_root() / "slurm").glob("*"))):
        with suppress(Timeout), hold_temporary_lock(directory.with_suffix(".lock"), blocking=False):
            deleted += [] if delete_path(directory) else [directory]
    return deleted


def _compute_checksums(entry: Path) -> dict[str, str]:
    return {p.name: compute_file_digest(p) for p in entry.iterdir() if p.name != _MANIFEST_NAME}


def get_size_bytes(name: str) -> int:
    """Return the size of one of the `AREAS`."""
    paths = (get_cache_root() / name).rglob("*")
    return sum(path.stat().st_size for path in paths if path.is_file())


def clear_cache() -> None:
    """Delete all derived data, but no other files in the cache directory.

    Raises:
        StorageError: If some files cannot be deleted, after all the others have been.
    """
    delete_slurm_logs()
    paths = [path for name in AREAS for path in get_area_directory(name).glob(f"{KEY_PATTERN}*")]
    _delete_or_raise(path for path in paths if path.is_dir())


def _delete_entry(directory: Path) -> list[Path]:
    """Delete `directory`, and return what remains. Its video list stays to identify that."""
    children = [path for path in directory.glob("*") if path.name != _VIDEO_LIST_NAME]
    return [file for path in children for file in delete_path(path)] or delete_path(directory)


def _delete_or_raise(paths: Iterable[Path]) -> None:
    if remaining := [file for path in paths for file in _delete_entry(path)]:
        others = f", and {len(remaining) - 1} more," if len(remaining) > 1 else ""
        remedy = "Close the page or program that has it open, then try again."
        raise StorageError(
            errno.EACCES, f"This file{others} cannot be deleted", remaining[0], remedy
        )


def find_video_entries(video_digests: Iterable[str]) -> list[Path]:
    """Return the directories that hold data derived from `video_digests`."""
    digests, videos = set(video_digests), get_area_directory("videos")
    paths = [videos / digest for digest in digests]
    scratch = get_area_directory("scratch")
    paths += [path for path in scratch.iterdir() if path.name.partition("-")[0] in digests]
    for video_list in get_area_directory("fits").glob(f"*/{_VIDEO_LIST_NAME}"):
        with suppress(FileNotFoundError):
            if digests.intersection(video_list.read_text().split()):
                paths.append(video_list.parent)
    return sorted(path for path in paths if path.is_dir())


def evict_videos(video_digests: Iterable[str]) -> list[Path]:
    """Delete the data derived from `video_digests`, and return the directories deleted.

    A directory with a file that cannot be deleted is not returned. `find_video_entries` still
    lists it.
    """
    return [path for path in find_video_entries(video_digests) if not _delete_entry(path)]
