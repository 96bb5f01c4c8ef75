"""File lookup in a study directory."""

import os
from collections.abc import Iterator
from pathlib import Path

from substitch.core.errors import InputError
from substitch.formats.names import format_list
from substitch.formats.registry import is_system_file
from substitch.repository.directory import DATA_DIRECTORY
from substitch.video.container import VIDEO_SUFFIXES

MAX_FILES = 200_000
_TABLE_SUFFIXES = (".csv", ".xlsx", ".tsv", ".xls")


def resolve_study_directory(directory: str | Path) -> Path:
    """Return the absolute path of `directory`, or raise `InputError` if it is not a directory."""
    path = Path(directory).expanduser()
    if not path.is_dir():
        raise InputError("There is no such directory.", "Give the study directory.", path)
    return path.resolve()


def find_entries(directory: Path, *names: str) -> list[Path]:
    """Return the entries of `directory` whose lower-case name is in `names`."""
    return sorted(path for path in directory.iterdir() if path.name.lower() in names)


def find_table(directory: Path, stem: str) -> Path | None:
    """Return the table named `stem`, if any. Two such tables are an error: one would be stale."""
    paths = find_entries(directory, *(stem + suffix for suffix in _TABLE_SUFFIXES))
    if len(paths) > 1:
        message = f"The study has both {format_list([path.name for path in paths])}."
        raise InputError(message, "Keep the one that is current, and rename the other.", directory)
    return paths[0] if paths else None


def iterate_files(directory: Path) -> Iterator[Path]:
    """Yield the user's files in sorted order, skipping hidden files and `DATA_DIRECTORY`."""
    visited, file_count = set(), 0
    for root, subdirectories, names in os.walk(directory, followlinks=True):
        if (real_path := Path(root).resolve()) in visited:  # a symlink cycle
            subdirectories.clear()
            continue
        visited.add(real_path)
        user_directories = (name for name in subdirectories if name != DATA_DIRECTORY)
        subdirectories[:] = sorted(name for name in user_directories if not is_system_file(name))
        if (file_count := file_count + len(names)) > MAX_FILES:
            message = f"The directory is over the limit of {MAX_FILES:,} files."
            raise InputError(message, "Use a dedicated directory for the study.", directory)
        yield from (Path(root, name) for name in sorted(names) if not is_system_file(name))


def list_videos(directory: Path) -> list[str]:
    """Return the path of each video under `directory`, relative to it."""
    videos = (path for path in iterate_files(directory) if path.suffix.lower() in VIDEO_SUFFIXES)
    return [get_relative_path(directory, path) for path in videos]


def get_relative_path(directory: Path, path: Path) -> str:
    """Return `path` relative to `directory`, with forward slashes."""
    try:
        return Path(os.path.relpath(path, directory)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()
