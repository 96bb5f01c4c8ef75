"""A hidden Markov model over the locator's cells, which resolves ambiguous frames from others.

Distributions have shape (..., cell_count + 1): the cells in row-major order, and "not visible".
"""

import numpy as np
from numpy.typing import NDArray

from substitch.motion.tracker.network import GRID_SIZE

Distribution = NDArray[np.float32]

_COLUMN_COUNT, _ROW_COUNT = GRID_SIZE
_CELL_COUNT = _COLUMN_COUNT * _ROW_COUNT
_STEP_MIXTURE = ((0.7, 2.0), (0.3, 5.0))
"""Weights and standard deviations, in cells, of a tip's displacement between frames."""
_JUMP_PROBABILITY = 0.003
_SWITCH_WEIGHT = 0.003
"""The transition weight between any cell and "not visible", relative to remaining so."""
_ABSENCE_WEIGHT = 0.03
"""About the probability of staying in one cell, so that a still tip and an absent one tie."""
_PEAK_RADIUS = 2


def _create_kernels(size: int) -> NDArray[np.float32]:
    """Return one symmetric (size, size) Gaussian blur matrix for each mixture component."""
    distances = np.subtract.outer(np.arange(size), np.arange(size))
    kernels = [
        np.exp(-0.5 * np.minimum((distances / sigma) ** 2, 40))
        * np.sqrt(weight / (2 * np.pi))
        / sigma
        for weight, sigma in _STEP_MIXTURE
    ]
    return np.array(kernels, np.float32)[:, None]


class TipDecoder:
    """Forward-backward smoothing of both hands' heatmaps, with a bounded look-ahead."""

    def __init__(self) -> None:
        self._row_kernels = _create_kernels(_ROW_COUNT)
        self._column_kernels = _create_kernels(_COLUMN_COUNT)
        self._prediction = np.ones((2, _CELL_COUNT + 1), np.float32)
        self._likelihoods: list[Distribution] = []
        self._filtered: list[Distribution] = []

    def add_frames(self, probabilities: Distribution) -> None:
        """Run the forward pass over the locator's (frame_count, 2, cell_count + 1) output."""
        likelihoods = probabilities + np.float32(1e-7)
        likelihoods[..., -1] *= _ABSENCE_WEIGHT
        for likelihood in likelihoods:
            filtered = _normalize(self._prediction * likelihood)
            self._likelihoods.append(likelihood)
            self._filtered.append(filtered)
            self._prediction = self._apply_transition(filtered)

    def pop_posteriors(self, frame_count: int) -> Distribution:
        """Remove the oldest `frame_count` frames, and return them smoothed by all added so far."""
        posteriors, message = [], np.ones_like(self._prediction)
        for filtered, likelihood in zip(self._filtered[::-1], self._likelihoods[::-1], strict=True):
            posteriors.append(filtered * message)
            message = self._apply_transition(_normalize(message * likelihood))
        del self._filtered[:frame_count], self._likelihoods[:frame_count]
        return _normalize(np.array(posteriors[::-1][:frame_count]))

    def _apply_transition(self, distribution: Distribution) -> Distribution:
        """Multiply by the transition matrix, which is symmetric and so serves both passes."""
        cells, absence = distribution[:, :-1], distribution[:, -1:]
        presence = cells.sum(axis=1, keepdims=True)
        maps = cells.reshape(2, _ROW_COUNT, _COLUMN_COUNT)
        moved = (self._row_kernels @ maps @ self._column_kernels).sum(axis=0).reshape(2, -1)
        moved += _JUMP_PROBABILITY / _CELL_COUNT * presence + _SWITCH_WEIGHT * absence
        return np.concatenate([moved, absence + _SWITCH_WEIGHT * presence], axis=1)


def _normalize(weights: Distribution) -> Distribution:
    return weights / weights.sum(axis=-1, keepdims=True)


def find_peaks(posteriors: Distribution) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the (..., 2) centroid around each mode, in cells, and the probability around it."""
    cells = posteriors[..., :-1]
    rows, columns = np.divmod(cells.argmax(axis=-1)[..., None], _COLUMN_COUNT)
    row_offsets, column_offsets = np.indices((2 * _PEAK_RADIUS + 1,) * 2).reshape(2, -1)
    rows, columns = rows + row_offsets - _PEAK_RADIUS, columns + column_offsets - _PEAK_RADIUS
    is_inside = (rows >= 0) & (rows < _ROW_COUNT) & (columns >= 0) & (columns < _COLUMN_COUNT)
    indices = np.where(is_inside, rows * _COLUMN_COUNT + columns, 0)
    weights = np.take_along_axis(cells, indices, axis=-1) * is_inside
    centroids = [(_normalize(weights) * values).sum(axis=-1) + 0.5 for values in (columns, rows)]
    return np.stack(centroids, axis=-1).astype(np.float32), weights.sum(axis=-1)
