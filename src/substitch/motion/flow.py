"""Dense optical flow between consecutive sampled frames."""

import cv2
import numpy as np
from numpy.typing import NDArray

from substitch.video.decode import Image, Size

_ARCSINH_SCALE = 1 / 64
"""In frame widths per second. Normalized flow is linear below this speed, and logarithmic above."""
_TOP_SPEED_DIVISOR = 12
"""Instrument speed is the mean over the fastest 1/12 of the grid cells."""


class FlowEstimator:
    """Dense inverse search (DIS) optical flow, average-pooled to `grid_size`."""

    def __init__(self, fps: float, grid_size: Size) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(1)
        self._fps, self._grid_size = fps, grid_size
        self._previous_frame: Image | None = None

    def __call__(self, grey_frame: Image) -> NDArray[np.float32]:
        """Return (rows, columns, 2) velocities on the grid of `grey_frame`, in frame widths/s."""
        previous_frame = grey_frame if self._previous_frame is None else self._previous_frame
        self._previous_frame = grey_frame
        backward_flow = self._dis.calc(grey_frame, previous_frame, None)  # type: ignore[call-overload]
        pooled_flow = cv2.resize(backward_flow, self._grid_size, interpolation=cv2.INTER_AREA)
        return np.asarray(pooled_flow * (-self._fps / grey_frame.shape[1]), np.float32)


def normalize_flow(flows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Subtract camera motion (the median) from (frames, rows, columns, 2) flow; apply arcsinh."""
    camera_motion = np.median(flows[:, ::2, ::2], axis=(1, 2), keepdims=True)
    return np.arcsinh((flows - camera_motion) / _ARCSINH_SCALE)


def estimate_instrument_speed(normalized_flows: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return (frames,) speeds in frame widths per second, from the output of `normalize_flow`."""
    flows = np.sinh(normalized_flows.astype(np.float32)) * _ARCSINH_SCALE
    speeds = np.hypot(flows[..., 0], flows[..., 1]).reshape(len(flows), -1)
    top_count = speeds.shape[1] // _TOP_SPEED_DIVISOR
    return np.partition(speeds, -top_count)[:, -top_count:].mean(axis=1)
