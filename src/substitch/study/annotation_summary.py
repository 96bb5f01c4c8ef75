"""What the editor tells a rater about a video's versions, and about the labels being finished."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from substitch.core.record import Record
from substitch.core.timeline import (
    BACKGROUND,
    MARGIN_S,
    UNLABELLED,
    Segment,
    Timeline,
    fill_gaps,
    format_timestamp,
)
from substitch.formats.names import format_list
from substitch.repository.labels import LabelVersion, count_substitches, is_partial

_END_TOLERANCE_S = 0.1


@dataclass(frozen=True)
class VersionSummary:
    """One row of a video's version list.

    Attributes:
        index: 0 for the imported labels. Versions count from 1, among those that the rater may see.
        rater: Empty for the imported labels, which have no `saved` time either.
        is_current: Whether editing starts from it. Outside blind mode, it is then what trains.
        restored_index: The `index` of the row that it copies.
    """

    index: int
    substitch_count: int
    scored_count: int
    is_current: bool
    rater: str = ""
    saved: datetime.datetime | None = None
    blind: bool = False
    from_prediction: bool = False
    restored_index: int | None = None


class FinishSummary(Record):
    """The text of the editor's finish dialog.

    Attributes:
        unmarked_intervals: The gaps that stay unlabelled unless the rater declares them background.
        is_partial: Whether the labels that would be replaced have far more sub-stitches.
    """

    lines: tuple[str, ...]
    unmarked_intervals: str
    is_partial: bool


def summarize_versions(
    versions: Mapping[int, LabelVersion], imported: Timeline, current: LabelVersion | None
) -> list[VersionSummary]:
    """Return a row for each of `versions`, by history index, and for `imported`. Newest first."""
    row_indices: dict[object, int] = {key: i for i, key in enumerate(("imported", *versions))}
    rows = [VersionSummary(0, *_count_labels(imported), current is None)] if imported else []
    rows += [
        VersionSummary(
            row_indices[history_index],
            *_count_labels(version.segments),
            is_current=version == current,
            rater=version.rater,
            saved=version.saved,
            blind=version.blind,
            from_prediction=version.from_prediction,
            restored_index=row_indices.get(version.restored_from),
        )
        for history_index, version in versions.items()
    ]
    return rows[::-1]


def describe_version(version: LabelVersion | None) -> str:
    """Return a noun phrase that names `version`, or the imported labels if it is None."""
    if version is None:
        return "the imported labels"
    saved = version.saved.astimezone()
    return f"the version that {version.rater} saved on {saved.day} {saved:%b %Y at %H:%M}"


def summarize_labels(
    segments: Timeline, duration_s: float, *, replaced: Timeline, replaced_name: str
) -> FinishSummary:
    """Describe `segments` as training reads them, and the labels that they would replace."""
    lines = [f"{_format_counts(segments)}."]
    if any(s.is_action and s.end_s >= duration_s - _END_TOLERANCE_S for s in segments):
        lines.append(
            "The last one runs to the very end of the video. If it should not, end it with E."
        )
    long_background = (s for s in segments if s.phase == BACKGROUND and s.duration_s > MARGIN_S)
    if intervals := _format_intervals(long_background):
        lines.append(f"Marked as no action: {intervals}.")
    if intervals := _format_intervals(s for s in segments if s.phase == UNLABELLED):
        lines.append(f"Marked as unlabelled: {intervals}.")
    if count_substitches(replaced):
        lines.append(f"Training now uses {replaced_name}: {_format_counts(replaced)}.")
    return FinishSummary(
        lines=tuple(lines),
        unmarked_intervals=_format_intervals(_find_unmarked_intervals(segments, duration_s)),
        is_partial=is_partial(segments, replaced),
    )


def fill_unmarked_gaps(segments: Timeline, duration_s: float) -> Timeline:
    """Return `segments` with background in every gap that `fill_gaps` would leave unlabelled."""
    unmarked = _find_unmarked_intervals(segments, duration_s)
    starts_s, ends_s = [0.0, *(s.end_s for s in segments)], [s.start_s for s in segments]
    gaps = (
        Segment(start_s, end_s, BACKGROUND)
        for start_s, end_s in zip(starts_s, [*ends_s, duration_s], strict=True)
        if any(start_s <= interval.start_s < end_s for interval in unmarked)
    )
    return tuple(sorted((*segments, *gaps), key=lambda segment: segment.start_s))


def _find_unmarked_intervals(segments: Timeline, duration_s: float) -> list[Segment]:
    marked = set(segments)
    return [s for s in fill_gaps(segments, duration_s) if s.phase == UNLABELLED and s not in marked]


def _count_labels(segments: Timeline) -> tuple[int, int]:
    return count_substitches(segments), sum(segment.is_scored for segment in segments)


def _format_counts(segments: Timeline) -> str:
    substitch_count, scored_count = _count_labels(segments)
    noun = "sub-stitch" if substitch_count == 1 else "sub-stitches"
    return f"{substitch_count} {noun}, {scored_count} with a score"


def _format_intervals(segments: Iterable[Segment]) -> str:
    intervals = [f"{format_timestamp(s.start_s)} to {format_timestamp(s.end_s)}" for s in segments]
    return format_list(intervals, max_items=6)
