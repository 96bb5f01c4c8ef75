"""Writes XLSX, whose cells have types: a spreadsheet keeps `007` and `=1+1` as text."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

_COLUMN_WIDTH = 16


def format_xlsx(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return a table as a workbook with no formulas. None is an empty cell."""
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for row_number, row in enumerate((header, *rows), 1):
        for column_number, value in enumerate(row, 1):
            cell = sheet.cell(row_number, column_number)
            if isinstance(value, str):
                cell.value = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value)
                # openpyxl infers a formula from "=", and an error value from text such as "#N/A".
                cell.data_type, cell.number_format = "s", "@"
            else:
                cell.value = value
    for cell in sheet[1]:
        sheet.column_dimensions[cell.column_letter].width = _COLUMN_WIDTH
    sheet.freeze_panes = "A2"
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()
