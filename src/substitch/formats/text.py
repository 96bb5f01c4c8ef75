"""Decodes bytes as text. Every reader of a user's file goes through `TextDecoder.decode`."""

import re
from dataclasses import dataclass, field
from pathlib import Path

lazy import chardet

from substitch.core.errors import InputError, Problem
from substitch.formats.names import quote_text

DEFAULT_ENCODING = "windows-1252"
_ENCODING_REMEDY = (
    'Save it as UTF-8 ("CSV UTF-8" in Excel), or state its encoding with --encoding or, in '
    'study.toml, with a line such as encoding = "windows-1250"'
)
# Latin-1 accepts any bytes, so it stands for every code page. Detectors cannot tell code pages
# apart from a few names, and would decode one name differently in two files.
_CANDIDATES = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "latin-1",
)


def validate_encoding(name: str) -> str:
    """Return `name`, or raise `ValueError` if it is not a text encoding."""
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise ValueError('write an encoding such as "windows-1250" or "cp932"') from error
    return name


def validate_encoding_option(name: str | None) -> str | None:
    """Return the value of --encoding, or raise `InputError` if it is not a text encoding."""
    try:
        return name and validate_encoding(name)
    except ValueError as error:
        raise InputError(f"--encoding {name} is unknown.", f"{str(error).capitalize()}.") from error


@dataclass
class TextDecoder:
    """Decodes Unicode text as such, and any other text in one code page.

    Attributes:
        encoding: The code page. If None, `DEFAULT_ENCODING` is assumed, and added to `warnings`.
    """

    encoding: str | None = None
    warnings: list[Problem] = field(default_factory=list)

    def decode(self, data: bytes, file: Path) -> str:
        """Return the text of `data`, without a byte order mark, or raise `InputError`."""
        detected = chardet.detect(
            data, max_bytes=len(data) + 1, include_encodings=_CANDIDATES, compat_names=False
        )["encoding"]
        if detected is None:
            remedy = "Export it again or, if it is an archive other than a zip, unpack it."
            raise InputError("The file is damaged, or is not text.", remedy, file)
        is_unicode = detected.startswith(("ascii", "utf"))
        encoding = detected if is_unicode else self.encoding or DEFAULT_ENCODING
        try:
            text = data.decode(encoding)
        except (ValueError, LookupError) as error:
            message = f"The file is not text in the encoding {quote_text(encoding)}."
            raise InputError(message, _ENCODING_REMEDY, file) from error
        if not (is_unicode or self.encoding):
            self.warnings += _report_assumed_encoding(text, file)
        return text


def _report_assumed_encoding(text: str, file: Path) -> list[Problem]:
    """Return a warning that quotes the first word of `text` that depends on the code page."""
    if not (word := re.search(r"\w{0,30}[^\x00-\x7f\s]\w{0,30}", text)):
        return []
    message = (
        f"The file is not Unicode, and was read as {DEFAULT_ENCODING}. "
        f"Check that {quote_text(word[0])} is spelled correctly."
    )
    return [Problem(message, _ENCODING_REMEDY, file)]
