"""Measures how far each instrument's head moves between frames, by sparse optical flow.

The networks place a tip well but not steadily: where the jaws are hidden, or a thread resembles
them, the estimate jumps. Flow drifts but does not jump, so the two are fused.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from substitch.motion.tracker.background import Frame
from substitch.motion.tracker.network import FRAME_SIZE, LOCATOR_SIZE

Points = NDArray[np.float32]

_HEAD_FRACTIONS = np.array([[0.2], [0.45], [0.7], [0.95]], np.float32)
"""Where flow is measured, from the tip (0) to the wrist (1)."""
_WINDOW_PX = 9
_PYRAMID_LEVEL_COUNT = 3
_SCALE = FRAME_SIZE[0] // LOCATOR_SIZE[0]
_MIN_ERROR_PX = 0.5
_FAILURE_ERROR_PX = 100.0


class HeadFlow(NamedTuple):
    """Each head's motion since the previous frame, in pixels of the tracker's frame.

    Attributes:
        steps: (frame_count, 2, 2).
        errors_px: (frame_count, 2) distance by which flow forward and back misses its start.
    """

    steps: Points
    errors_px: NDArray[np.float32]


class HeadFlowEstimator:
    """Measures `HeadFlow` over consecutive batches of frames."""

    def __init__(self) -> None:
        self._previous: tuple[Frame, Points] | None = None

    def add_frames(self, reduced_frames: Frame, tips: Points, wrists: Points) -> HeadFlow:
        """Take frames of `LOCATOR_SIZE`, with their (frame_count, 2, 2) `tips` and `wrists`."""
        heads = tips[:, :, None] + _HEAD_FRACTIONS * (wrists - tips)[:, :, None]
        steps, errors_px = np.empty_like(heads), np.empty(heads.shape[:3], np.float32)
        for index, frame in enumerate(reduced_frames):
            grey = np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), np.uint8)
            previous_grey, starts = self._previous or (grey, heads[index])
            ends = _follow_points(previous_grey, grey, starts)
            returns = _follow_points(grey, previous_grey, np.nan_to_num(ends))
            steps[index] = ends - starts
            errors_px[index] = np.linalg.norm(returns - starts, axis=2)
            self._previous = grey, heads[index]
        errors_px[np.isnan(errors_px) | np.isnan(steps[..., 0])] = _FAILURE_ERROR_PX
        weights = (_MIN_ERROR_PX + errors_px) ** -2
        shares = weights / weights.sum(axis=2, keepdims=True)
        mean_steps = (shares[..., None] * np.nan_to_num(steps)).sum(axis=2)
        return HeadFlow(mean_steps, weights.mean(axis=2) ** -0.5)


def _follow_points(source: Frame, target: Frame, points: Points) -> Points:
    """Return where `points` of `source` are in `target`, or NaN, by pyramidal Lucas-Kanade."""
    # OpenCV puts pixel centres at integers.
    starts = points.reshape(-1, 2) / _SCALE - 0.5
    ends, is_found, _ = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        starts,
        starts.copy(),
        winSize=(_WINDOW_PX, _WINDOW_PX),
        maxLevel=_PYRAMID_LEVEL_COUNT - 1,
    )
    ends = np.where(is_found.reshape(-1, 1), (ends + 0.5) * _SCALE, np.nan)
    return ends.astype(np.float32).reshape(points.shape)
