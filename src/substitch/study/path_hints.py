"""The date and the surgeon that a video's path suggests, for `init`."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from substitch.formats.cells import DateParser, InvalidCellError
from substitch.formats.names import collapse_spaces

_YEAR = r"(?:19|20)\d\d"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?<![^\W_])(?:{_YEAR}([-./_ ])\d\d?\1\d\d?|{_YEAR}[01]\d[0-3]\d|\d\d?([-.])\d\d?\2{_YEAR}"
    rf"|(?:\d\d?[-_ ]?{_MONTH_NAME}|{_MONTH_NAME}[-_ ]\d\d?),?[-_ ]?{_YEAR})(?!\d)",
    re.IGNORECASE,
)
_SEPARATORS = r"\s!-*,-/:-@\[-`{-~\u2010-\u201f"
"""A character class of ASCII punctuation, dashes and quotes, without the + of a code such as A+."""


def find_path_dates(paths: Iterable[str]) -> dict[str, set[datetime.date]]:
    """Return the unambiguous dates in each path, such as that of 2026-10-01/take1.mp4."""
    texts = {path: [re.sub("[_ ]", "-", m[0]) for m in _DATE.finditer(path)] for path in paths}
    parser = DateParser(text for path_texts in texts.values() for text in path_texts)
    dates: dict[str, set[datetime.date]] = {path: set() for path in texts}
    for path, path_texts in texts.items():
        for text in path_texts:
            with suppress(InvalidCellError):
                dates[path].add(parser.parse_date(re.sub(r"(?<=\d)(?=[a-zA-Z])", "-", text)))
    return dates


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFKC", collapse_spaces(text)).casefold()


class SurgeonMatcher:
    """Finds surgeons' names in paths, apart from letter case, separators and leading zeros.

    Accents and word order are significant, so that two people are never taken for one.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._patterns = {name: p for name in names if (p := self._compile_pattern(name))}

    @staticmethod
    def _compile_pattern(name: str) -> re.Pattern[str] | None:
        folded = _fold_text(name)
        if not (words := re.findall(rf"\d+|[^\d{_SEPARATORS}]+", folded)):
            return None
        letter, parts = rf"[^\d{_SEPARATORS}]", []
        for word in words:
            if word.isdecimal():
                parts.append(rf"(?<!\d)0*{word.lstrip('0') or '0'}(?!\d)")
            else:
                parts.append(rf"(?<!{letter}){re.escape(word)}(?!{letter})")
        # A bare number may be a repetition index, unless it is the first number in its component.
        prefix = r"^\D*?" if len(words) == 1 and words[0].isdecimal() else ""
        suffix = re.escape(re.sub(r"^.*[^-*'#]", "", folded))
        return re.compile(f"{prefix}({f'[{_SEPARATORS}]*'.join(parts)}{suffix})")

    def find_names(self, video: str) -> list[str]:
        """Return the names that occur in the path `video`. More than one is ambiguous."""
        path = PurePosixPath(_DATE.sub("_", _fold_text(video)))
        names: list[str] = []
        for part in (*path.parent.parts, path.stem):
            matches = {n: m for n, pattern in self._patterns.items() if (m := pattern.search(part))}
            for name, match in matches.items():
                # "Li Na" hides "Li", and of the names S01 and S1 the one that is spelled so wins.
                rank = (len(match[1]), match[1] == _fold_text(name))
                if not any(
                    other.start(1) <= match.start(1)
                    and other.end(1) >= match.end(1)
                    and (len(other[1]), other[1] == _fold_text(other_name)) > rank
                    for other_name, other in matches.items()
                ):
                    names.append(name)
        return list(dict.fromkeys(names))
