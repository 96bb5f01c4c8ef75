"""Estimates the bench behind the instruments, as a running median of the frames."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from substitch.motion.tracker.network import FRAME_SIZE, LOCATOR_SIZE

Frame = NDArray[np.uint8]

_BLOCK_FRAME_COUNT = 10
_WINDOW_BLOCK_COUNT = 15


class FrameBlock(NamedTuple):
    """Consecutive frames that share a background. All images are uint8 RGB.

    Attributes:
        frames: (frame_count, height, width, 3), at `FRAME_SIZE`.
        reduced_frames: The same, at `LOCATOR_SIZE`.
        background: (height, width, 3), at `LOCATOR_SIZE`.
    """

    frames: Frame
    reduced_frames: Frame
    background: Frame


class BackgroundEstimator:
    """Groups frames into blocks, and gives each the median of one keyframe from each nearby block.

    The networks are trained with medians that are misaligned or contain a resting instrument, so
    neither a moving camera nor a short video needs special treatment.
    """

    def __init__(self) -> None:
        self._frames: list[Frame] = []
        self._keyframes: deque[Frame] = deque(maxlen=_WINDOW_BLOCK_COUNT)
        self._pending_blocks: deque[Frame] = deque()

    def add_frame(self, frame: Frame) -> list[FrameBlock]:
        """Take the next frame, and return the blocks whose window it completes.

        Raises:
            ValueError: If `frame` is not a uint8 RGB image of `FRAME_SIZE`.
        """
        expected_shape = (FRAME_SIZE[1], FRAME_SIZE[0], 3)
        if frame.shape != expected_shape or frame.dtype != np.uint8:
            raise ValueError(
                f"Expected a uint8 frame of shape {expected_shape}; "
                f"got {frame.dtype} of shape {frame.shape}."
            )
        self._frames.append(frame.copy())
        if len(self._frames) < _BLOCK_FRAME_COUNT:
            return []
        self._close_block()
        if len(self._keyframes) < _WINDOW_BLOCK_COUNT:
            return []
        return list(self._release_blocks(keep_count=_WINDOW_BLOCK_COUNT // 2))

    def finish(self) -> list[FrameBlock]:
        """Return all remaining blocks."""
        if self._frames:
            self._close_block()
        return list(self._release_blocks(keep_count=0)) if self._pending_blocks else []

    def _close_block(self) -> None:
        self._keyframes.append(reduce_frame(self._frames[len(self._frames) // 2]))
        self._pending_blocks.append(np.stack(self._frames))
        self._frames = []

    def _release_blocks(self, keep_count: int) -> Iterator[FrameBlock]:
        background = _compute_median(self._keyframes)
        while len(self._pending_blocks) > keep_count:
            frames = self._pending_blocks.popleft()
            yield FrameBlock(frames, np.stack([reduce_frame(f) for f in frames]), background)


def reduce_frame(frame: Frame) -> Frame:
    """Scale `frame` to `LOCATOR_SIZE`."""
    return np.asarray(cv2.resize(frame, LOCATOR_SIZE, interpolation=cv2.INTER_AREA), np.uint8)


def _compute_median(images: Sequence[Frame]) -> Frame:
    """Bubble-sort half of each pixel's values, which is many times faster than `numpy.median`."""
    remaining = list(images)
    for _ in range(len(images) // 2 + 1):
        largest = remaining.pop()
        for index, image in enumerate(remaining):
            remaining[index], largest = np.minimum(image, largest), np.maximum(image, largest)
    return largest
