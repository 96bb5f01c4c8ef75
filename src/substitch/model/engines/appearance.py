"""A video's global appearance descriptor, from which no frame can be reconstructed."""

import numpy as np
from numpy.typing import NDArray

from substitch.video.decode import Image

_BIN_COUNT = 8
_GRID_ROWS, _GRID_COLUMNS = 24, 32


class AppearanceAccumulator:
    """Accumulates colour, contrast and frame-difference statistics at about 1 frame per second."""

    def __init__(self, fps: float) -> None:
        self._frame_step = max(round(fps), 1)
        self._frame_count = 0
        self._histogram = np.zeros(_BIN_COUNT**2)
        self._previous_grey: NDArray[np.float32] | None = None
        self._contrasts: list[float] = []
        self._changed_fractions: list[float] = []

    def add_frame(self, frame: Image) -> None:
        """Accumulate the next (height, width, 3) uint8 RGB frame, of any size."""
        self._frame_count += 1
        if (self._frame_count - 1) % self._frame_step:
            return
        rows = np.linspace(0, frame.shape[0] - 1, _GRID_ROWS).astype(int)
        columns = np.linspace(0, frame.shape[1] - 1, _GRID_COLUMNS).astype(int)
        pixels = frame[rows][:, columns].reshape(-1, 3).astype(np.float32) / 255
        grey = pixels.mean(axis=1)
        # Chromaticity is invariant to exposure. Bilinear soft binning makes the histogram
        # continuous in the white balance.
        chroma = (pixels[:, ::2] + 0.05) / (3 * grey[:, None] + 0.15)
        position = np.clip((chroma - 1 / 3) * 16 + (_BIN_COUNT - 1) / 2, 0, _BIN_COUNT - 1)
        bin_weights = np.maximum(1 - np.abs(position[:, :, None] - np.arange(_BIN_COUNT)), 0)
        self._histogram += (bin_weights[:, 0].T @ bin_weights[:, 1]).ravel()
        self._contrasts.append(float(grey.std()))
        if self._previous_grey is not None:
            is_changed = np.abs(grey - self._previous_grey) > 0.06
            self._changed_fractions.append(float(is_changed.mean()))
        self._previous_grey = grey

    def compute_descriptor(self) -> NDArray[np.float32]:
        """Return [median contrast, mean fraction of changed pixels, *chromaticity histogram]."""
        scalars = [np.median(self._contrasts), np.mean(self._changed_fractions or [0.0])]
        return np.concatenate([scalars, self._histogram / self._histogram.sum()]).astype(np.float32)
