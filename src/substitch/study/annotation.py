"""Annotation sessions: one rater's draft of one video, and finishing it as a label version."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError, Problem, SubstitchError, raise_problems
from substitch.core.record import Record
from substitch.core.timeline import (
    BACKGROUND,
    UNLABELLED,
    Segment,
    Timeline,
    Vocabulary,
    fill_gaps,
    format_timestamp,
)
from substitch.formats.names import IGNORED, NameMapping
from substitch.repository.labels import (
    Draft,
    DraftSegment,
    LabelVersion,
    count_substitches,
    select_training_version,
)
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_cache_key
from substitch.study.annotation_summary import (
    FinishSummary,
    VersionSummary,
    describe_version,
    fill_unmarked_gaps,
    summarize_labels,
    summarize_versions,
)
from substitch.video.probe import probe_video

_TOLERANCE_S = 1e-3
_STALE_BASE_KEY = "stale"


class ConflictError(SubstitchError):
    """The stored labels changed after the editor loaded them."""


class AnnotationState(Record):
    """What the editor loads and saves.

    Attributes:
        revision: "OWN-BASE". OWN identifies the rater's stored work, and guards every write. BASE
            identifies the finished labels that the rater has seen, and guards their replacement.
        conflict: Who has replaced the finished labels since the draft began, if anyone has.
    """

    marks: tuple[DraftSegment, ...] = ()
    from_prediction: bool = False
    revision: str = ""
    has_draft: bool = False
    conflict: str | None = None


def build_suggestions(predicted: Timeline) -> tuple[DraftSegment, ...]:
    """Return the predicted sub-stitches as unreviewed draft segments."""
    return tuple(_convert_segment(s, suggested=True) for s in predicted if s.is_action)


def _convert_segment(segment: Segment, *, suggested: bool = False) -> DraftSegment:
    return DraftSegment(
        start_s=segment.start_s,
        end_s=segment.end_s,
        phase=segment.phase,
        score=None if segment.score == "unsure" else segment.score,
        suggested=suggested,
    )


def _describe_conflict(version: LabelVersion | None) -> str:
    return f"Since you began, this video's labels have changed to {describe_version(version)}."


def _build_timeline(marks: Sequence[DraftSegment]) -> Timeline:
    return tuple(Segment(m.start_s, m.end_s, m.phase, m.score) for m in marks)


@dataclass(frozen=True)
class AnnotationSession:
    """One rater's work on one video. Blind and unblinded work have separate drafts.

    Attributes:
        imported_timeline: The video's `Recording.imported_timeline`. By default `attempt.labels`.
        names: `Study.names`, for versions that were saved before a phase was renamed.
    """

    repository: Repository
    vocabulary: Vocabulary
    attempt: AttemptRecord
    rater: str
    blind: bool = False
    imported_timeline: Timeline | None = None
    names: NameMapping | None = None

    @property
    def duration_s(self) -> float:
        """The video's duration."""
        return probe_video(self.attempt.path).duration_s

    def read_draft(self) -> Draft | None:
        """Return this rater's draft, if there is one."""
        return self.repository.labels.read_draft(self.attempt.digest, self.rater, self.blind)

    def read_base_version(self) -> LabelVersion | None:
        """Return the version that editing starts from: if blind, the rater's newest blind one."""
        versions = list(self._read_visible_versions().values())
        if self.blind:
            return next(reversed(versions), None)
        return select_training_version(versions, self._get_imported_timeline())

    def list_versions(self) -> list[VersionSummary]:
        """Return what this rater can restore, newest first: if blind, only their own blind sets."""
        versions, imported = self._read_visible_versions(), self._get_imported_timeline()
        return summarize_versions(versions, imported, self.read_base_version())

    def load_state(self, seen_revision: str | None = None) -> AnnotationState:
        """Return the rater's draft, or else the video's finished labels.

        Args:
            seen_revision: The revision of a draft that the rater has seen. If that draft has a
                conflict, the finished labels are returned, and the draft stays until the next save.
        """
        draft, version = self.read_draft(), self.read_base_version()
        own_key, base_key = self._compute_own_key(draft), self._compute_base_key(version)
        if draft:
            draft_base_key = draft.base_key
            if draft_base_key is None:
                is_stale = version and version.saved > draft.saved
                draft_base_key = _STALE_BASE_KEY if is_stale else base_key
            state = AnnotationState(
                marks=draft.marks,
                from_prediction=draft.from_prediction,
                revision=f"{own_key}-{draft_base_key}",
                has_draft=True,
                conflict=None if draft_base_key == base_key else _describe_conflict(version),
            )
            if not (state.conflict and state.revision == seen_revision):
                return state
        return AnnotationState(
            marks=tuple(map(_convert_segment, self._get_segments(version))),
            from_prediction=bool(version and version.from_prediction),
            revision=f"{own_key}-{base_key}",
            has_draft=draft is not None,
        )

    def save_draft(self, state: AnnotationState) -> AnnotationState:
        """Store `state` as the rater's draft, even if another rater has finished since."""
        with self._begin_write(state):
            raise_problems(self._find_problems(state.marks))
            draft = Draft(
                rater=self.rater,
                blind=self.blind,
                saved=datetime.datetime.now().astimezone(),
                from_prediction=state.from_prediction,
                marks=state.marks,
                base_key=state.revision.partition("-")[2],
            )
            self.repository.labels.write_draft(self.attempt.digest, draft)
            return self.load_state()

    def summarize_state(self, state: AnnotationState) -> FinishSummary:
        """Describe what `finish_labels` would store and replace, or raise as it would."""
        with self._begin_write(state, adds_version=True):
            self._validate_finished_marks(state.marks)
            version = self.read_base_version()
            return summarize_labels(
                _build_timeline(state.marks),
                self.duration_s,
                replaced=() if self.blind else self._get_segments(version),
                replaced_name=describe_version(version),
            )

    def finish_labels(
        self, state: AnnotationState, *, for_training: bool = True, fill_background: bool = False
    ) -> AnnotationState:
        """Append `state` to the video's history, and delete the rater's draft.

        Args:
            state: The labels, at the current revision.
            for_training: Whether unblinded labels replace the video's training labels.
            fill_background: Whether to mark as background the gaps that would be unlabelled.
        """
        with self._begin_write(state, adds_version=True):
            self._validate_finished_marks(state.marks)
            segments = _build_timeline(state.marks)
            if fill_background:
                segments = fill_unmarked_gaps(segments, self.duration_s)
            self._add_version(segments, state.from_prediction, for_training=for_training)
            self.repository.labels.delete_draft(self.attempt.digest, self.rater, self.blind)
            return self.load_state()

    def restore_version(self, index: int, state: AnnotationState) -> AnnotationState:
        """Append a copy of the version with `VersionSummary.index`. Any draft is kept."""
        with self._begin_write(state, adds_version=True):
            history_indices = list(versions := self._read_visible_versions())
            source: int | Literal["imported"]
            if index == 0 and self._get_imported_timeline():
                source, version = "imported", None
            elif 1 <= index <= len(versions):
                source = history_indices[index - 1]
                version = versions[source]
            else:
                raise InputError(f"This video has no version {index}.", "Reload the page.")
            segments = self._get_segments(version)
            self._validate_finished_marks(tuple(map(_convert_segment, segments)))
            from_prediction = bool(version and version.from_prediction)
            self._add_version(segments, from_prediction, restored_from=source)
            return self.load_state()

    def discard_draft(self, state: AnnotationState) -> AnnotationState:
        """Delete the rater's draft, and return the video's labels."""
        with self._begin_write(state):
            self.repository.labels.delete_draft(self.attempt.digest, self.rater, self.blind)
            return self.load_state()

    def _get_imported_timeline(self) -> Timeline:
        if self.blind:
            return ()
        return self.attempt.labels if self.imported_timeline is None else self.imported_timeline

    def _read_visible_versions(self) -> dict[int, LabelVersion]:
        """Return the versions that this rater may see, by index in the video's history."""
        versions = enumerate(self.repository.labels.read_versions(self.attempt.digest))
        return {i: v for i, v in versions if not self.blind or self._is_own_version(v)}

    def _is_own_version(self, version: LabelVersion) -> bool:
        return version.blind == self.blind and version.is_by_rater(self.rater)

    def _get_segments(self, version: LabelVersion | None) -> Timeline:
        """Return the segments of `version`, or of the imported labels, with gaps not filled."""
        if version:
            renamed = (replace(s, phase=self._resolve_phase(s.phase)) for s in version.segments)
            return tuple(segment for segment in renamed if segment.phase != IGNORED)
        timeline = self._get_imported_timeline()
        implied = set(fill_gaps((s for s in timeline if s.is_action), self.duration_s))
        return tuple(s for s in timeline if s.is_action or s not in implied)

    def _resolve_phase(self, phase: str) -> str:
        return (self.names.resolve_phase(phase) if self.names else None) or phase

    def _compute_own_key(self, draft: Draft | None) -> str:
        version_count = sum(map(self._is_own_version, self._read_visible_versions().values()))
        return compute_cache_key(draft, version_count)

    def _compute_base_key(self, version: LabelVersion | None) -> str:
        """Return a key for the finished labels. Drafts store it, so it must stay stable."""
        actions = (s for s in self._get_segments(version) if s.is_action)
        rows = [(s.start_s, s.end_s, s.phase, s.score) for s in actions]
        return compute_cache_key(version and version.saved.timestamp(), rows)

    def _add_version(
        self,
        segments: Timeline,
        from_prediction: bool,
        *,
        for_training: bool = True,
        restored_from: int | Literal["imported"] | None = None,
    ) -> None:
        version = LabelVersion(
            rater=self.rater,
            saved=datetime.datetime.now().astimezone(),
            segments=segments,
            blind=self.blind,
            from_prediction=from_prediction,
            for_training=for_training,
            restored_from=restored_from,
        )
        self.repository.labels.add_version(self.attempt.digest, version)

    @contextmanager
    def _begin_write(self, state: AnnotationState, *, adds_version: bool = False) -> Iterator[None]:
        """Hold the labels lock, provided that the write replaces nothing newer than `state`."""
        if not self.rater:
            raise InputError("Labels need the name of their rater.", "Give a name or initials.")
        if self.repository.is_read_only:
            raise InputError("The study is read-only.", "Label a copy that you can write to.")
        with self.repository.create_lock("labels"):
            own_key, _, base_key = state.revision.partition("-")
            if own_key != self._compute_own_key(self.read_draft()):
                raise ConflictError(
                    "These labels were changed in another tab, so your last edits are not saved."
                )
            version = self.read_base_version()
            if adds_version and base_key != self._compute_base_key(version):
                raise ConflictError(_describe_conflict(version))
            yield

    def _validate_finished_marks(self, marks: Sequence[DraftSegment]) -> None:
        raise_problems(self._find_problems(marks))
        if unreviewed := [mark for mark in marks if mark.suggested]:
            raise InputError(
                f"{len(unreviewed)} of the model's suggestions are not reviewed.",
                "Accept, score or delete each of them, or leave them unlabelled.",
                location=format_timestamp(unreviewed[0].start_s),
            )
        if not count_substitches(_build_timeline(marks)):
            raise InputError("No sub-stitch is marked.", "Labels need at least one.")

    def _find_problems(self, marks: Sequence[DraftSegment]) -> Iterator[Problem]:
        previous_end_s, duration_s = 0.0, self.duration_s
        phases = (*self.vocabulary.phases, BACKGROUND, UNLABELLED)
        for mark in marks:
            checks = {
                "has no length": mark.end_s <= mark.start_s,
                "overlaps the one before it": mark.start_s < previous_end_s - _TOLERANCE_S,
                "runs past the video's end": mark.end_s > duration_s + _TOLERANCE_S,
                f"has the unknown phase {mark.phase!r}": mark.phase not in phases,
            }
            location = format_timestamp(max(mark.start_s, 0))
            for message in filter(checks.get, checks):
                yield Problem(f"This segment {message}.", "Change or delete it.", location=location)
            previous_end_s = max(previous_end_s, mark.end_s)
