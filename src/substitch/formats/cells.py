"""Parses numbers, times and dates in table cells. Ambiguous values are rejected."""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Sequence

_BLANKS = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?(\d{1,15}(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_AMBIGUOUS_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([., '\u2019])\d{3}(\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TIMESTAMP = re.compile(r"(?:(\d{1,2}):(?=[0-5]?\d:))?(\d{1,3}):([0-5]\d(?:[.,]\d+)?)")
_TIME_OF_DAY = re.compile(r"(?:T|,?\s+)\d{1,2}:\d\d.*")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.]?)(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])\s?(\d\d?)\2\s?(\d{4}|\d\d)")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_DATE_SERIAL = re.compile(r"([3-6]\d{4})([.,]\d+)?")  # 1982 to 2091
_DATE_SERIAL_EPOCH = datetime.date(1899, 12, 30)
_WHOLE_MINUTES = re.compile(r"\d\d?:\d\d:00")
_SECONDS_PER_UNIT = {
    r"s|secs?|seconds?|(h+:)?m+:ss([.,][0sf]+)?": 1.0,
    r"ms|msecs?|milliseconds?": 0.001,
    r"mins?|minutes?": 60.0,
}
_UNIT = re.compile(
    "|".join(_SECONDS_PER_UNIT)
    + r"|frames?|h+:mm|hours?|n|#|%|count|number|cases|points?|pts|[ymd]{1,4}([-/.][ymd]{1,4}){2}"
)
_DESCRIPTION = re.compile(
    r"[(\[].*[)\]]|units?:?|text|name|path|file( ?name)?|code|id|date|\D+/\D+"
)
_TOTAL = re.compile(
    r"(.+ )?(sub-?)?tot(als?|aal|ale)( .+)?|gesamt\w*|summe|razem|итого|合計|合计|总计|합계"
)
_STATISTIC = re.compile(r"sum|mean|average|median|count")


class InvalidCellError(Exception):
    """An unparsable cell. `args` is the message that follows the quoted text, and a remedy."""


def is_blank(text: str) -> bool:
    """Return whether `text` is empty or a missing-value marker such as "n/a"."""
    return text.casefold() in _BLANKS


def _normalize_unit(text: str) -> str:
    return text.casefold().strip("()[] ").removeprefix("in ")


def is_units_row(cells: Sequence[str]) -> bool:
    """Return whether the non-empty `cells` of a row only describe their columns, as "s" does."""
    others = [cell.casefold() for cell in cells if not _UNIT.fullmatch(_normalize_unit(cell))]
    if all(is_blank(cell) or _DESCRIPTION.fullmatch(cell) for cell in others):
        return len(others) < len(cells) or all(cell.startswith(("(", "[")) for cell in others)
    return len(cells) - len(others) >= 2 and not re.search(r"\d|\.\w", " ".join(others))


def get_unit_seconds(text: str) -> float:
    """Return the number of seconds in the time unit `text`, which defaults to seconds."""
    for pattern, seconds in _SECONDS_PER_UNIT.items():
        if is_blank(text) or re.fullmatch(pattern, _normalize_unit(text)):
            return seconds
    raise InvalidCellError("is not a supported unit of time.", "Convert the column to seconds.")


def is_summary_row(cells: Sequence[str], *, is_name_possible: bool) -> bool:
    """Return whether the non-empty `cells` of a row are a word such as "Total", then figures.

    Args:
        cells: The texts, from left to right.
        is_name_possible: Whether the row is complete, so that "Sum" could be a surname.
    """
    texts = (cell.casefold().rstrip(": ") for cell in cells)
    first = next(texts)
    is_summary = _TOTAL.fullmatch(first) or (not is_name_possible and _STATISTIC.fullmatch(first))
    if not is_summary or re.search(r"\.\w+$", first):  # a file name may contain the word
        return False
    return all(is_blank(t) or re.match(r"[-+#]|\d", t) or _TOTAL.fullmatch(t) for t in texts)


def has_only_whole_minutes(texts: Iterable[str]) -> bool:
    """Return whether every h:mm:ss time ends in :00, as when a spreadsheet takes 1:23 for h:mm."""
    times = [text for text in texts if text.count(":") == 2 and text.strip("0:")]
    return bool(times) and all(map(_WHOLE_MINUTES.fullmatch, times))


class NumberParser:
    """Parses the numbers of one table, inferring the decimal separator from all of `texts`."""

    def __init__(self, texts: Iterable[str], *, is_comma_separated: bool) -> None:
        self._decimal_separators = {
            match[1]
            for text in texts
            if not _AMBIGUOUS_THOUSANDS.fullmatch(text)
            and (match := re.search(r"([.,])\d+$", text))
        } or ({"."} if is_comma_separated else {".", ","})

    def parse_number(self, text: str) -> float:
        """Parse a number with a decimal point or a decimal comma."""
        text = unicodedata.normalize("NFKC", text)
        if ambiguous := _AMBIGUOUS_THOUSANDS.fullmatch(text):
            if ambiguous[1] not in self._decimal_separators:
                raise InvalidCellError(
                    f"is ambiguous: it could be {text.replace(ambiguous[1], '')} or a decimal.",
                    "Use one decimal separator throughout, and no thousands separator.",
                )
        elif grouped := _GROUPED_DIGITS.fullmatch(text):
            text = text.replace(grouped[1], "")
        normalized = text.replace(",", ".").replace("\u2212", "-")
        if not _NUMBER.fullmatch(normalized):
            raise InvalidCellError("is not a number.", "Write one number, such as 14.5.")
        return float(normalized)

    def parse_seconds(self, text: str) -> float:
        """Parse a time in seconds, m:ss or h:mm:ss, and return it in seconds."""
        text = unicodedata.normalize("NFKC", text)
        if match := _TIMESTAMP.fullmatch(text):
            hours, minutes, seconds = match.groups("0")
            return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        number = re.sub(r" ?s(ec)?$", "", text)
        if not re.fullmatch(r"[-+\u2212\d.,eE '\u2019]+", number):
            remedy = "Write seconds (83.5) or minutes and seconds (1:23.5)."
            raise InvalidCellError("is not a time.", remedy)
        return self.parse_number(number)


def parse_count(text: str) -> int:
    """Parse a non-negative integer. A separator before three digits is a thousands separator."""
    if match := re.fullmatch(r"(\d{1,9})([.,]00?)?", text):
        return int(match[1])
    if text.endswith(".000") or not re.fullmatch(r"[1-9]\d{0,2}\W\d{3}", text):
        remedy = "Write one whole number, or empty the cell and state a level."
        raise InvalidCellError("is not an exact count.", remedy)
    return int(re.sub(r"\D", "", text))


class DateParser:
    """Parses the dates of one column, inferring the day and month order from all of `texts`."""

    def __init__(self, texts: Iterable[str]) -> None:
        matches = filter(None, (_YEAR_LAST.fullmatch(_TIME_OF_DAY.sub("", t)) for t in texts))
        self._day_first = {int(m[1]) > 12 for m in matches if (int(m[1]) > 12) != (int(m[3]) > 12)}

    def parse_date(self, text: str) -> datetime.date:
        """Parse a date or a spreadsheet's date serial, ignoring any time of day."""
        if serial := _DATE_SERIAL.fullmatch(text):
            return _DATE_SERIAL_EPOCH + datetime.timedelta(int(serial[1]))
        try:
            year, month, day = self._parse_year_month_day(_TIME_OF_DAY.sub("", text))
            return datetime.date(_expand_year(year), month, day)
        except (ValueError, OverflowError) as error:
            remedy = "Write it as year-month-day: 2026-03-04."
            raise InvalidCellError("is not a date.", remedy) from error

    def _parse_year_month_day(self, text: str) -> tuple[int, int, int]:
        if (match := _YEAR_FIRST.fullmatch(text)) and (match[2] or len(text) == 8):
            return int(match[1]), int(match[3]), int(match[4])
        if match := _YEAR_LAST.fullmatch(text):
            first, second, year = int(match[1]), int(match[3]), _expand_year(int(match[4]))
            if first > 12 or second > 12 or first == second:
                return year, min(first, second), max(first, second)
            day_first = self._day_first or ({True} if match[2] == "." else set())
            if len(day_first) != 1:
                raise InvalidCellError(
                    "is ambiguous: the day or the month could come first.",
                    f"Write it as year-month-day: {year}-{second:02}-{first:02} "
                    f"or {year}-{first:02}-{second:02}.",
                )
            return (year, second, first) if True in day_first else (year, first, second)
        (month,) = (i for i, name in enumerate(_MONTHS, 1) if re.search(rf"\b{name}", text.lower()))
        day, year = map(int, re.findall(r"\d+", text))
        if day > 31:
            day, year = year, day
        elif year < 100 and not re.search(r"\d.*[a-zA-Z].*\d", text) and "," not in text:
            raise ValueError("the year is ambiguous")
        return year, month, day


def _expand_year(year: int) -> int:
    return year + 2000 if year < 100 else year
