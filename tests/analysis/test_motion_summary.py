"""Motion metrics by attempt, stitch and phase."""

from dataclasses import replace

import numpy as np
import pytest

from substitch.analysis.motion_metrics import VALIDATED_METRICS
from substitch.analysis.motion_summary import (
    MOTION_COLUMNS,
    compute_reference_values,
    flatten_motion,
    list_tracking_warnings,
    summarize_motion,
)
from substitch.core.assessment import ReferenceRange
from substitch.core.timeline import DEFAULT_PHASES
from substitch.core.tracks import Tracks
from tests.report.examples import build_substitches, build_tracks

STITCH_DURATION_S = 16


def build_attempt(stitch_count):
    """Return tracks, timeline and phases. The tips circle at 0.1 and 0.2 widths per second."""
    times_s = np.arange(stitch_count * STITCH_DURATION_S * 5) / 5
    circle = np.column_stack([np.cos(times_s), np.sin(times_s)])
    tracks = Tracks.from_tips(0.5 + np.stack([0.1 * circle, 0.2 * circle], axis=1), 5.0, 1.0)
    timeline = tuple(
        replace(segment, start_s=segment.start_s - 1, end_s=segment.end_s - 1)
        for segment in build_substitches(stitch_count, duration_s=4.0)
    )
    return tracks, timeline, DEFAULT_PHASES


def test_path_length_is_measured_for_the_attempt_and_each_stitch_and_phase():
    summary = summarize_motion(*build_attempt(2))
    assert set(summary.validated_metrics) == VALIDATED_METRICS
    assert [(m.stitch, m.start_s, m.end_s) for m in summary.stitches] == [(1, 0, 16), (2, 16, 32)]
    assert [motion.phase for motion in summary.phases] == list(DEFAULT_PHASES)
    for motion, duration_s in [
        (summary.attempt, 32),
        (summary.stitches[1], 16),
        (summary.phases[2], 8),
    ]:
        lengths = [hand.path_length_widths.value for hand in (motion.left, motion.right)]
        assert lengths == pytest.approx([0.1 * duration_s, 0.2 * duration_s], rel=0.08)


def test_a_phase_with_too_little_tracked_time_has_no_metric():
    tracks, timeline, phases = build_attempt(2)
    tips = tracks.tips.copy()
    tips[:20, 0] = np.nan
    first_phase, second_phase, *_ = summarize_motion(
        Tracks.from_tips(tips, 5.0, 1.0), timeline, phases
    ).phases
    assert (first_phase.left.tracked_fraction, first_phase.left.path_length_widths) == (0.5, None)
    assert None not in (first_phase.right.path_length_widths, second_phase.left.path_length_widths)


def test_ranges_are_scaled_to_the_number_of_stitches():
    ranges = {
        key: ReferenceRange(low=min(values), high=max(values))
        for key, values in compute_reference_values(summarize_motion(*build_attempt(2))).items()
    }
    summary = summarize_motion(*build_attempt(6), ranges)
    for motion in (summary.attempt, summary.stitches[3], summary.phases[0]):
        for metric in (motion.right.path_length_widths, motion.right.log_dimensionless_jerk):
            assert metric.proficient.low == pytest.approx(metric.value, rel=0.05)
    without_stitches = summarize_motion(build_attempt(6)[0], reference_ranges=ranges)
    assert without_stitches.attempt.right.path_length_widths.proficient is None
    assert compute_reference_values(without_stitches) == {}


def test_missing_instruments_give_no_metrics_and_a_warning():
    tracks, timeline, phases = build_attempt(1)
    summary = summarize_motion(build_tracks(16, has_instruments=False), timeline, phases)
    expected = {name: 0 if name.endswith("tracked_fraction") else None for name in MOTION_COLUMNS}
    for motion in (summary.attempt, *summary.stitches, *summary.phases):
        assert flatten_motion(motion) == expected
    assert list_tracking_warnings(summary)[0].startswith("No instruments")
    assert list_tracking_warnings(summarize_motion(tracks)) == []
    tips = tracks.tips.copy()
    tips[20:, 1] = np.nan
    [warning] = list_tracking_warnings(summarize_motion(Tracks.from_tips(tips, 5.0, 1.0)))
    assert "right instrument" in warning
    assert "25%" in warning
