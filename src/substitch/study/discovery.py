"""Classification of the files in a directory that is not yet a study."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from substitch.core.errors import InputError, Problem
from substitch.core.progress import track_progress
from substitch.formats.label_set import LabelSet
from substitch.formats.names import format_list
from substitch.formats.registry import (
    TABLE_SUFFIXES,
    UnrecognizedFormatError,
    has_label_suffix,
    read_export,
)
from substitch.formats.tables import Table, TableSchema
from substitch.formats.text import TextDecoder
from substitch.study.files import get_relative_path, iterate_files, list_videos
from substitch.study.roster import COLUMNS, build_roster_schemas, read_roster_tables

# Generic headings identify the surgeon only beside a cases or level column.
_ROSTER_SCHEMAS = build_roster_schemas() + [
    TableSchema({**COLUMNS, "surgeon": headings}, ("surgeon", column))
    for headings in (("id", "code"), ("name",))
    for column in ("cases", "level")
]
_OUTPUT_MARKERS = ("assessment.json", "evaluation.json")


@dataclass
class DirectoryContents:
    """The videos, exports and roster in a directory.

    Attributes:
        videos: Paths relative to `directory`.
        roster: The tables of the one file that lists surgeons.
        encoding: The code page of text that is not Unicode, if it was stated.
        notes: Problems that the user must resolve.
    """

    directory: Path
    videos: list[str]
    encoding: str | None = None
    exports: dict[Path, list[LabelSet]] = field(default_factory=dict)
    roster: list[Table] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)


def scan_directory(directory: Path, roster: Path | None, encoding: str | None) -> DirectoryContents:
    """Classify the files under `directory` by content. `roster` overrides roster detection."""
    files = list(iterate_files(directory))
    # Predictions are not labels, and an evaluation's recordings.csv is not a roster.
    outputs = {path.parent for path in files if path.name in _OUTPUT_MARKERS} - {directory}
    contents = DirectoryContents(directory, list_videos(directory), encoding)
    decoder = TextDecoder(encoding)
    rosters = {}
    candidates = [p for p in files if has_label_suffix(p) and p.parent not in outputs]
    for path in track_progress(candidates, "Reading files"):
        try:
            export = read_export(path, encoding=encoding)
            contents.exports[path] = export.label_sets
            contents.notes += export.problems + export.warnings
        except InputError as error:
            if path.suffix.lower() in TABLE_SUFFIXES:
                with suppress(InputError):
                    rosters[path] = read_roster_tables(path, decoder, _ROSTER_SCHEMAS)
                    continue
            if not isinstance(error, UnrecognizedFormatError):
                contents.notes += error.problems
            elif path.suffix.lower() in TABLE_SUFFIXES - {".txt"}:
                message = "This table is neither labels nor a roster."
                remedy = "A roster needs a column named surgeon."
                contents.notes.append(Problem(message, remedy, path))
    if roster:
        contents.roster = read_roster_tables(roster, decoder, _ROSTER_SCHEMAS)
    elif len(rosters) == 1:
        (contents.roster,) = rosters.values()
    elif rosters:
        names = format_list([get_relative_path(directory, path) for path in rosters])
        remedy = "Delete the proposed recordings.csv, and run init again with --roster FILE."
        contents.notes.append(Problem(f"{names} could each be the roster.", remedy))
    roster_files = {table.file for table in contents.roster}
    contents.notes += [warning for warning in decoder.warnings if warning.file in roster_files]
    return contents
