"""Turns detections into tracks: drops the unreliable, smooths the rest, and explains the gaps."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from substitch.core.tracks import TipState, Tracks, find_runs
from substitch.motion.tracker.flow import HeadFlow
from substitch.motion.tracker.inference import Detections
from substitch.motion.tracker.network import FRAME_SIZE

_MIN_CONFIDENCE = 0.5
_MIN_MASK_CELL_COUNT = 4
"""A tip with a smaller mask has no instrument behind it, as at the end of a thread."""
_MAX_BRIDGED_GAP_S = 0.6
_MIN_RUN_S = 0.6
_EDGE_MARGIN = 0.12
"""A tip that disappears within this fraction of the frame from an edge has left the view."""
_EXIT_FRAME_COUNT = 4
"""So has one that could reach that margin in this many frames: fast motion blurs it away."""
_MIN_MOTION_PX = 1.5
_MIN_MOVING_FRAME_COUNT = 2
_MAX_REACQUISITION_DISTANCE_PX = 20
_FLOW_ERROR_GAIN = 1.5
_RELATIVE_FLOW_ERROR = 0.1


def assemble_tracks(
    detections: Detections,
    flow: HeadFlow,
    packed_masks: NDArray[np.uint8],
    sample_rate_hz: float,
    aspect_ratio: float,
) -> Tracks:
    """Build the tracks of a whole video from its `detections`."""
    tips = np.full_like(detections.tips, np.nan)
    states = np.empty(detections.confidences.shape, np.uint8)
    is_moving = np.linalg.norm(flow.steps, axis=2) > np.maximum(flow.errors_px, _MIN_MOTION_PX)
    has_mask = np.bitwise_count(packed_masks).sum(axis=(2, 3)) >= _MIN_MASK_CELL_COUNT
    for hand in range(2):
        is_confident = (detections.confidences[:, hand] > _MIN_CONFIDENCE) & has_mask[:, hand]
        errors_px = np.where(is_confident, detections.errors_px[:, hand], np.inf)
        is_absent = (detections.absences[:, hand] > 0.5) | ~has_mask[:, hand]
        runs = _find_tracked_runs(is_confident, is_absent, sample_rate_hz)
        for start, end in _drop_scenery(runs, detections.tips[:, hand], is_moving[:, hand]):
            run_flow = HeadFlow(*(values[start + 1 : end, hand] for values in flow))
            path = _fuse_path(detections.tips[start:end, hand], errors_px[start:end], run_flow)
            tips[start:end, hand] = np.clip(path / FRAME_SIZE, 0, 1)
        states[:, hand] = _classify_frames(tips[:, hand], is_absent)

    # The networks see the frame stretched to `FRAME_SIZE`, and report a geometric mean radius.
    stretch = aspect_ratio * FRAME_SIZE[1] / FRAME_SIZE[0]
    angles_rad = detections.shaft_angles_rad
    validity = np.where(states == TipState.TRACKED, np.float32(1), np.float32(np.nan))
    return Tracks(
        sample_rate_hz,
        aspect_ratio,
        states,
        tips,
        wrists=validity[..., None] * detections.wrists / np.array(FRAME_SIZE, np.float32),
        shaft_angles_rad=validity * np.arctan2(np.sin(angles_rad) / stretch, np.cos(angles_rad)),
        shaft_widths=validity * detections.radii_px * (2 / stretch**0.5 / FRAME_SIZE[0]),
        jaw_opening_rad=validity * detections.jaw_opening_rad,
        packed_masks=packed_masks,
    )


def _find_tracked_runs(
    is_confident: NDArray[np.bool_], is_absent: NDArray[np.bool_], sample_rate_hz: float
) -> list[tuple[int, int]]:
    """Join confident frames across short gaps in which the tip stays visible; drop short runs."""
    is_tracked = is_confident.copy()
    for start, end in find_runs(~is_confident):
        is_inner = start > 0 and end < len(is_confident)
        is_short = end - start <= round(_MAX_BRIDGED_GAP_S * sample_rate_hz)
        is_tracked[start:end] = is_inner and is_short and not is_absent[start:end].any()
    min_count = round(_MIN_RUN_S * sample_rate_hz)
    return [(start, end) for start, end in find_runs(is_tracked) if end - start >= min_count]


def _drop_scenery(
    runs: list[tuple[int, int]], tips: NDArray[np.float32], is_moving: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    """Drop each run that never moves, as on a clamp, unless it resumes a run that is kept."""
    kept: list[tuple[int, int]] = []
    for start, end in runs:
        distance_px = np.linalg.norm(tips[start] - tips[kept[-1][1] - 1]) if kept else np.inf
        has_moved = is_moving[start + 1 : end].sum() >= _MIN_MOVING_FRAME_COUNT
        if has_moved or distance_px < _MAX_REACQUISITION_DISTANCE_PX:
            kept.append((start, end))
    return kept


def _fuse_path(
    points: NDArray[np.float32], errors_px: NDArray[np.float32], flow: HeadFlow
) -> NDArray[np.float64]:
    """Fit a path whose positions match `points` and whose steps match `flow`.

    This is iteratively reweighted least squares, so that outliers in `points` count for little.
    """
    path = points.astype(np.float64)
    step_errors_px = np.hypot(
        _FLOW_ERROR_GAIN * flow.errors_px, _RELATIVE_FLOW_ERROR * np.linalg.norm(flow.steps, axis=1)
    )
    step_weights = np.pad(step_errors_px.astype(np.float64) ** -2, 1)
    step_terms = -np.diff(step_weights[:, None] * np.pad(flow.steps, ((1, 1), (0, 0))), axis=0)
    for _ in range(4):
        weights = 1 / (errors_px * np.hypot(errors_px, np.linalg.norm(path - points, axis=1)))
        bands = np.stack([-step_weights[:-1], weights + step_weights[:-1] + step_weights[1:]])
        path = solveh_banded(bands, weights[:, None] * points + step_terms)
    return path


def _classify_frames(tips: NDArray[np.float32], is_absent: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Return the `TipState` of each frame of one hand."""
    states = np.full(len(tips), TipState.TRACKED, np.uint8)
    for start, end in find_runs(np.isnan(tips[:, 0])):
        has_exited = _is_leaving(tips[:start][-3:]) or _is_leaving(tips[end:][:3][::-1])
        is_out_of_view = has_exited and is_absent[start:end].mean() >= 0.5
        states[start:end] = TipState.OUT_OF_VIEW if is_out_of_view else TipState.LOST
    return states


def _is_leaving(last_tips: NDArray[np.float32]) -> bool:
    """Return whether a path ends near an edge of the frame, or heading quickly toward one."""
    if not len(last_tips):
        return False
    velocities = np.diff(last_tips, axis=0, append=last_tips[-1:])
    destinations = last_tips[-1] + _EXIT_FRAME_COUNT * velocities
    return bool((np.abs(destinations - 0.5) > 0.5 - _EDGE_MARGIN).any())
