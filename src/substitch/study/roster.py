"""recordings.csv: one row for each video."""

import datetime
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from substitch.core.errors import Problem
from substitch.core.identity import normalize_task_name
from substitch.core.timeline import Level
from substitch.formats.cells import DateParser, InvalidCellError, parse_count
from substitch.formats.labels_csv import VIDEO_HEADINGS
from substitch.formats.names import collapse_spaces, format_toml_string, normalize_name, quote_text
from substitch.formats.tables import (
    Row,
    Table,
    TableSchema,
    build_missing_header_error,
    find_tables,
    read_grids,
)
from substitch.formats.text import TextDecoder
from substitch.formats.video_names import VideoIndex
from substitch.study.config import read_encoding
from substitch.study.files import list_videos
from substitch.video.container import VIDEO_SUFFIXES

PROFICIENT_CASES = 50
COLUMNS = {
    "video": VIDEO_HEADINGS,
    "surgeon": [
        f"{role} {suffix}"
        for role in ("surgeon", "participant", "operator", "subject")
        for suffix in ("", "id", "code")
    ],
    "task": ("exercise",),
    "cases": (
        *("case count", "robotic cases", "robotic case count", "n cases", "# cases"),
        *("number of cases", "no. of cases", "number of robotic cases"),
    ),
    "level": ("proficiency",),
    "rating": ("GEARS", "GEARS score", "GEARS total", "OSATS", "OSATS score", "OSATS total"),
    "date": ("recording date", "date recorded"),
}
_ROLE_HEADINGS = [
    f"{role} {suffix}"
    for suffix in ("id", "code", "", "name")
    for role in ("resident", "trainee", "fellow", "learner", "student", "candidate")
] + [f"{role} name" for role in ("surgeon", "participant", "operator", "subject")]
_BOOLEANS = frozenset({"", "yes", "no", "y", "n", "true", "false", "x"})


def build_roster_schemas(*required: str) -> list[TableSchema]:
    """Return the schemas of a table with a surgeon and the `required` columns, by priority.

    A heading such as "Resident" names the surgeon only in a table with no usual heading for it.
    """
    aliases = (COLUMNS["surgeon"], *([heading] for heading in _ROLE_HEADINGS))
    return [TableSchema({**COLUMNS, "surgeon": a}, (*required, "surgeon")) for a in aliases]


@dataclass
class RosterEntry:
    """One recording, as the roster describes it.

    Attributes:
        name: The video as the roster names it, with forward slashes.
        path: The file, which may be missing.
        stated_level: The value of the level column, which overrides the case count.
        row: The source row, or None for a video uploaded through the web page.
        problems: One for each cell that could not be parsed.
        display_name: The name that messages use in place of `path`, if there is no `row`.
    """

    name: str
    path: Path
    surgeon: str
    task: str | None = None
    date: datetime.date | None = None
    cases: int | None = None
    stated_level: Level | None = None
    rating: float | None = None
    row: Row | None = None
    problems: list[Problem] = field(default_factory=list)
    display_name: str | None = None

    @property
    def level(self) -> Level | None:
        """The stated level, or else the level derived from the case count."""
        if self.stated_level or self.cases is None:
            return self.stated_level
        return "proficient" if self.cases >= PROFICIENT_CASES else "trainee"

    def build_problem(self, message: str, remedy: str, column: str = "") -> Problem:
        """Return a problem with this recording."""
        if self.row:
            return self.row.build_problem(message, remedy, column)
        return Problem(message, remedy, self.display_name or self.path)


@dataclass
class Roster:
    """The rows that name a video, and the problems of those that do not."""

    entries: list[RosterEntry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def read_roster(file: Path, level_names: Mapping[str, Level] | None = None) -> Roster:
    """Read recordings.csv or .xlsx, opening no video. Raises `InputError` if it has no table."""
    roster = Roster()
    locate_video = create_video_locator(file.parent)
    decoder = TextDecoder(read_encoding(file.parent), roster.warnings)
    for table in read_roster_tables(file, decoder, build_roster_schemas("video")):
        parsers = create_cell_parsers(table, level_names or {})
        for row in table.rows:
            problem_count = len(table.problems)
            name = (row.parse_cell("video", str, required=True) or "").replace("\\", "/")
            surgeon = row.parse_cell("surgeon", collapse_spaces, required=True) or ""
            values: dict[str, Any] = {c: row.parse_cell(c, parse) for c, parse in parsers.items()}
            values["stated_level"] = values.pop("level")
            if name:
                entry = RosterEntry(name, locate_video(name), surgeon, row=row, **values)
                # The entry takes its row's problems, so that withdrawing it discards them.
                entry.problems, table.problems[problem_count:] = table.problems[problem_count:], []
                roster.entries.append(entry)
        roster.problems += table.problems
        roster.warnings += _find_misnamed_columns(table)
    return roster


def read_roster_tables(
    file: Path, decoder: TextDecoder, schemas: Sequence[TableSchema]
) -> list[Table]:
    """Return the tables in `file` for the first of `schemas` that matches, or raise."""
    grids = read_grids(file, decoder)
    for schema in schemas:
        tables = find_tables(grids, schema, file)
        if tables := tables if schema is schemas[0] else list(filter(_has_surgeon_names, tables)):
            return tables
    raise build_missing_header_error(grids, schemas[0], file)


def _has_surgeon_names(table: Table) -> bool:
    """Return False if the surgeon's heading is really a level in a row, or a yes/no question."""
    filled_count = max(sum(map(bool, table.headings)), 2)
    follows_row = any(sum(map(bool, cells)) >= filled_count for cells in table.preamble[-1:])
    is_header = len(table.columns) > 1 or not follows_row
    return is_header and not {row["surgeon"].casefold() for row in table.rows} <= _BOOLEANS


def create_cell_parsers(
    table: Table, level_names: Mapping[str, Level]
) -> dict[str, Callable[[str], Any]]:
    """Return the parser of each optional column. Date and number formats are read from `table`."""
    levels: dict[str, Level] = {"proficient": "proficient", "trainee": "trainee"}
    levels |= {normalize_name(name): level for name, level in level_names.items()}

    def parse_level(text: str) -> Level:
        if normalize_name(text) not in levels:
            raise InvalidCellError(
                "is not a known level.",
                "Write proficient or trainee, or say in study.toml which it is: under "
                f'[level_names], add a line such as {format_toml_string(text[:120])} = "trainee"',
            )
        return levels[normalize_name(text)]

    return {
        "task": normalize_task_name,
        "date": DateParser(row["date"] for row in table.rows).parse_date,
        "cases": parse_count,
        "level": parse_level,
        "rating": table.create_number_parser("rating").parse_number,
    }


def create_video_locator(directory: Path) -> Callable[[str], Path]:
    """Return a function from a recording's name to its file. It lists `directory` at most once."""
    index_videos = cache(lambda: VideoIndex(list_videos(directory)))
    return lambda name: _locate_video(name, directory, index_videos)


def _locate_video(name: str, directory: Path, index_videos: Callable[[], VideoIndex]) -> Path:
    """Return the path of the video `name`, which may have been written on another computer."""
    path = directory / re.sub(r"[\x00-\x1f]", "?", name)
    try:
        if path.is_file():
            return path.parent.resolve() / path.name
    except OSError:  # the name is too long, or a directory is unreadable
        return directory / path.name[:60]
    suffix = path.suffix.lower()
    matches = index_videos().find_paths(name, match_directories=True)
    # The same stem in another container may be a different copy, so it is never substituted.
    if len(matches) == 1 and (suffix not in VIDEO_SUFFIXES or matches[0].lower().endswith(suffix)):
        return directory / matches[0]
    return path


def _find_misnamed_columns(table: Table) -> Iterator[Problem]:
    """Yield a warning for each unread heading that resembles the name of a missing column."""
    missing = [column for column in COLUMNS if column not in table.columns]
    for index, heading in enumerate(table.headings):
        key = normalize_name(heading)
        similar = [c for c in missing if c in key] or get_close_matches(key, missing, 1, 0.75)
        if similar and index not in table.columns.values():
            remedy = f"If it gives the {similar[0]}, name it {similar[0]}."
            yield Problem(f"The column {quote_text(heading)} is not read.", remedy, table.file)
