"""Timelines: the representation that human labels and predictions share.

Intervals are half-open, in seconds from the first displayed frame.
"""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

BACKGROUND: Final = "background"
UNLABELLED: Final = "unlabelled"
DEFAULT_PHASES: Final = ("positioning", "targeting", "driving", "withdrawal")
IGNORE_INDEX: Final = -1
"""The per-frame target of a frame that is excluded from training and metrics."""
MARGIN_S: Final = 10.0
"""The duration before and after a label that counts as background, if it has no other label."""

Score = Literal["ideal", "non-ideal", "unsure"]
Level = Literal["proficient", "trainee"]


@dataclass(frozen=True, slots=True)
class Segment:
    """An interval of one phase.

    Attributes:
        score: None if unknown. Only predictions can be "unsure".
        p_ideal: The predicted probability that the sub-stitch is ideal.
        stitch: The 1-based number of the stitch that a predicted segment belongs to.
    """

    start_s: float
    end_s: float
    phase: str
    score: Score | None = None
    p_ideal: float | None = None
    stitch: int | None = None

    @property
    def duration_s(self) -> float:
        """The length in seconds."""
        return self.end_s - self.start_s

    @property
    def is_action(self) -> bool:
        """Whether this is a sub-stitch, and not background or unlabelled time."""
        return self.phase not in (BACKGROUND, UNLABELLED)

    @property
    def is_scored(self) -> bool:
        """Whether this is a sub-stitch that is known to be ideal or non-ideal."""
        return self.is_action and self.score in ("ideal", "non-ideal")


Timeline = tuple[Segment, ...]
"""Segments in time order that do not overlap."""


@dataclass(frozen=True)
class Vocabulary:
    """A study's phases, and the phase that occurs once in each stitch."""

    phases: tuple[str, ...] = DEFAULT_PHASES
    stitch_phase: str = "driving"

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names in index order: background, then the phases."""
        return (BACKGROUND, *self.phases)


def fill_gaps(labels: Iterable[Segment], duration_s: float) -> Timeline:
    """Return `labels` with segments added to cover `[0, duration_s)`.

    Time within `MARGIN_S` of a label is background. The remainder, at both ends and inside a long
    gap, is unlabelled, so that a partly labelled video yields no incorrect training targets.
    """
    ordered = sorted(labels, key=lambda segment: segment.start_s)
    if not ordered:
        return (Segment(0.0, duration_s, UNLABELLED),)
    cursor_s = max(ordered[0].start_s - MARGIN_S, 0.0)
    filled = [Segment(0.0, cursor_s, UNLABELLED)]
    for segment in ordered:
        skipped = Segment(cursor_s + MARGIN_S, segment.start_s - MARGIN_S, UNLABELLED)
        if skipped.duration_s > 1e-3:
            filled += [Segment(cursor_s, skipped.start_s, BACKGROUND), skipped]
            cursor_s = skipped.end_s
        filled += [Segment(cursor_s, segment.start_s, BACKGROUND), segment]
        cursor_s = segment.end_s
    margin_end_s = min(cursor_s + MARGIN_S, duration_s)
    filled.append(Segment(cursor_s, margin_end_s, BACKGROUND))
    filled.append(Segment(margin_end_s, duration_s, UNLABELLED))
    # Drop gaps of up to 1 ms, which result from rounding times in a spreadsheet.
    return tuple(segment for segment in filled if segment.duration_s > 1e-3)


def find_long_gaps(timeline: Timeline) -> list[tuple[float, float]]:
    """Return (start_s, end_s) of each gap between labels that `fill_gaps` left unlabelled."""
    return [
        (before.start_s, after.end_s)
        for before, inside, after in zip(timeline, timeline[1:], timeline[2:], strict=False)
        if inside.phase == UNLABELLED
        and all(
            margin.phase == BACKGROUND and math.isclose(margin.duration_s, MARGIN_S)
            for margin in (before, after)
        )
    ]


def remove_scores(timeline: Timeline, phases: Container[str] | None = None) -> Timeline:
    """Return `timeline` without the scores of `phases`, or without any if that is None."""
    return tuple(
        replace(s, score=None, p_ideal=None) if phases is None or s.phase in phases else s
        for s in timeline
    )


def find_scorable_phases(segments: Iterable[Segment]) -> set[str]:
    """Return the phases whose score can be learnt: those with ideal and non-ideal `segments`."""
    pairs = {(segment.phase, segment.score) for segment in segments if segment.is_scored}
    return {phase for phase, score in pairs if score == "ideal" and (phase, "non-ideal") in pairs}


def compute_sample_times(duration_s: float, fps: float) -> NDArray[np.float64]:
    """Return the timestamps k / `fps` before `duration_s`. There is always at least one."""
    return np.arange(max(math.ceil((duration_s - 1e-3) * fps), 1)) / fps


def find_segment_indices(timeline: Timeline, times_s: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index of the segment that contains each of `times_s`, or `IGNORE_INDEX`."""
    shifted_s = times_s + 1e-3  # a boundary rounded to the millisecond must stay on its frame
    indices = np.searchsorted([s.start_s for s in timeline], shifted_s, side="right") - 1
    ends_s = np.array([*(segment.end_s for segment in timeline), -np.inf])
    return np.where(shifted_s < ends_s[indices], indices, IGNORE_INDEX)


def compute_phase_targets(
    timeline: Timeline, vocabulary: Vocabulary, times_s: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return the index in `vocabulary.classes` at `times_s`, or `IGNORE_INDEX` if unlabelled."""
    class_indices = {name: i for i, name in enumerate(vocabulary.classes)}
    values = [class_indices.get(segment.phase, IGNORE_INDEX) for segment in timeline]
    return np.array([*values, IGNORE_INDEX])[find_segment_indices(timeline, times_s)]


def compute_ideal_targets(timeline: Timeline, times_s: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return 1 (ideal), 0 (non-ideal) or `IGNORE_INDEX` (unknown) at each of `times_s`."""
    values = [int(s.score == "ideal") if s.is_scored else IGNORE_INDEX for s in timeline]
    return np.array([*values, IGNORE_INDEX])[find_segment_indices(timeline, times_s)]


def format_timestamp(time_s: float) -> str:
    """Format `time_s` as [H:]M:SS.S, such as 1:23.5 or 1:02:03.0."""
    minutes, tenths = divmod(round(time_s * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"
