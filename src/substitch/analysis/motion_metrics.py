"""Motion metrics of instrument tracks. docs/tracking.md defines each one.

Lengths are in frame widths. Every metric is computed from the path resampled at a fixed rate and
smoothed over a fixed time, so none depends on the frame rate or the resolution.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from substitch.core.tracks import TipState, Tracks, find_runs

FloatArray = NDArray[np.float64]

MIN_ROBOT_SPEARMAN = 0.6
ROBOT_SPEARMAN: dict[str, tuple[float, ...]] = {
    "path_length_widths": (0.75, 0.97),
    "movement_count": (0.70, 0.78),
    "idle_time_s": (0.96, 0.92),
    "out_of_view_time_s": (0.86, 0.42),
    "log_dimensionless_jerk": (0.81, 0.90),
    "bimanual_coordination": (0.82,),
}
"""Each metric's Spearman correlation with the robot's record, from `benchmarks/tracker.py`.

The values are for the left and the right hand, over 28 JIGSAWS suturing trials.
"""
VALIDATED_METRICS = frozenset(
    name for name, values in ROBOT_SPEARMAN.items() if min(values) >= MIN_ROBOT_SPEARMAN
)
"""The metrics that may appear in a resident's report."""

MIN_TRACKED_TIME_S = 1.0
MIN_TRACKED_FRACTION = 0.6

_ANALYSIS_RATE_HZ = 20.0
_SMOOTHING_SIGMA_S = 0.2
_MIN_STEP_WIDTHS = 0.01
_MOVEMENT_SPEED_WIDTHS_PER_S = 0.05
_IDLE_SPEED_WIDTHS_PER_S = 0.025
_MIN_IDLE_TIME_S = 0.5
_EXCURSION_SPEED_PERCENTILE = 95
_MAX_EXCURSION_TIME_S = 5.0


@dataclass(frozen=True)
class HandMetrics:
    """One hand's metrics over an interval. A metric is None with too little tracked time.

    Attributes:
        tracked_fraction: The fraction of the interval in which the tip has a position.
        path_length_widths: The distance that the tip travelled, including an estimate for its
            excursions out of view.
        movement_count: The number of distinct peaks in speed.
        idle_time_s: The time for which the tip was at rest.
        out_of_view_time_s: The time for which the tip was outside the image.
        log_dimensionless_jerk: Smoothness; higher is smoother. None if the tip never moved.
        unseen_path_length_widths: The part of `path_length_widths` that is that estimate.
    """

    tracked_fraction: float
    path_length_widths: float | None = None
    movement_count: int | None = None
    idle_time_s: float | None = None
    out_of_view_time_s: float | None = None
    log_dimensionless_jerk: float | None = None
    unseen_path_length_widths: float | None = None


@dataclass(frozen=True)
class MotionMetrics:
    """Both hands' metrics. `bimanual_coordination` is the correlation of their speeds."""

    left: HandMetrics
    right: HandMetrics
    bimanual_coordination: float | None


def compute_motion_metrics(
    tracks: Tracks, start_s: float = 0.0, end_s: float = math.inf
) -> MotionMetrics:
    """Measure the frames of `tracks` from `start_s` up to `end_s`."""
    interval = tracks.select_interval(start_s, end_s)
    return compute_position_metrics(
        interval.tips_in_widths, interval.states == TipState.OUT_OF_VIEW, tracks.sample_rate_hz
    )


def compute_position_metrics(
    positions: FloatArray, is_out_of_view: NDArray[np.bool_], sample_rate_hz: float
) -> MotionMetrics:
    """Measure positions from any source, such as a robot's own sensors.

    Args:
        positions: (frame_count, 2 hands, dimension_count) in frame widths, NaN where unknown.
        is_out_of_view: (frame_count, 2).
        sample_rate_hz: Frames per second.
    """
    paths = [_resample_path(positions[:, hand], sample_rate_hz) for hand in range(2)]
    left, right = (
        _measure_hand(path, is_out_of_view[:, hand], sample_rate_hz)
        for hand, path in enumerate(paths)
    )
    return MotionMetrics(left, right, _correlate_speeds(*map(_compute_path_speeds, paths)))


def compute_speeds(tracks: Tracks) -> FloatArray:
    """Return the (frame_count, 2) speeds that the metrics use, in widths per second, or NaN."""
    speeds = np.full((tracks.frame_count, 2), np.nan)
    for hand, positions in enumerate(tracks.tips_in_widths.swapaxes(0, 1)):
        for start, end in find_runs(tracks.is_tracked[:, hand]):
            run = _compute_path_speeds(_resample_path(positions[start:end], tracks.sample_rate_hz))
            indices = np.arange(end - start) * _ANALYSIS_RATE_HZ / tracks.sample_rate_hz
            speeds[start:end, hand] = np.interp(indices, np.arange(len(run)), run)
    return speeds


def _resample_path(positions: FloatArray, sample_rate_hz: float) -> FloatArray:
    """Resample at `_ANALYSIS_RATE_HZ` and smooth, without mixing positions across a gap."""
    ratio = _ANALYSIS_RATE_HZ / sample_rate_hz
    path = np.full((math.ceil(len(positions) * ratio), positions.shape[1]), np.nan)
    sigma = _SMOOTHING_SIGMA_S * _ANALYSIS_RATE_HZ
    padding = math.ceil(4 * sigma)
    for start, end in find_runs(~np.isnan(positions).any(axis=1)):
        indices = np.arange(math.ceil(start * ratio), math.ceil(end * ratio))
        if end - start < 2 or len(indices) < 2:
            continue
        # The last frame lasts until `end`, so the path is extended by one step.
        points = np.pad(positions[start:end], ((0, 1), (0, 0)), "reflect", reflect_type="odd")
        resampled = CubicSpline(np.arange(start, end + 1), points)(indices / ratio)
        # An odd reflection keeps the velocity at each end, so the ends add no jerk.
        padded = np.pad(resampled, ((padding, padding), (0, 0)), "reflect", reflect_type="odd")
        path[indices] = gaussian_filter1d(padded, sigma, axis=0)[padding:-padding]
    return path


def _compute_path_speeds(path: FloatArray) -> FloatArray:
    speeds = np.full(len(path), np.nan)
    for start, end in find_runs(~np.isnan(path[:, 0])):
        velocities = np.gradient(path[start:end], 1 / _ANALYSIS_RATE_HZ, axis=0)
        speeds[start:end] = np.linalg.norm(velocities, axis=1)
    return speeds


def _has_enough_time(known_time_s: float, duration_s: float) -> bool:
    return known_time_s >= max(MIN_TRACKED_TIME_S, MIN_TRACKED_FRACTION * duration_s)


def _measure_hand(
    path: FloatArray, is_out_of_view: NDArray[np.bool_], sample_rate_hz: float
) -> HandMetrics:
    out_of_view_time_s = is_out_of_view.sum() / sample_rate_hz
    speeds = _compute_path_speeds(path)
    is_tracked = ~np.isnan(speeds)
    duration_s, tracked_time_s = len(path) / _ANALYSIS_RATE_HZ, is_tracked.sum() / _ANALYSIS_RATE_HZ
    tracked_fraction = float(is_tracked.mean()) if len(path) else 0.0
    is_accounted_for = _has_enough_time(tracked_time_s + out_of_view_time_s, duration_s)
    known_out_of_view_time_s = float(out_of_view_time_s) if is_accounted_for else None
    if not _has_enough_time(tracked_time_s, duration_s):
        return HandMetrics(tracked_fraction, out_of_view_time_s=known_out_of_view_time_s)
    frame_indices = (np.arange(len(path)) * sample_rate_hz / _ANALYSIS_RATE_HZ).astype(int)
    unseen_length = _estimate_unseen_length(
        path, speeds, is_out_of_view.take(frame_indices, mode="clip")
    )
    return HandMetrics(
        tracked_fraction,
        path_length_widths=_compute_path_length(path[is_tracked]) + unseen_length,
        unseen_path_length_widths=unseen_length,
        movement_count=_count_movements(speeds[is_tracked]),
        idle_time_s=_compute_idle_time(speeds),
        out_of_view_time_s=known_out_of_view_time_s,
        log_dimensionless_jerk=_compute_log_dimensionless_jerk(path, speeds[is_tracked]),
    )


def _compute_path_length(points: FloatArray) -> float:
    """Sum chords of at least `_MIN_STEP_WIDTHS`, so that jitter about a point adds nothing."""
    length, (vertex, *others) = 0.0, points.tolist()
    for point in others:
        if (distance := math.dist(vertex, point)) >= _MIN_STEP_WIDTHS:
            length, vertex = length + distance, point
    return length


def _estimate_unseen_length(
    path: FloatArray, speeds: FloatArray, is_out_of_view: NDArray[np.bool_]
) -> float:
    """Estimate the length of excursions out of view, beyond the chords from exit to re-entry.

    A hand leaves the view mostly to pull thread through, which is among its fastest motions.
    """
    speed, length = float(np.nanpercentile(speeds, _EXCURSION_SPEED_PERCENTILE)), 0.0
    for start, end in find_runs(np.isnan(speeds)):
        if start > 0 and end < len(path) and is_out_of_view[start:end].any():
            duration_s = min((end - start) / _ANALYSIS_RATE_HZ, _MAX_EXCURSION_TIME_S)
            length += max(speed * duration_s - math.dist(path[start - 1], path[end]), 0)
    return length


def _count_movements(speeds: FloatArray) -> int:
    # Zero padding counts a movement that is under way at either end of the interval.
    return len(find_peaks(np.pad(speeds, 1), prominence=_MOVEMENT_SPEED_WIDTHS_PER_S)[0])


def _compute_idle_time(speeds: FloatArray) -> float:
    runs = find_runs(speeds < _IDLE_SPEED_WIDTHS_PER_S)
    durations_s = [(end - start) / _ANALYSIS_RATE_HZ for start, end in runs]
    return math.fsum(duration_s for duration_s in durations_s if duration_s >= _MIN_IDLE_TIME_S)


def _compute_log_dimensionless_jerk(path: FloatArray, tracked_speeds: FloatArray) -> float | None:
    """Return -ln(duration^3 / peak_speed^2 * the integral of squared jerk)."""
    jerks = np.diff(path, n=3, axis=0) * _ANALYSIS_RATE_HZ**3
    integral = np.nansum(jerks**2) / _ANALYSIS_RATE_HZ
    duration_s, peak_speed = len(tracked_speeds) / _ANALYSIS_RATE_HZ, tracked_speeds.max()
    if peak_speed < _MOVEMENT_SPEED_WIDTHS_PER_S or integral == 0:
        return None
    return -math.log(duration_s**3 / peak_speed**2 * integral)


def _correlate_speeds(left: FloatArray, right: FloatArray) -> float | None:
    speeds = np.stack([left, right])[:, ~np.isnan(left + right)]
    if not _has_enough_time(speeds.shape[1] / _ANALYSIS_RATE_HZ, len(left) / _ANALYSIS_RATE_HZ):
        return None
    # The speed of a hand that is at rest, or steady, varies only by jitter.
    if np.ptp(speeds, axis=1).min() < _IDLE_SPEED_WIDTHS_PER_S:
        return None
    return float(np.corrcoef(speeds[0], speeds[1])[0, 1])
