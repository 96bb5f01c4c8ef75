"""The participants of a study: which names are one person, and who has withdrawn."""

import datetime
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.identity import compute_similarity_key, normalize_person_name
from substitch.core.record import Record
from substitch.repository.directory import DataDirectory
from substitch.storage import cache
from substitch.storage.atomic import write_file
from substitch.storage.versioned import read_versioned

FORMAT_VERSION = 1


class Withdrawal(Record):
    """A participant who has withdrawn.

    Attributes:
        videos: The SHA-256 of each of their videos, which excludes it under any name.
        other_names: The names that were declared to be theirs as well.
        video_names: The roster's names for their videos, whose labels are then ignored.
    """

    surgeon: str
    date: datetime.date
    videos: tuple[str, ...]
    other_names: tuple[str, ...] = ()
    video_names: tuple[str, ...] = ()


class WithdrawalList(Record):
    """The contents of withdrawn.json."""

    format_version: int = FORMAT_VERSION
    withdrawn: tuple[Withdrawal, ...]

    def excludes(self, *, surgeon: str | None = None, digest: str | None = None) -> bool:
        """Return whether a surgeon has withdrawn, or a video is of one who has."""
        return Participants(self.withdrawn).excludes(surgeon=surgeon, digest=digest)


class NameDeclarations(Record):
    """The contents of participants.json: the user's decisions about similar names.

    Attributes:
        same: Maps a name to the name under which that person is shown.
        different: Groups of similar names that are all different people.
    """

    format_version: int = FORMAT_VERSION
    same: dict[str, str] = {}
    different: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Participants:
    """Decides who a name refers to. `same` and `different` are as in `NameDeclarations`."""

    withdrawals: tuple[Withdrawal, ...] = ()
    same: Mapping[str, str] = field(default_factory=dict)
    different: tuple[tuple[str, ...], ...] = ()

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return {normalize_person_name(alias): name for alias, name in self.same.items()}

    @cached_property
    def _different_pairs(self) -> set[frozenset[str]]:
        pairs = (*combinations(map(self.get_key, group), 2) for group in self.different)
        return set(map(frozenset, pairs))

    @cached_property
    def withdrawn_names(self) -> dict[str, str]:
        """The name of each withdrawn participant, by `get_key`."""
        names = (*(entry.surgeon, *entry.other_names) for entry in self.withdrawals)
        return {self.get_key(name): name for name in names}

    def resolve_alias(self, name: str) -> str:
        """Return the name that `name` was declared to stand for, or else `name`."""
        chain = [name]
        while (target := self._aliases.get(normalize_person_name(chain[-1]))) is not None:
            if target in chain:  # a cycle, every member of which resolves to the same name
                return min(chain[chain.index(target) :])
            chain.append(target)
        return chain[-1]

    def get_key(self, name: str) -> str:
        """Return a key that two names share if, and only if, they are the same person."""
        return normalize_person_name(self.resolve_alias(name))

    def find_similar_names(self, name: str, candidates: Iterable[str]) -> list[str]:
        """Return the `candidates` that resemble `name`, and are not declared same or different."""
        key, similarity_key = self.get_key(name), compute_similarity_key(name)
        return [
            candidate
            for candidate in candidates
            if compute_similarity_key(candidate) == similarity_key
            and (other_key := self.get_key(candidate)) != key
            and frozenset((key, other_key)) not in self._different_pairs
        ]

    def excludes(self, *, surgeon: str | None = None, digest: str | None = None) -> bool:
        """Return whether a surgeon has withdrawn, or a video is of one who has."""
        if surgeon is not None and self.get_key(surgeon) in self.withdrawn_names:
            return True
        return any(digest in entry.videos for entry in self.withdrawals)


class ParticipantStore:
    """The files withdrawn.json and participants.json."""

    def __init__(self, data: DataDirectory) -> None:
        self._data = data
        self.withdrawals_path = data.primary / "withdrawn.json"
        self._declarations_path = data.writable / "participants.json"
        self.paths = (self.withdrawals_path, self._declarations_path)

    def read_withdrawals(self) -> WithdrawalList:
        """Return the withdrawals. A corrupt list is an error, so that nobody is readmitted."""
        if not self.withdrawals_path.exists():
            return WithdrawalList(withdrawn=())
        return _read_withdrawal_list(self.withdrawals_path)

    def add_withdrawal(
        self,
        surgeon: str,
        digests: Iterable[str],
        *,
        other_names: Iterable[str] = (),
        video_names: Iterable[str] = (),
    ) -> Withdrawal:
        """Record a withdrawal, or add to the record of a surgeon who has already withdrawn."""
        with self._data.create_lock("participants"):
            entries = {
                normalize_person_name(e.surgeon): e for e in self.read_withdrawals().withdrawn
            }
            key, today = normalize_person_name(surgeon), datetime.date.today()
            entry = entries.get(key) or Withdrawal(surgeon=surgeon, date=today, videos=())
            added = {"videos": digests, "other_names": other_names, "video_names": video_names}
            entries[key] = entry.model_copy(
                update={k: tuple(sorted({*getattr(entry, k), *v})) for k, v in added.items()}
            )
            withdrawals = WithdrawalList(withdrawn=tuple(entries.values()))
            write_file(self.withdrawals_path, withdrawals.model_dump_json(indent=1))
        return entries[key]

    def block_videos(self, digests: Iterable[str]) -> None:
        """Make `check_not_withdrawn` refuse some videos, for as long as this study lists them."""
        for digest in digests:
            write_file(_get_marker_path(digest), os.fsencode(self.withdrawals_path))

    def read_declarations(self) -> NameDeclarations:
        """Return the decisions about similar names that were made in the page."""
        if not (paths := self._data.glob(self._declarations_path.name)):
            return NameDeclarations()
        remedy = "Restore it from a backup, or delete it and answer the questions again."
        return read_versioned(paths[-1], NameDeclarations, FORMAT_VERSION, remedy=remedy)

    def declare_same(self, alias: str, name: str) -> None:
        """Record that `alias` is the person who is to be shown as `name`."""
        with self._data.create_lock("participants"):
            stored = self.read_declarations()
            replaced = {normalize_person_name(alias), normalize_person_name(name)}
            same = {
                k: v for k, v in stored.same.items() if normalize_person_name(k) not in replaced
            }
            self._write_declarations(stored.model_copy(update={"same": same | {alias: name}}))

    def declare_different(self, name: str, others: Iterable[str]) -> None:
        """Record that `name` is none of the people in `others`."""
        with self._data.create_lock("participants"):
            stored = self.read_declarations()
            pairs = dict.fromkeys([*stored.different, *((name, other) for other in others)])
            self._write_declarations(stored.model_copy(update={"different": tuple(pairs)}))

    def _write_declarations(self, declarations: NameDeclarations) -> None:
        write_file(self._declarations_path, declarations.model_dump_json(indent=1))


def _read_withdrawal_list(path: Path) -> WithdrawalList:
    remedy = "Restore it from a backup, or delete it and withdraw each participant again."
    return read_versioned(path, WithdrawalList, FORMAT_VERSION, remedy=remedy)


def _get_marker_path(digest: str) -> Path:
    return cache.get_area_directory("withdrawn") / digest


def check_not_withdrawn(digest: str, path: Path) -> None:
    """Raise `InputError` if this user has withdrawn the video at `path` from any study."""
    if not (marker_path := _get_marker_path(digest)).exists():
        return
    list_path = Path(os.fsdecode(marker_path.read_bytes()))
    if not list_path.exists():  # the study was moved or deleted, which readmits nobody
        remedy = f"Leave it out or, if they have rejoined, delete {marker_path}."
    elif Participants(_read_withdrawal_list(list_path).withdrawn).excludes(digest=digest):
        remedy = f"Leave it out or, if they have rejoined, delete their entry in {list_path}."
    else:
        return
    raise InputError("This video's operator has withdrawn, so it is not processed.", remedy, path)
