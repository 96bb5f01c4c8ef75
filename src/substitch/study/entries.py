"""The recordings of a study: the roster's and the labelled uploads, less the withdrawn."""

from dataclasses import dataclass, field
from pathlib import Path

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError, Problem
from substitch.repository.merge import merge_uploads
from substitch.repository.participants import Participants
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.study.config import CONFIG_FILE_NAME, ResolvedConfig, read_config
from substitch.study.files import find_entries, find_table, get_relative_path
from substitch.study.roster import RosterEntry, read_roster
from substitch.study.surgeons import (
    find_level_conflicts,
    find_similar_names,
    group_by_surgeon,
    propagate_level,
    unify_names,
)


@dataclass
class StudyEntries:
    """The result of `read_entries`.

    Attributes:
        files: The files that determine the entries.
        withdrawn_names: The roster's names for the videos of withdrawn participants.
        is_known: False if the roster is missing or unreadable, so labels cannot be matched to it.
    """

    entries: list[RosterEntry] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    withdrawn_names: set[str] = field(default_factory=set)
    is_known: bool = True
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def load_participants(
    repository: Repository, settings: ResolvedConfig | None = None
) -> Participants:
    """Return the withdrawals, and the name declarations of the page and of study.toml."""
    if settings is None:
        paths = find_entries(repository.study_directory, CONFIG_FILE_NAME)
        settings = read_config(next(iter(paths), repository.study_directory / CONFIG_FILE_NAME))
    declarations = repository.participants.read_declarations()
    return Participants(
        repository.participants.read_withdrawals().withdrawn,
        {**declarations.same, **settings.config.surgeon_names},
        (*declarations.different, *settings.config.different_surgeons),
    )


def read_entries(
    repository: Repository, settings: ResolvedConfig, *, allow_empty: bool
) -> StudyEntries:
    """Read and validate the list of recordings, without decoding any video."""
    directory = repository.study_directory
    result = StudyEntries(files=list(repository.participants.paths))
    try:
        if file := find_table(directory, "recordings"):
            result.files.append(file)
            roster = read_roster(file, settings.config.level_names)
            result.entries = roster.entries
            result.problems, result.warnings = roster.problems, roster.warnings
    except InputError as error:
        result.problems += error.problems
        result.is_known = False
    try:
        _merge_repository(result, repository, load_participants(repository, settings))
    except InputError as error:
        result.problems += error.problems
        result.entries, result.is_known = [], False  # any of them could have withdrawn
    result.problems += [*entry.problems for entry in result.entries]
    for group in group_by_surgeon(result.entries):
        errors, warnings = find_level_conflicts(group)
        result.problems += errors
        result.warnings += warnings
        propagate_level([entry for entry in group if entry.row])
    if not (result.entries or result.problems or allow_empty):
        result.is_known = False
        remedy = "List them in recordings.csv, which `substitch init` can write for you."
        result.problems.append(Problem("The study has no recordings.", remedy, directory))
    return result


def _merge_repository(
    result: StudyEntries, repository: Repository, participants: Participants
) -> None:
    """Remove the withdrawn entries from `result`, and add the uploads with finished labels."""
    labelled_digests = repository.labels.list_labelled_digests()
    uploads, problems = repository.uploads.read_uploads()
    result.problems += [p for p in problems if Path(p.file).stem in labelled_digests]
    # Hashing every video is slow, so it is skipped unless a digest can match something.
    needs_digests = participants.withdrawals or labelled_digests
    digests = {e.name: compute_entry_digest(e) if needs_digests else None for e in result.entries}
    roster = []
    for entry in result.entries:
        if participants.excludes(surgeon=entry.surgeon, digest=digests[entry.name]):
            result.withdrawn_names.add(entry.name)
        else:
            roster.append(entry)
    result.withdrawn_names.update(*(entry.video_names for entry in participants.withdrawals))
    unify_names(roster, participants)
    merged = merge_uploads(
        uploads, participants, (e.surgeon for e in roster), set(digests.values())
    )
    labelled, unlabelled = (
        [
            convert_attempt(u, repository.study_directory)
            for u in merged
            if (u.digest in labelled_digests) == flag
        ]
        for flag in (True, False)
    )
    result.entries = roster + labelled
    # One surgeon under two names would be in training and test data at once, so that is an error.
    known_names = list(participants.withdrawn_names.values())
    result.problems += find_similar_names(result.entries, known_names, participants)
    known_names += dict.fromkeys(entry.surgeon for entry in result.entries)
    result.warnings += find_similar_names(unlabelled, known_names, participants)


def convert_attempt(attempt: AttemptRecord, study_directory: Path) -> RosterEntry:
    """Return the roster entry that is equivalent to an attempt."""
    return RosterEntry(
        get_relative_path(study_directory, attempt.path),
        attempt.path,
        attempt.surgeon,
        attempt.task,
        attempt.date,
        stated_level=attempt.level,
        rating=attempt.rating,
        display_name=attempt.name,
    )


def compute_entry_digest(entry: RosterEntry) -> str | None:
    """Return the SHA-256 of an entry's video, or None if it cannot be read."""
    try:
        return compute_file_digest(entry.path) if entry.path.is_file() else None
    except OSError:
        return None
