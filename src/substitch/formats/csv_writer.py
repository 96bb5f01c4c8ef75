"""Writes CSV, with escaping against spreadsheet formula injection."""

import csv
import io
from collections.abc import Iterable, Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table as CSV. None is an empty cell, and floats are rounded to six decimals."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerows(map(_format_cell, row) for row in (header, *rows))
    return buffer.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"  # otherwise a spreadsheet evaluates it
    return round(float(value), 6) if isinstance(value, float) else value


def unescape_cell(text: str) -> str:
    """Remove the apostrophe that `format_csv` inserts before a formula prefix."""
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_PREFIXES) else text
