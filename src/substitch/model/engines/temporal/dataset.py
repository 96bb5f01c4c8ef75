"""Training batches: windows of labelled video, with spatial and temporal augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from substitch.core.timeline import (
    IGNORE_INDEX,
    Timeline,
    Vocabulary,
    compute_ideal_targets,
    compute_phase_targets,
)
from substitch.model.engines.temporal.features import Features

BATCH_SIZE = 4
WINDOW_FRAMES = 128
"""The length of a training window: about one stitch, and the network's receptive field."""
_BOUNDARY_DECAY_S = 1.2
_TRANSLATION, _LOG_SCALE, _ROTATION_RAD, _LOG_SPEED, _LOG_GAIN = 0.15, 0.15, 0.15, 0.3, 0.2


@dataclass(frozen=True)
class TrainingSequence:
    """One video's features, and the targets of each frame.

    Attributes:
        classes: (frame_count, 4) the current, previous and next phase, and the ideal label.
        position: (frame_count, 3) as in `NetworkOutput`.
    """

    features: Features
    classes: NDArray[np.int16]
    position: NDArray[np.float16]


def build_training_sequence(
    features: Features, timeline: Timeline, vocabulary: Vocabulary, fps: float
) -> TrainingSequence:
    """Convert `timeline` to targets for each frame of `features`."""
    times_s = np.arange(len(features.maps)) / fps
    phases = compute_phase_targets(timeline, vocabulary, times_s)
    starts = np.flatnonzero(np.diff(phases, prepend=IGNORE_INDEX - 1))
    lengths = np.diff(starts, append=len(phases))
    runs = np.pad(phases[starts], 1, constant_values=IGNORE_INDEX)
    previous, following = np.repeat(runs[:-2], lengths), np.repeat(runs[2:], lengths)
    elapsed = np.arange(len(phases)) - np.repeat(starts, lengths) + 0.5
    remaining = np.repeat(lengths, lengths) - elapsed
    proximity = 2 * np.exp(-np.column_stack([elapsed, remaining]) / (_BOUNDARY_DECAY_S * fps))
    position = np.column_stack([(elapsed - remaining) / (elapsed + remaining), proximity])
    ideal = compute_ideal_targets(timeline, times_s)
    classes = np.column_stack([phases, previous, following, ideal])
    classes[phases == IGNORE_INDEX] = IGNORE_INDEX
    return TrainingSequence(features, classes.astype(np.int16), position.astype(np.float16))


class Batch(NamedTuple):
    """(`BATCH_SIZE`, `WINDOW_FRAMES`, ...) tensors. `mask` is 0 outside the video."""

    maps: Tensor
    mask: Tensor
    classes: Tensor
    position: Tensor


class WindowSampler:
    """Samples batches, reading from disk only the frames that each one needs."""

    def __init__(self, sequences: Sequence[TrainingSequence], device: torch.device) -> None:
        self._sequences, self._device = sequences, device
        self._labelled = [np.flatnonzero(s.classes[:, 0] != IGNORE_INDEX) for s in sequences]
        self._counts = np.array([len(frames) for frames in self._labelled])
        self.frame_count = int(self._counts.sum())
        self.batches_per_epoch = self.frame_count / (BATCH_SIZE * WINDOW_FRAMES)

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Return independently augmented windows, each centred on a random labelled frame."""
        indices = rng.choice(len(self._sequences), BATCH_SIZE, p=self._counts / self.frame_count)
        windows = [self._sample_window(index, rng) for index in indices.tolist()]
        maps, mask, classes, position = (
            torch.from_numpy(np.stack(part)).to(self._device) for part in zip(*windows, strict=True)
        )
        gains = np.exp(rng.uniform(-_LOG_GAIN, _LOG_GAIN, (BATCH_SIZE, 1, 1, maps.shape[-1])))
        # Gains tiled along a row multiply many times faster than gains broadcast by pixel.
        row_gains = torch.tensor(np.tile(gains, maps.shape[-2]), dtype=maps.dtype)
        maps.flatten(-2).mul_(row_gains.to(self._device))
        return Batch(maps, mask.float(), classes.long(), position.float())

    def _sample_window(
        self, index: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.generic], ...]:
        sequence = self._sequences[index]
        speed = np.exp(rng.uniform(-_LOG_SPEED, _LOG_SPEED))
        offsets = (np.arange(WINDOW_FRAMES) - WINDOW_FRAMES // 2) * speed
        unclipped = rng.choice(self._labelled[index]) + offsets.round().astype(int)
        frames = unclipped.clip(0, len(sequence.classes) - 1)
        mask = frames == unclipped
        classes = np.where(mask[:, None], sequence.classes[frames], IGNORE_INDEX)
        maps = apply_random_affine(sequence.features.maps[frames], rng)
        return maps, mask, classes, sequence.position[frames]


def apply_random_affine(maps: NDArray[np.float16], rng: np.random.Generator) -> NDArray[np.float16]:
    """Translate, scale and rotate (frame, row, column, channel) `maps` with one transform."""
    frame_count, rows, columns, channel_count = maps.shape
    scale, angle, dx, dy = rng.uniform(-1, 1, 4)
    # With cells as complex numbers, one product both scales and rotates.
    centre = complex(columns - 1, rows - 1) / 2
    cells = np.arange(columns) + 1j * np.arange(rows)[:, None] - centre
    shift = complex(dx * centre.real, dy * centre.imag) * _TRANSLATION
    factor = np.exp(complex(scale * _LOG_SCALE, angle * _ROTATION_RAD))
    sources = (cells * factor + centre + shift).round()
    index = sources.imag.clip(0, rows - 1) * columns + sources.real.clip(0, columns - 1)
    return maps.reshape(frame_count, -1, channel_count).take(index.astype(int), axis=1)
