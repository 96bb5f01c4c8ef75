"""The types that every reader returns: raw annotations, and the labels derived from them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from substitch.core.errors import Problem
from substitch.core.timeline import Segment
from substitch.formats.names import quote_text
from substitch.formats.video_names import get_file_name

type DurationLookup = Callable[[str], float | None]
"""Maps a video name in an export to its duration in seconds, or None if it is unavailable."""
type FrameRange = tuple[int, int]
"""A half-open range of frame indices."""


class TierValue(NamedTuple):
    """A value entered on a tier: an ELAN tier, an Encord question, a CVAT attribute and so on."""

    tier: str
    text: str


@dataclass(frozen=True, slots=True)
class RawAnnotation:
    """A half-open interval, in the unit of its label set's timebase, and its tier values.

    Attributes:
        location: Its location in the file. Adjacent annotations with one location are merged.
        timing_problem: Why its times are unusable. Reported only if it has a phase or a score.
        is_marker: Whether it tags a single frame, however far apart the labelled frames are.
    """

    start: float
    end: float
    tier_values: tuple[TierValue, ...]
    location: str
    timing_problem: Problem | None = None
    is_marker: bool = False


@dataclass(frozen=True)
class Timebase:
    """An export's time unit, and its metadata for the copy of the video that was labelled.

    Attributes:
        unit: Frames index the copy, from 0. Ticks have a constant rate, independent of the video.
        fps_is_hint: Whether `fps` is only a stored value, which the tool may not have used.
        is_partial: Whether the copy may have more than `frame_count` frames.
        fps_tolerance: The uncertainty of an `fps` that is a frame count divided by a duration.
        job_starts: The first frame of each job but the first, if the video was divided into jobs.
        job_overlap: The number of frames that consecutive jobs share.
    """

    unit: Literal["seconds", "frames", "ticks"] = "seconds"
    fps: float | None = None
    duration_s: float | None = None
    frame_count: int | None = None
    fps_is_hint: bool = False
    is_partial: bool = False
    fps_tolerance: float = 0.0
    job_starts: tuple[int, ...] = ()
    job_overlap: int = 0


@dataclass(frozen=True, slots=True)
class Label:
    """A segment, with its location and tier in the source file. A marker covers one frame."""

    segment: Segment
    location: str
    tier: str = ""
    is_marker: bool = False

    def replace_times(self, start_s: float, end_s: float) -> Self:
        """Return a copy whose segment spans [`start_s`, `end_s`)."""
        return replace(self, segment=replace(self.segment, start_s=start_s, end_s=end_s))


@dataclass
class LabelSet:
    """One rater's annotations of one video.

    Attributes:
        video: The name or path in the file, without a URL's host. Empty if the file has none.
        labels: Derived from `annotations` by `interpret_annotations`.
        is_native_table: Whether it is from a labels.csv, whose columns and paths are literal.
        is_correction: Whether it is a prediction that a person has corrected or signed.
        is_unreviewed: Whether it is an unmodified prediction.
        is_unsigned: Whether it is a prediction that may or may not have been corrected.
        defaults: Values that the tool fills in unless the rater changes them.
        unanswered: Intervals that were marked and given no value, on their tiers if known.
        video_sha256: The digest of the video, if the file has it. It overrides `video`.
        is_session: Whether `rater` names a session of work, and not necessarily a person.
        is_unmodified: Whether it is a prediction with its original rows, signed or not.
        has_skipped_events: Whether the file has events of a type that cannot be read.
    """

    file: Path
    video: str
    rater: str = ""
    timebase: Timebase = field(default_factory=Timebase)
    annotations: list[RawAnnotation] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    is_native_table: bool = False
    is_correction: bool = False
    is_unreviewed: bool = False
    is_unsigned: bool = False
    defaults: frozenset[TierValue] = frozenset()
    unanswered: list[RawAnnotation] = field(default_factory=list)
    video_sha256: str = ""
    is_session: bool = False
    is_unmodified: bool = False
    has_skipped_events: bool = False
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @property
    def quoted_video(self) -> str:
        """The video's file name, quoted for a message."""
        return quote_text(get_file_name(self.video))

    def add_warning(self, message: str, remedy: str = "", location: str = "") -> None:
        """Append a warning about `file` to `warnings`."""
        self.warnings.append(Problem(message, remedy, self.file, location))


def merge_intervals(intervals: Iterable[FrameRange]) -> list[FrameRange]:
    """Sort `intervals`, and merge those that are adjacent or overlap."""
    merged: list[FrameRange] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
