"""Proposing a study's recordings.csv and study.toml from the contents of its directory."""

from dataclasses import dataclass
from pathlib import Path

from substitch.core.errors import InputError, Problem
from substitch.formats.text import validate_encoding_option
from substitch.study.config import CONFIG_FILE_NAME, read_encoding
from substitch.study.discovery import scan_directory
from substitch.study.files import find_entries, find_table, resolve_study_directory
from substitch.study.proposal import propose_config, propose_recordings


@dataclass(frozen=True)
class Proposal:
    """The result of `init`.

    Attributes:
        existing: Existing files that were not overwritten.
        notes: Problems that the user must resolve.
    """

    video_count: int
    label_files: tuple[Path, ...]
    roster: Path | None
    written: tuple[Path, ...]
    existing: tuple[Path, ...]
    notes: tuple[Problem, ...]


def init(
    folder: str | Path, *, roster: str | Path | None = None, encoding: str | None = None
) -> Proposal:
    """Find a directory's videos, exports and roster, and write recordings.csv and study.toml.

    Ambiguous values are left blank, and existing files are never overwritten.

    Args:
        folder: The directory to turn into a study.
        roster: The table of surgeons, if `folder` holds several or none.
        encoding: The code page of files that are not Unicode. It is written to study.toml.
    """
    directory = resolve_study_directory(folder)
    encoding = validate_encoding_option(encoding) or read_encoding(directory)
    contents = scan_directory(directory, Path(roster) if roster else None, encoding)
    if not contents.videos:
        raise InputError("There are no videos in this directory.", "Add them first.", directory)
    recordings_file = find_table(directory, "recordings")
    config_file = next(iter(find_entries(directory, CONFIG_FILE_NAME)), None)
    new_files = {}
    if recordings_file is None:  # Excel needs the byte order mark to recognize UTF-8
        new_files[directory / "recordings.csv"] = propose_recordings(contents).encode("utf-8-sig")
    if config_file is None:
        new_files[directory / CONFIG_FILE_NAME] = propose_config(contents).encode()
    for path, data in new_files.items():
        try:
            with path.open("xb") as file:
                file.write(data)
        except OSError as error:
            message = f"The file cannot be written ({error.strerror})."
            raise InputError(message, "Use a writable directory.", path) from error
    return Proposal(
        video_count=len(contents.videos),
        label_files=tuple(contents.exports),
        roster=contents.roster[0].file if contents.roster else None,
        written=tuple(new_files),
        existing=tuple(filter(None, (recordings_file, config_file))),
        notes=tuple(dict.fromkeys(contents.notes)),
    )
