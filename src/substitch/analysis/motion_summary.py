"""Motion metrics by attempt, stitch and phase, and their comparison with reference ranges."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from substitch.analysis.stitches import count_stitches, find_stitch_intervals
from substitch.core.assessment import (
    HandMotion,
    IntervalMotion,
    MetricValue,
    MotionSummary,
    PhaseMotion,
    ReferenceRange,
    StitchMotion,
)
from substitch.core.timeline import Segment, Timeline
from substitch.core.tracks import HANDS, Tracks
lazy from substitch.analysis.motion_metrics import (
    MIN_TRACKED_FRACTION,
    VALIDATED_METRICS,
    compute_motion_metrics,
)

type MotionValues = dict[str, float | None]
"""Values by the names in `MOTION_COLUMNS`."""

MOTION_COLUMNS = (
    *(f"{hand}_{name}" for hand in HANDS for name in HandMotion.model_fields),
    "bimanual_coordination",
)
"""The flat name of each metric of an `IntervalMotion`, for tables and reference ranges."""
_ADDITIVE_METRICS = (
    "path_length_widths",
    "unseen_path_length_widths",
    "movement_count",
    "idle_time_s",
    "out_of_view_time_s",
)
_JERK_DURATION_EXPONENT = 4
"""Dimensionless jerk is the duration cubed times an integral over that duration."""
_ATTEMPT_SCOPE, _STITCH_SCOPE = "attempt", "stitch"


def summarize_motion(
    tracks: Tracks,
    timeline: Timeline = (),
    phases: Sequence[str] = (),
    reference_ranges: Mapping[str, ReferenceRange] | None = None,
) -> MotionSummary:
    """Measure `tracks` over the attempt, and over each stitch and phase of `timeline`.

    Args:
        tracks: The tracks of the whole attempt.
        timeline: A timeline that `number_stitches` has numbered.
        phases: The phase names, in display order.
        reference_ranges: Ranges of the values from `compute_reference_values`, by their keys.
    """
    stitch_count = count_stitches(timeline)

    def build_fields(values: MotionValues, scope: str) -> dict[str, Any]:
        metrics: dict[str, Any] = dict(values)
        for column, value in values.items():
            if value is not None and not column.endswith("tracked_fraction"):
                stored = (reference_ranges or {}).get(f"{column}/{scope}")
                proficient = stored and _scale_range(stored, column, scope, stitch_count)
                metrics[column] = MetricValue(value=value, proficient=proficient)
        hands = {
            hand: {name: metrics[f"{hand}_{name}"] for name in HandMotion.model_fields}
            for hand in HANDS
        }
        return hands | {"bimanual_coordination": metrics["bimanual_coordination"]}

    return MotionSummary(
        has_instruments=tracks.has_instruments,
        validated_metrics=tuple(sorted(VALIDATED_METRICS)),
        attempt=IntervalMotion(**build_fields(_measure_interval(tracks), _ATTEMPT_SCOPE)),
        stitches=tuple(
            StitchMotion(
                stitch=number,
                start_s=start_s,
                end_s=end_s,
                **build_fields(_measure_interval(tracks, start_s, end_s), _STITCH_SCOPE),
            )
            for number, (start_s, end_s) in enumerate(find_stitch_intervals(timeline), 1)
        ),
        phases=tuple(
            PhaseMotion(
                phase=phase, **build_fields(_measure_segments(tracks, segments), f"phase/{phase}")
            )
            for phase in phases
            if (segments := [segment for segment in timeline if segment.phase == phase])
        ),
    )


def flatten_motion(motion: IntervalMotion) -> MotionValues:
    """Return the values of `motion` in the order of `MOTION_COLUMNS`, without their ranges."""
    fields = [value for hand in HANDS for _, value in getattr(motion, hand)]
    values: MotionValues = {}
    for column, field in zip(MOTION_COLUMNS, [*fields, motion.bimanual_coordination], strict=True):
        value = field.value if isinstance(field, MetricValue) else field
        values[column] = round(value) if value is not None and column.endswith("count") else value
    return values


def list_tracking_warnings(summary: MotionSummary) -> list[str]:
    """Return a message for each reason that the attempt's motion metrics are missing."""
    if not summary.has_instruments:
        return ["No instruments were found in this video, so it has no tracks or motion metrics."]
    return [
        f"The {hand} instrument was tracked for too little time ({motion.tracked_fraction:.0%} of "
        "the video) to measure its motion."
        for hand, motion in zip(HANDS, (summary.attempt.left, summary.attempt.right), strict=True)
        if motion.path_length_widths is None
    ]


def compute_reference_values(summary: MotionSummary) -> dict[str, list[float]]:
    """Return what one attempt adds to the reference ranges, scaled to a single stitch.

    A key is a name from `MOTION_COLUMNS` and a scope, such as "left_idle_time_s/phase/driving".
    """
    scopes: list[tuple[str, IntervalMotion]] = [(_ATTEMPT_SCOPE, summary.attempt)]
    scopes += [(_STITCH_SCOPE, motion) for motion in summary.stitches]
    scopes += [(f"phase/{motion.phase}", motion) for motion in summary.phases]
    values = defaultdict[str, list[float]](list)
    for scope, motion in scopes if summary.stitches else ():
        for column, value in flatten_motion(motion).items():
            if value is not None and not column.endswith("tracked_fraction"):
                scaled = _scale_value(value, column, scope, 1 / len(summary.stitches))
                values[f"{column}/{scope}"].append(scaled)
    return dict(values)


def _scale_value(value: float, column: str, scope: str, factor: float) -> float:
    """Return the expected `value` of an attempt with `factor` times as many stitches."""
    if scope != _STITCH_SCOPE and column.endswith(_ADDITIVE_METRICS):
        return value * factor
    if scope == _ATTEMPT_SCOPE and column.endswith("log_dimensionless_jerk"):
        return value - _JERK_DURATION_EXPONENT * math.log(factor)
    return value


def _scale_range(
    stored: ReferenceRange, column: str, scope: str, stitch_count: int
) -> ReferenceRange | None:
    if not stitch_count:
        return None
    low, high = (
        round(_scale_value(end, column, scope, stitch_count), 4)
        for end in (stored.low, stored.high)
    )
    return ReferenceRange(low=low, high=high)


def _measure_interval(
    tracks: Tracks, start_s: float = 0.0, end_s: float = math.inf
) -> MotionValues:
    metrics = asdict(compute_motion_metrics(tracks, start_s, end_s))
    values = {f"{hand}_{name}": v for hand in HANDS for name, v in metrics.pop(hand).items()}
    return {name: value and round(value, 4) for name, value in (values | metrics).items()}


def _measure_segments(tracks: Tracks, segments: Sequence[Segment]) -> MotionValues:
    """Combine the metrics of `segments`. A metric that covers too little of their time is None."""
    rows = [(_measure_interval(tracks, s.start_s, s.end_s), s.duration_s) for s in segments]
    min_duration_s = MIN_TRACKED_FRACTION * sum(segment.duration_s for segment in segments)
    combined: MotionValues = dict.fromkeys(MOTION_COLUMNS)
    for column in MOTION_COLUMNS:
        values = [value for row, _ in rows if (value := row[column]) is not None]
        durations_s = [duration_s for row, duration_s in rows if row[column] is not None]
        if sum(durations_s) >= min_duration_s:
            is_additive = column.endswith(_ADDITIVE_METRICS)
            combined[column] = round(sum(values) if is_additive else fmean(values, durations_s), 4)
    return combined
