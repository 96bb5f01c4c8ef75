"""Exceptions whose messages are shown to users."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Problem:
    """One validation failure in the input.

    Attributes:
        message: A full sentence that states the failure.
        remedy: A full sentence that tells the user what to do.
        file: The invalid file or directory.
        location: The position in `file`, such as "row 4" or "1:23.5".
    """

    message: str
    remedy: str = ""
    file: Path | str = ""
    location: str = ""

    def __str__(self) -> str:
        prefix = ", ".join(str(part) for part in (self.file, self.location) if part)
        return f"{prefix + ': ' if prefix else ''}{self.message} {self.remedy}".rstrip()


class SubstitchError(Exception):
    """A failure with a message for the user. The command exits with status 1."""


class InputError(SubstitchError):
    """Invalid input, with all of its `problems`. The command exits with status 2."""

    def __init__(
        self, message: str, remedy: str = "", file: Path | str = "", location: str = ""
    ) -> None:
        super().__init__(message, remedy, file, location)
        self.problems: tuple[Problem, ...] = (Problem(message, remedy, file, location),)

    @classmethod
    def from_problems(cls, problems: Iterable[Problem]) -> Self:
        """Return one error that lists all `problems`."""
        error = cls("")
        error.problems = tuple(problems)
        return error

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        return "\n".join([f"{len(self.problems)} problems:", *(f"- {p}" for p in self.problems)])


class StorageError(OSError, SubstitchError):
    """A failed file operation, such as a write to a full disk, with its path and a remedy."""

    def __init__(self, code: int, message: str, file: Path | str, remedy: str) -> None:
        super().__init__(code, message, str(file))
        self.remedy = remedy

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.errno, self.strerror, self.filename, self.remedy)

    def __str__(self) -> str:
        return str(Problem(f"{self.strerror}.", self.remedy, self.filename))


def raise_problems(problems: Iterable[Problem]) -> None:
    """Raise one `InputError` that lists the distinct `problems`, if there are any."""
    if distinct := tuple(dict.fromkeys(problems)):
        raise InputError.from_problems(distinct)
