"""Reads tables from XLSX and delimited text, detecting the separator and the header row."""

import csv
import datetime
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from substitch.core.errors import InputError, Problem
from substitch.formats.cells import (
    InvalidCellError,
    NumberParser,
    is_blank,
    is_summary_row,
    is_units_row,
)
from substitch.formats.csv_writer import unescape_cell
from substitch.formats.documents import (
    MAX_TEXT_BYTES,
    check_size,
    is_zip,
    iterate_zip_members,
    read_bytes,
)
from substitch.formats.names import format_list, normalize_name, quote_text
from substitch.formats.text import TextDecoder

MAX_CELLS = 10_000_000
_HEADER_SEARCH_ROWS = 200
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls files and encrypted workbooks
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c [^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")


@dataclass(frozen=True)
class TableSchema:
    """A table's `columns`, each a canonical name with its aliases, and which are `required`."""

    columns: Mapping[str, Sequence[str]]
    required: tuple[str, ...]

    def match_columns(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """Return each column's indices in `headings`. A canonical name overrides its aliases."""
        keys = [normalize_name(heading) for heading in headings]
        matches = {}
        for column, aliases in self.columns.items():
            for names in ({normalize_name(column)}, set(map(normalize_name, aliases))):
                if indices := [i for i, key in enumerate(keys) if key in names]:
                    matches[column] = indices
                    break
        return matches


@dataclass(frozen=True)
class Grid:
    """The raw cells of a worksheet, or of a text file split on one separator."""

    read_rows: Callable[[], Iterable[Sequence[str]]]
    sheet: str = ""
    separator: str = ""


@dataclass
class Table:
    """A header with the rows below and the `preamble` above. Bad cells go to `problems`.

    Attributes:
        units: The row of units directly below the header, if there is one.
    """

    file: Path
    grid: Grid
    headings: list[str]
    columns: dict[str, int]
    preamble: list[list[str]]
    units: Row | None = None
    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def create_number_parser(self, *columns: str) -> NumberParser:
        """Return a parser whose decimal separator is inferred from `columns`."""
        texts = (row[column] for row in self.rows for column in columns)
        return NumberParser(texts, is_comma_separated=self.grid.separator == ",")


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. `number` starts at 1, as in a spreadsheet."""

    table: Table = field(repr=False)
    number: int
    cells: list[str]

    def __getitem__(self, column: str) -> str:
        index = self.table.columns.get(column)
        return self.cells[index] if index is not None and index < len(self.cells) else ""

    @property
    def location(self) -> str:
        """The sheet name and row number, for a message."""
        sheet = self.table.grid.sheet
        return f"{f'sheet {quote_text(sheet)}, ' if sheet else ''}row {self.number}"

    def build_problem(self, message: str, remedy: str, column: str = "") -> Problem:
        """Return a problem located at this row, or at its cell in `column`."""
        index = self.table.columns.get(column)
        cell = "" if index is None else f", {column} (cell {_format_column(index)}{self.number})"
        return Problem(message, remedy, self.table.file, self.location + cell)

    def parse_cell[T](
        self, column: str, parse: Callable[[str], T], *, required: bool = False
    ) -> T | None:
        """Parse a cell. Return None if it is blank, or invalid and added to `table.problems`."""
        text, problems = self[column], self.table.problems
        if not text and required:
            problems.append(self.build_problem("The cell is empty.", "Fill it in.", column))
        elif required or not is_blank(text):
            try:
                return parse(text)
            except InvalidCellError as error:
                reason, remedy = error.args
                problems.append(self.build_problem(f"{quote_text(text)} {reason}", remedy, column))
        return None


class _Header(NamedTuple):
    """A candidate header row. `rank` is its count of required columns, then of all columns."""

    rank: tuple[int, int] = (0, 0)
    row_index: int = 0
    headings: Sequence[str] = ()


def _format_column(index: int) -> str:
    """Return the spreadsheet letters of a column index: "A" for 0, "AA" for 26."""
    return (_format_column(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def read_grids(file: Path, decoder: TextDecoder) -> list[Grid]:
    """Return the grids of a workbook or a text file."""
    data = read_bytes(file, MAX_TEXT_BYTES)
    if is_workbook(data):
        return read_workbook(data, file)
    return split_text(decoder.decode(data, file), file)


def is_workbook(data: bytes) -> bool:
    """Return whether `data` has the signature of an Excel file."""
    return is_zip(data) or data.startswith(_OLE_SIGNATURE)


def split_text(text: str, file: Path) -> list[Grid]:
    """Return a grid for each candidate separator."""
    check_size(len(text), MAX_TEXT_BYTES, file)
    csv.field_size_limit(MAX_TEXT_BYTES)  # Label Studio puts a whole annotation in one cell
    return [Grid(partial(_parse_csv, text, sep), separator=sep) for sep in ",;\t|"]


def _parse_csv(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def read_workbook(data: bytes, file: Path) -> list[Grid]:
    """Return a grid for each visible worksheet."""
    if data.startswith(_OLE_SIGNATURE):
        message = "This is an old Excel file, or one with a password."
        raise InputError(message, "Save it as XLSX with no password, or as CSV.", file)
    # calamine allocates the whole bounding rectangle, however few of its cells are filled.
    if sum(_count_cells(content) for _, content in iterate_zip_members(data, file)) > MAX_CELLS:
        message = f"The workbook is over the limit of {MAX_CELLS:,} cells."
        raise InputError(message, "Copy the table alone into a new workbook.", file)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=True) for name in names}
        return [Grid(_read_sheet(sheets[n]).copy, n if len(names) > 1 else "") for n in names]
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # a Rust panic in calamine is not an Exception
        message = f"The workbook is damaged ({error})."
        raise InputError(message, "Open it and save it again as XLSX.", file) from error


def _count_cells(sheet_xml: bytes) -> int:
    """Return the area of the rectangle from A1 that contains every filled cell."""
    height = width = 0
    for letters, digits in (cell.groups() for cell in _FILLED_CELL.finditer(sheet_xml)):
        height = max(height, int(digits[:12]))
        width = max(width, sum(26**i * (c - 64) for i, c in enumerate(letters[:6].upper()[::-1])))
    return height * width


def _read_sheet(sheet: CalamineSheet) -> list[list[str]]:
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [list(map(_format_cell, row)) for row in cells]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a vertically merged cell applies to each row
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _format_cell(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return str(value)


def _clean_cells(cells: Sequence[str]) -> list[str]:
    texts = (cell.strip().strip("\ufeff\u200b\x1a") for cell in cells)
    # Programs write ="007" to stop a spreadsheet from dropping leading zeros.
    return [t[2:-1] if t.startswith('="') and t.endswith('"') else unescape_cell(t) for t in texts]


def _find_header(grid: Grid, schema: TableSchema) -> _Header:
    """Return the first row of `grid` that best matches `schema`."""
    best = _Header()
    # csv.Error means a wrong separator, or a syntax error that `_read_table` will report.
    with suppress(csv.Error):
        for index, row in enumerate(islice(grid.read_rows(), _HEADER_SEARCH_ROWS)):
            matches = schema.match_columns(cells := _clean_cells(row))
            rank = (sum(column in matches for column in schema.required), len(matches))
            if rank > best.rank:
                best = _Header(rank, index, cells)
    return best


def find_tables(grids: Sequence[Grid], schema: TableSchema, file: Path) -> list[Table]:
    """Return a table for each sheet, or for the best separator, with all required columns."""
    candidates = [(grid, _find_header(grid, schema)) for grid in grids]
    if grids and grids[0].separator:
        candidates = [max(candidates, key=lambda candidate: candidate[1].rank)]
    return [
        _read_table(grid, schema, header, file)
        for grid, header in candidates
        if header.rank[0] == len(schema.required)
    ]


def find_missing_columns(grids: Sequence[Grid], schema: TableSchema) -> tuple[str, ...]:
    """Return the required columns that the best matching header lacks."""
    header = max((_find_header(grid, schema) for grid in grids), default=_Header())
    return tuple(c for c in schema.required if c not in schema.match_columns(header.headings))


def build_missing_header_error(
    grids: Sequence[Grid], schema: TableSchema, file: Path
) -> InputError:
    """Return the error for a file in which `find_tables` matched no table."""
    missing = format_list(find_missing_columns(grids, schema), "or")
    columns = format_list(schema.required)
    remedy = f"Give it a header row with {columns}, in its first {_HEADER_SEARCH_ROWS} rows."
    return InputError(f"The table has no column named {missing}.", remedy, file)


def _read_table(grid: Grid, schema: TableSchema, header: _Header, file: Path) -> Table:
    headings, header_number = list(header.headings), header.row_index + 1
    matches = schema.match_columns(headings)
    for column, indices in matches.items():
        if len(indices) > 1:
            letters = format_list([_format_column(index) for index in indices])
            message = f"Columns {letters} could each be {column}."
            remedy = f"Name one of them {column}, and rename the rest."
            raise InputError(message, remedy, file, f"row {header_number}")
    try:
        rows = [_clean_cells(cells) for cells in grid.read_rows()]
    except csv.Error as error:
        message = f"The table is damaged ({error})."
        raise InputError(message, "Look for a quotation mark left open.", file) from error
    columns = {column: indices[0] for column, indices in matches.items()}
    table = Table(file, grid, headings, columns, rows[: header.row_index])
    for number, cells in enumerate(rows[header_number:], header_number + 1):
        filled = [cell for cell in cells if cell]
        is_comment = len(filled) == 1 and filled[0].startswith("# ")
        if cells == headings or is_comment or not "".join(filled).strip("-\u2013\u2014"):
            continue
        if problem := _check_alignment(row := Row(table, number, cells)):
            table.problems.append(problem)
        elif not (table.rows or table.units) and is_units_row(filled):
            table.units = row
        elif not is_summary_row(filled, is_name_possible=all(row[c] for c in schema.required)):
            table.rows.append(row)
    return table


def _check_alignment(row: Row) -> Problem | None:
    """Return a problem if the cells of `row` are misaligned with the header."""
    separator, column_count = row.table.grid.separator, len(row.table.headings)
    if any(row.cells[column_count:]):
        remedy = f"Put quotation marks around any value that contains {quote_text(separator)}."
        return row.build_problem("The row has more cells than the header.", remedy)
    multiline_cells = (cell for cell in row.cells if separator and "\n" in cell)
    if any(cell.count(separator) >= column_count - 1 > 0 for cell in multiline_cells):
        message = "A quotation mark is left open, and hides the rows after it."
        return row.build_problem(message, "Close it.")
    return None
