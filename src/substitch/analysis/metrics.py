"""Interpretable metrics of a whole attempt, which are also the forests' features."""

from dataclasses import dataclass

import numpy as np

from substitch.analysis.stitches import (
    STITCH_RULE,
    StitchRule,
    compute_labelled_time,
    compute_time_per_stitch,
    count_stitches,
    number_stitches,
)
from substitch.core.frame_scores import FrameScores, get_frame_slice
from substitch.core.timeline import Segment, Timeline, Vocabulary


@dataclass(frozen=True)
class Metric:
    """One metric. `direction` is 1 if higher is better, -1 if lower is, and 0 if unknown."""

    value: float
    label: str
    unit: str
    direction: int


type AttemptMetrics = dict[str, Metric]
"""Metrics by name, such as "time_s" or "time_s/driving". Stored models refer to these names."""


def compute_attempt_metrics(
    timeline: Timeline,
    vocabulary: Vocabulary,
    scores: FrameScores | None = None,
    stitch_rule: StitchRule = STITCH_RULE,
) -> AttemptMetrics:
    """Return the metrics that `timeline` and `scores` define. With no stitch they are totals."""
    timeline = number_stitches(timeline, vocabulary, stitch_rule)
    stitch_count = count_stitches(timeline)
    scale = 1 / max(stitch_count, 1)
    actions = [segment for segment in timeline if segment.is_action]
    working_time_s = (
        compute_labelled_time(timeline, actions[0].start_s, actions[-1].end_s) if actions else 0.0
    )
    time_per_stitch_s = compute_time_per_stitch(timeline) or working_time_s
    metrics = {
        "stitches": Metric(stitch_count, "Stitches", "", 0),
        "time_s": Metric(time_per_stitch_s, "Time for each stitch", "s", -1),
        "moves": Metric(len(actions) * scale, "Moves for each stitch", "", -1),
    }
    if (rate := _compute_ideal_rate(actions)) is not None:
        metrics["ideal_rate"] = Metric(rate, "Average chance that a move was ideal", "share", 1)
    if scores is not None and actions:
        metrics |= _compute_frame_metrics(actions, scores, scale)
    for phase in vocabulary.phases:
        segments = [segment for segment in actions if segment.phase == phase]
        time_s = sum(segment.duration_s for segment in segments)
        time_fraction = time_s / (working_time_s or 1)
        phase_metrics = {
            "time_s": Metric(time_s * scale, f"Time in {phase} for each stitch", "s", -1),
            "moves": Metric(len(segments) * scale, f"Tries at {phase} for each stitch", "", -1),
            "share": Metric(time_fraction, f"Share of the time in {phase}", "share", 0),
        }
        if (rate := _compute_ideal_rate(segments)) is not None:
            phase_metrics["ideal_rate"] = Metric(
                rate, f"Average chance that {phase} was ideal", "share", 1
            )
        if scores is not None and (speeds := scores.signals.get("motion")) is not None:
            speed_sum = sum(speeds[get_frame_slice(segment, scores)].sum() for segment in segments)
            path = float(speed_sum) / scores.fps * scale
            phase_metrics["path"] = Metric(path, f"Travel in {phase} for each stitch", "widths", -1)
        metrics |= {f"{name}/{phase}": metric for name, metric in phase_metrics.items()}
    return metrics


def _compute_frame_metrics(
    actions: list[Segment], scores: FrameScores, scale: float
) -> AttemptMetrics:
    """Return metrics of the frames from the first of `actions` to the last; sums times `scale`."""
    first, last = get_frame_slice(actions[0], scores), get_frame_slice(actions[-1], scores)
    frames = slice(first.start, last.stop)
    # Hesitation and handling errors resemble no phase, so they lower the top-1 probability.
    unclear_s = float((1 - scores.phase[frames].max(axis=1)).sum()) / scores.fps * scale
    metrics = {"unclear_s": Metric(unclear_s, "Unclear movement for each stitch", "s", -1)}
    if "motion" in scores.signals:
        speeds = scores.signals["motion"][frames]
        path = float(speeds.sum()) / scores.fps * scale
        metrics["path"] = Metric(path, "Travel for each stitch", "widths", -1)
        metrics["speed"] = Metric(float(speeds.mean()), "Travel each second", "widths", 1)
    return metrics


def _compute_ideal_rate(segments: list[Segment]) -> float | None:
    probabilities = [
        float(segment.score == "ideal") if segment.p_ideal is None else segment.p_ideal
        for segment in segments
        if segment.is_scored or segment.p_ideal is not None
    ]
    return float(np.mean(probabilities)) if probabilities else None
