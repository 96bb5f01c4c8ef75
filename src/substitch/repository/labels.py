"""Drafts and finished label versions from the web page. Imported label files never change."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from substitch.core.errors import InputError, Problem
from substitch.core.identity import normalize_person_name
from substitch.core.record import Record
from substitch.core.timeline import Timeline
from substitch.repository.directory import DataDirectory
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_cache_key
from substitch.storage.file_cache import FileCache
from substitch.storage.versioned import read_versioned

FORMAT_VERSION = 1
MIN_COMPLETE_FRACTION = 0.8
"""Labels with less than this fraction of another set's sub-stitch count are partial."""


class DraftSegment(Record):
    """A segment in the editor. `suggested` is true for a prediction that nobody has reviewed."""

    start_s: float
    end_s: float
    phase: str
    score: Literal["ideal", "non-ideal"] | None = None
    suggested: bool = False


class Draft(Record):
    """One rater's unfinished labels of one video. Drafts are never used for training.

    Attributes:
        base_key: Identifies the finished labels that the rater had seen. Older drafts have none.
    """

    format_version: int = FORMAT_VERSION
    rater: str
    blind: bool
    saved: AwareDatetime
    from_prediction: bool
    marks: tuple[DraftSegment, ...]
    base_key: str | None = None


class LabelVersion(Record):
    """One video's labels, as a rater finished them.

    Attributes:
        segments: In time order, with gaps not filled.
        blind: Whether the rater saw no identity, experience, prediction or other rater's labels.
        from_prediction: Whether these labels, or an ancestor, were initialized from a prediction.
        for_training: False if the rater chose not to replace the video's training labels.
        restored_from: The history index of the version that this one copies, or "imported".
    """

    rater: str
    saved: AwareDatetime
    segments: Timeline = Field(min_length=1)
    blind: bool = False
    from_prediction: bool = False
    for_training: bool = True
    restored_from: int | Literal["imported"] | None = None

    def is_by_rater(self, rater: str) -> bool:
        """Return whether `rater` names the person who finished this version."""
        return normalize_person_name(self.rater) == normalize_person_name(rater)


class LabelHistory(Record):
    """Every finished version of one video's labels, oldest first."""

    format_version: int = FORMAT_VERSION
    versions: tuple[LabelVersion, ...] = Field(min_length=1)


def count_substitches(timeline: Timeline) -> int:
    """Return the number of segments that are neither background nor unlabelled."""
    return sum(segment.is_action for segment in timeline)


def is_partial(timeline: Timeline, reference: Timeline) -> bool:
    """Return whether `timeline` has far fewer sub-stitches than `reference`, of the same video."""
    return count_substitches(timeline) < MIN_COMPLETE_FRACTION * count_substitches(reference)


def select_training_version(
    versions: Sequence[LabelVersion], imported: Timeline = ()
) -> LabelVersion | None:
    """Return the version that trains, or None if `imported` trains or nothing does.

    The newest unblinded version replaces everything else. A blind version, or one that is not
    `for_training`, trains only a video with no other labels: the first complete one, as its rater
    last revised it. A version with no sub-stitch never trains.

    Args:
        versions: One video's history, oldest first.
        imported: Its `Recording.imported_timeline`.
    """
    candidates = [version for version in versions if count_substitches(version.segments)]
    if replacements := [v for v in candidates if v.for_training and not v.blind]:
        return replacements[-1]
    if count_substitches(imported) or not candidates:
        return None
    selected = candidates[0]
    for version in candidates[1:]:
        is_revision = version.is_by_rater(selected.rater) and version.for_training
        if is_partial(selected.segments, version.segments) or (
            is_revision and not is_partial(version.segments, selected.segments)
        ):
            selected = version
    return selected


class LabelStore:
    """The `corrections/` and `drafts/` directories."""

    def __init__(self, data: DataDirectory) -> None:
        self._data = data
        self._histories = FileCache(lambda path: self.read_versions(path.stem))

    def get_history_path(self, digest: str) -> Path:
        """Return the file that holds a video's finished labels."""
        return self._data.primary / "corrections" / f"{digest}.json"

    def list_labelled_digests(self) -> set[str]:
        """Return the digests of the videos that have finished labels."""
        return {path.stem for path in self._data.primary.glob("corrections/[0-9a-f]*.json")}

    def read_versions(self, digest: str) -> tuple[LabelVersion, ...]:
        """Return every finished version of a video's labels, oldest first."""
        if not (path := self.get_history_path(digest)).exists():
            return ()
        remedy = "Restore it from a backup, or delete it and label the video again."
        return read_versioned(path, LabelHistory, FORMAT_VERSION, remedy=remedy).versions

    def read_histories(self) -> tuple[dict[str, tuple[LabelVersion, ...]], list[Problem]]:
        """Return each video's versions by digest, and the problems of unreadable files.

        Only files that changed since the previous call are parsed.
        """
        paths = map(self.get_history_path, sorted(self.list_labelled_digests()))
        histories, problems = self._histories.read(paths)
        return {path.stem: versions for path, versions in histories.items()}, problems

    def read_latest_versions(self) -> tuple[dict[str, LabelVersion], list[Problem]]:
        """Return each video's newest labels by digest, and the problems of unreadable files."""
        histories, problems = self.read_histories()
        return {digest: versions[-1] for digest, versions in histories.items()}, problems

    def add_version(self, digest: str, version: LabelVersion) -> None:
        """Append a version to a video's label history. The caller holds the "labels" lock."""
        history = LabelHistory(versions=(*self.read_versions(digest), version))
        write_file(self.get_history_path(digest), history.model_dump_json(exclude_none=True))

    def _find_draft_path(self, digest: str, rater: str, blind: bool) -> Path:
        """Return the file of a rater's draft under any spelling of their name, or a new path."""
        directory = self._data.primary / "drafts"
        path = directory / f"{digest}-{compute_cache_key(rater.casefold(), blind)}.json"
        for other_path in () if path.exists() else sorted(directory.glob(f"{digest}-*.json")):
            with suppress(InputError):  # another rater's damaged draft must not block this rater
                draft = _read_draft_file(other_path)
                is_own = normalize_person_name(draft.rater) == normalize_person_name(rater)
                if is_own and draft.blind == blind:
                    return other_path
        return path

    def list_draft_digests(self) -> set[str]:
        """Return the digests of the videos that have a draft by any rater."""
        return {path.name.partition("-")[0] for path in self._data.primary.glob("drafts/*.json")}

    def read_draft(self, digest: str, rater: str, blind: bool) -> Draft | None:
        """Return a rater's blind or unblinded draft of a video, if there is one."""
        path = self._find_draft_path(digest, rater, blind)
        return _read_draft_file(path) if path.exists() else None

    def write_draft(self, digest: str, draft: Draft) -> None:
        """Replace a rater's draft of a video."""
        write_file(self._find_draft_path(digest, draft.rater, draft.blind), draft.model_dump_json())

    def delete_draft(self, digest: str, rater: str, blind: bool) -> None:
        """Delete a rater's draft of a video, if there is one."""
        self._find_draft_path(digest, rater, blind).unlink(missing_ok=True)


def _read_draft_file(path: Path) -> Draft:
    remedy = "Delete this file, which discards the unfinished labels in it."
    return read_versioned(path, Draft, FORMAT_VERSION, remedy=remedy)
