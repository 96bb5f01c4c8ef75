"""Validating what a user enters about an upload: the operator, date, level and rating."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, FiniteFloat

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.core.identity import normalize_task_name
from substitch.core.timeline import Level
from substitch.lab.snapshot import LabSnapshot
from substitch.repository.repository import Repository
from substitch.study.entries import convert_attempt, load_participants
from substitch.study.surgeons import find_level_conflicts

MAX_NAME_LENGTH = 200
_EARLIEST_DATE = datetime.date(1990, 1, 1)
_MAX_RATING = 100
"""Ratings run from 0 to this, unless the study's own ratings show a wider scale."""


def _validate_name(name: str) -> str:
    if len(name := " ".join(name.split())) > MAX_NAME_LENGTH:
        raise ValueError(f"a name is limited to {MAX_NAME_LENGTH} characters")
    return name


Name = Annotated[str, AfterValidator(_validate_name)]
"""User-entered text, with whitespace collapsed."""


class SimilarNameError(InputError):
    """The operator's name resembles `candidates`, and the user must say whether it is one."""

    def __init__(self, name: str, candidates: Sequence[str]) -> None:
        super().__init__(f"Is {name} the same person as {' or '.join(candidates)}?")
        self.name, self.candidates = name, candidates


class UploadDetails(BaseModel):
    """The editable fields of an upload, and the answer to any `SimilarNameError`.

    Attributes:
        same_as: The candidate who is the same person as `surgeon`.
        is_different: Whether `surgeon` is none of the candidates.
    """

    surgeon: Name
    task: Name = ""
    date: datetime.date | None = None
    level: Level | None = None
    rating: FiniteFloat | None = None
    same_as: Name = ""
    is_different: bool = False


class DetailsResolver:
    """Checks `details` against a study. `upload` is the attempt that they edit, if any.

    Attributes:
        fields: The values for `UploadMetadata`.
    """

    def __init__(
        self,
        repository: Repository,
        snapshot: LabSnapshot,
        details: UploadDetails,
        upload: AttemptRecord | None = None,
    ) -> None:
        self._store, self._participants = repository.participants, load_participants(repository)
        self._details, self._upload = details, upload
        self._others = [a for a in snapshot.attempts.values() if a.id != (upload and upload.id)]
        self._different_names: list[str] = []
        self._respelt_name: str | None = None
        surgeon, date = self._resolve_surgeon(), details.date or datetime.date.today()
        _check_date(date)
        if details.rating is not None:
            _check_rating(details.rating, [a.rating for a in self._others if a.rating is not None])
        if details.level:
            self._check_level(
                AttemptRecord(
                    "",
                    path=Path(),
                    name="this video",
                    surgeon=surgeon,
                    date=date,
                    level=details.level,
                )
            )
        self.fields: dict[str, object] = {
            "surgeon": surgeon,
            "task": normalize_task_name(details.task) or None,
            "date": date,
            "level": details.level,
            "rating": details.rating,
        }

    def save_declarations(self) -> None:
        """Store what the user decided about the operator's name."""
        if self._different_names:
            self._store.declare_different(self._details.surgeon, self._different_names)
        if self._respelt_name:
            self._store.declare_same(self._respelt_name, self._details.surgeon)

    def _resolve_surgeon(self) -> str:
        """Return the name to file the upload under."""
        participants, typed = self._participants, self._details.surgeon
        if not typed:
            raise InputError("The operator has no name.", "Give their name, or their code.")
        names = {participants.get_key(name): name for name in {a.surgeon for a in self._others}}
        names |= participants.withdrawn_names
        existing = names.get(participants.get_key(typed))
        candidates = sorted(participants.find_similar_names(typed, names.values()))
        if self._details.same_as in candidates:
            existing = self._details.same_as
        elif candidates and not self._details.is_different:
            raise SimilarNameError(typed, candidates)
        else:
            self._different_names = candidates
        if participants.excludes(surgeon=existing or typed):
            raise InputError(f"{existing or typed} has withdrawn from this study.")
        previous = self._upload.surgeon if self._upload else typed
        if previous != typed and participants.get_key(previous) == participants.get_key(
            existing or typed
        ):
            # The upload keeps its operator, so the user is correcting that person's spelling.
            self._respelt_name = previous
            return typed
        return existing or participants.resolve_alias(typed)

    def _check_level(self, attempt: AttemptRecord) -> None:
        """Apply the roster's rule for conflicting levels, if this upload would break it."""
        key = self._participants.get_key(self._respelt_name or attempt.surgeon)
        history = [a for a in self._others if self._participants.get_key(a.surgeon) == key]
        for other in history:
            errors, _ = find_level_conflicts([convert_attempt(a, Path()) for a in (other, attempt)])
            if errors:
                raise InputError.from_problems(replace(error, file="") for error in errors)


def _check_date(date: datetime.date) -> None:
    # The browser may be a day ahead of the server, across time zones.
    if not _EARLIEST_DATE <= date <= datetime.date.today() + datetime.timedelta(days=1):
        message = f"Expected a date from {_EARLIEST_DATE.year} to today; got {date.isoformat()}."
        raise InputError(message, "Give the date of the recording, with a four-digit year.")


def _check_rating(rating: float, study_ratings: Sequence[float]) -> None:
    doubled = [2 * value for value in study_ratings]
    low, high = min([0, *doubled]), max([_MAX_RATING, *doubled])
    if not low <= rating <= high:
        message = f"Expected a rating from {low:g} to {high:g}; got {rating:g}."
        raise InputError(message, "Use the same scale as the study's other ratings.")
