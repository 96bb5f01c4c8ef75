from dataclasses import astuple, replace

import numpy as np
import pytest

from substitch.analysis.motion_metrics import (
    ROBOT_SPEARMAN,
    HandMetrics,
    compute_motion_metrics,
    compute_speeds,
)
from substitch.core.tracks import TipState, Tracks


def create_tracks(left, right=None, duration_s=20.0, rate_hz=5.0, aspect_ratio=4 / 3, jitter=0.0):
    """Sample functions from times to (x, y) positions in frame widths."""
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    paths = [np.stack(np.broadcast_arrays(*path(times_s)), 1) for path in (left, right or left)]
    tips = np.stack(paths, axis=1) + np.random.default_rng(0).normal(
        0, jitter, (len(times_s), 2, 2)
    )
    return Tracks.from_tips(tips * (1, aspect_ratio), rate_hz, aspect_ratio)


def trace_circle(times_s):
    return 0.5 + 0.2 * np.cos(times_s * np.pi / 5), 0.3 + 0.2 * np.sin(times_s * np.pi / 5)


def trace_reaches(times_s):
    """Rest for 3 s, then move 0.1 widths in 1 s, repeatedly."""
    count, phase_s = np.divmod(times_s, 4)
    progress = np.clip(phase_s - 1.5, 0, 1)
    return 0.2 + 0.1 * (count + progress**3 * (10 - 15 * progress + 6 * progress**2)), 0.3


def trace_rest(times_s):
    return np.full_like(times_s, 0.5), 0.3


def remove_left_tip(tracks, start_s, end_s, state):
    is_removed = (tracks.times_s >= start_s) & (tracks.times_s < end_s)
    tips, states = tracks.tips.copy(), tracks.states.copy()
    tips[is_removed, 0], states[is_removed, 0] = np.nan, state
    return replace(tracks, tips=tips, states=states)


@pytest.mark.parametrize("aspect_ratio", [1.0, 4 / 3, 16 / 9])
def test_path_length_of_a_circle_is_its_circumference(aspect_ratio):
    metrics = compute_motion_metrics(create_tracks(trace_circle, aspect_ratio=aspect_ratio))
    assert metrics.left.path_length_widths == pytest.approx(2 * 2 * np.pi * 0.2, rel=0.02)


def test_reaches_are_counted_and_the_rests_between_them_are_idle():
    metrics = compute_motion_metrics(create_tracks(trace_reaches, jitter=0.001)).left
    assert metrics.movement_count == 5
    assert metrics.path_length_widths == pytest.approx(0.5, rel=0.04)
    assert metrics.idle_time_s == pytest.approx(15, abs=1)


@pytest.mark.parametrize("rate_hz", [7.5, 10, 30, 60])
def test_metrics_do_not_depend_on_the_frame_rate(rate_hz):
    expected = compute_motion_metrics(create_tracks(trace_reaches)).left
    actual = compute_motion_metrics(create_tracks(trace_reaches, rate_hz=rate_hz)).left
    assert astuple(actual) == pytest.approx(astuple(expected), rel=0.02)


@pytest.mark.parametrize("rate_hz", [5, 30])
def test_jitter_is_not_motion(rate_hz):
    metrics = compute_motion_metrics(create_tracks(trace_rest, rate_hz=rate_hz, jitter=0.002))
    assert metrics.left.path_length_widths < 0.02
    assert metrics.left.movement_count == 0
    assert metrics.left.idle_time_s > 19
    assert metrics.left.log_dimensionless_jerk is None


def test_interrupted_motion_is_less_smooth_than_one_reach():
    one_reach = create_tracks(lambda t: (8 * trace_reaches(1.5 + t / 20)[0] - 1.5, 0.3))
    smooth, interrupted = map(compute_motion_metrics, (one_reach, create_tracks(trace_reaches)))
    # 720 / 1.875^2 is the dimensionless jerk of a minimum-jerk reach.
    assert smooth.left.log_dimensionless_jerk == pytest.approx(-np.log(204.8), abs=0.2)
    assert interrupted.left.log_dimensionless_jerk < smooth.left.log_dimensionless_jerk - 3


def test_coordination_separates_simultaneous_from_alternating_hands():
    def compute_coordination(right):
        return compute_motion_metrics(create_tracks(trace_reaches, right)).bimanual_coordination

    assert compute_coordination(trace_reaches) == pytest.approx(1)
    assert compute_coordination(lambda times_s: trace_reaches(times_s + 2)) < 0
    assert compute_coordination(trace_rest) is None


def test_an_interval_contains_only_its_own_motion():
    metrics = compute_motion_metrics(create_tracks(trace_reaches), 4, 12).right
    assert metrics.movement_count == 2
    assert metrics.path_length_widths == pytest.approx(0.2, abs=0.011)


@pytest.mark.parametrize(("state", "expected_s"), [(TipState.OUT_OF_VIEW, 4), (TipState.LOST, 0)])
def test_a_gap_is_neither_idle_nor_a_jump(state, expected_s):
    tracks = remove_left_tip(create_tracks(trace_reaches), 4, 8, state)
    metrics = compute_motion_metrics(tracks)
    assert metrics.left.tracked_fraction == pytest.approx(0.8)
    assert metrics.left.out_of_view_time_s == expected_s
    assert metrics.left.movement_count == 4
    assert metrics.left.idle_time_s == pytest.approx(0.8 * metrics.right.idle_time_s, abs=0.2)
    seen_length = metrics.left.path_length_widths - metrics.left.unseen_path_length_widths
    assert seen_length == pytest.approx(0.5, rel=0.04)


@pytest.mark.parametrize(
    ("start_s", "end_s", "state", "expected_time_s"),
    [
        (4, 8, TipState.OUT_OF_VIEW, 4),
        (4, 14, TipState.OUT_OF_VIEW, 5),
        (4, 8, TipState.LOST, 0),
        (0, 4, TipState.OUT_OF_VIEW, 0),
    ],
)
def test_only_excursions_add_an_estimate_to_the_path(start_s, end_s, state, expected_time_s):
    tracks = remove_left_tip(create_tracks(trace_circle, duration_s=40), start_s, end_s, state)
    chord = 0.4 * np.sin((end_s - start_s) * np.pi / 10)
    expected = max(0.2 * np.pi / 5 * expected_time_s - chord, 0)
    metrics = compute_motion_metrics(tracks).left
    assert metrics.unseen_path_length_widths == pytest.approx(expected, abs=0.025)


def test_metrics_are_empty_with_too_little_tracked_time():
    tracks = create_tracks(trace_reaches)
    lost = compute_motion_metrics(remove_left_tip(tracks, 0, 10, TipState.LOST))
    assert lost.left == HandMetrics(0.5)
    assert lost.bimanual_coordination is None
    assert lost.right.movement_count == 5
    outside = compute_motion_metrics(remove_left_tip(tracks, 0, 10, TipState.OUT_OF_VIEW))
    assert outside.left == HandMetrics(0.5, out_of_view_time_s=10)


@pytest.mark.parametrize(("start_s", "end_s"), [(5, 5), (5, 5.2), (5, 5.6), (30, 40), (9, 3)])
def test_short_and_empty_intervals_have_no_metrics(start_s, end_s):
    metrics = compute_motion_metrics(create_tracks(trace_circle), start_s, end_s)
    assert metrics.left == HandMetrics(metrics.left.tracked_fraction)


def test_speeds_are_given_for_each_tracked_frame():
    speeds = compute_speeds(remove_left_tip(create_tracks(trace_circle), 4, 8, TipState.LOST))
    assert np.isnan(speeds[20:40, 0]).all()
    assert speeds[40:] == pytest.approx(0.2 * np.pi / 5, rel=0.03)


def test_every_metric_has_been_compared_with_the_robot():
    metrics = compute_motion_metrics(create_tracks(trace_circle))
    others = {"left", "right", "tracked_fraction", "unseen_path_length_widths"}
    assert {*vars(metrics), *vars(metrics.left)} - others == set(ROBOT_SPEARMAN)
