"""tips.csv: parsing its rows, and editing one row without altering the others."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.tip_marks import Point, TipMarks
from substitch.formats.cells import InvalidCellError, get_unit_seconds, is_blank
from substitch.formats.tables import (
    Grid,
    Row,
    Table,
    TableSchema,
    build_missing_header_error,
    find_tables,
)

_COORDINATE_COLUMNS = ("left_x", "left_y", "right_x", "right_y")
_COLUMNS = {
    "video": ("file", "file name", "video file", "video name", "recording"),
    "time_s": ("time", "seconds", "time seconds", "time sec", "timestamp"),
    **dict.fromkeys(_COORDINATE_COLUMNS, ()),
}
_SCHEMA = TableSchema(_COLUMNS, tuple(_COLUMNS))
HEADER_LINE = ",".join(_COLUMNS) + "\n"


def find_tip_tables(grids: Sequence[Grid], file: Path) -> list[Table]:
    """Return the tables of marks in a file, or raise `InputError` if it has none."""
    if tables := find_tables(grids, _SCHEMA, file):
        return tables
    raise build_missing_header_error(grids, _SCHEMA, file)


class TipRowParser:
    """Parses the rows of `table`. Invalid cells are added to its `problems`."""

    def __init__(self, table: Table) -> None:
        self._problems = table.problems
        self._numbers = table.create_number_parser("time_s", *_COORDINATE_COLUMNS)
        self._unit_s = _get_time_unit_s(table)

    def parse_row(self, row: Row) -> TipMarks | None:
        """Return the marks in `row`, or None if it is invalid."""
        problem_count = len(self._problems)
        time_s = row.parse_cell("time_s", self._parse_time, required=True)
        left, right = self._parse_point(row, "left"), self._parse_point(row, "right")
        if time_s is None or len(self._problems) > problem_count:
            return None
        return TipMarks(time_s, left, right)

    def _parse_time(self, text: str) -> float:
        time_s = self._numbers.parse_seconds(text) * (1 if ":" in text else self._unit_s)
        if time_s < 0:
            raise InvalidCellError("is negative.", "Write the seconds since the first frame.")
        return round(time_s, 6)

    def _parse_point(self, row: Row, hand: str) -> Point | None:
        columns = f"{hand}_x", f"{hand}_y"
        if len(blank_columns := [column for column in columns if is_blank(row[column])]) == 1:
            message = f"The {hand} tip has only one coordinate."
            remedy = f"Fill in both {hand}_x and {hand}_y, or neither if it is out of view."
            self._problems.append(row.build_problem(message, remedy, blank_columns[0]))
        x, y = (row.parse_cell(column, self._parse_fraction) for column in columns)
        return None if x is None or y is None else (x, y)

    def _parse_fraction(self, text: str) -> float:
        number = self._numbers.parse_number(text.removesuffix("%").strip())
        if not 0 <= (fraction := number / 100 if text.endswith("%") else number) <= 1:
            raise InvalidCellError(
                "is not a fraction from 0 to 1.",
                "If it is in pixels, divide x by the frame's width and y by its height. "
                "Leave a tip that is out of view empty.",
            )
        return round(fraction, 6)


def _get_time_unit_s(table: Table) -> float:
    return (table.units and table.units.parse_cell("time_s", get_unit_seconds)) or 1.0


def replace_rows(
    text: str, table: Table, rows: Sequence[Row], video: str, marks: TipMarks | None
) -> str:
    """Return `text` with the marks of one frame replaced. All other cells are preserved.

    Args:
        text: The contents of the file.
        table: As read from `text`.
        rows: The frame's rows in `table`. If there are none, one is appended for `video`.
        video: The value of the video column.
        marks: The new marks, or None to delete `rows`.

    Raises:
        InputError: If a row to delete has a value in a column that the user added.
    """
    separator = table.grid.separator
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    parsed = [(cells, reader.line_num) for cells in reader]
    bounds = pairwise([0, *(end for _, end in parsed)])
    records = ["".join(lines[start:end]) for start, end in bounds]
    newline = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"

    def format_record(cells: Sequence[str], values: dict[str, str]) -> str:
        padded = [*cells, *[""] * (len(table.headings) - len(cells))]
        for column, value in values.items():
            padded[table.columns[column]] = value
        csv.writer(buffer := io.StringIO(), delimiter=separator).writerow(padded)
        return buffer.getvalue().removesuffix("\r\n") + newline

    if marks is None:
        for row in rows:
            _check_deletable(row)
            records[row.number - 1] = ""
        return "".join(records)
    values = _format_numbers(table, marks)
    coordinates = {column: values[column] for column in _COORDINATE_COLUMNS}
    for row in rows:
        records[row.number - 1] = format_record(parsed[row.number - 1][0], coordinates)
    if not rows:
        records.append("" if text.endswith(("\r", "\n")) else newline)
        records.append(format_record([], values | {"video": _escape_name(video)}))
    return "".join(records)


def _check_deletable(row: Row) -> None:
    if any(cell for index, cell in enumerate(row.cells) if index not in row.table.columns.values()):
        message = "This row has a value in one of your own columns, so the page does not delete it."
        raise InputError.from_problems([row.build_problem(message, "Delete it in the file.")])


def _format_numbers(table: Table, marks: TipMarks) -> dict[str, str]:
    """Return the numeric cells for `marks`, in the table's time unit and decimal separator."""
    numbers = (*(marks.left or (None, None)), *(marks.right or (None, None)))
    values = {
        column: "" if number is None else f"{number:.4f}"
        for column, number in zip(_COORDINATE_COLUMNS, numbers, strict=True)
    }
    values["time_s"] = f"{marks.time_s / _get_time_unit_s(table):.12g}"
    if any("," in row[column] for row in table.rows for column in _COORDINATE_COLUMNS):
        return {column: value.replace(".", ",") for column, value in values.items()}
    return values


def _escape_name(video: str) -> str:
    """Prefix a path that a spreadsheet would evaluate, or that would be read as a comment."""
    return video if video[0].isalnum() else f"./{video}"
