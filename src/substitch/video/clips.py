"""Clips: evenly spaced frames around a centre frame, whose label the clip takes."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from substitch.video.decode import Image


@dataclass(frozen=True)
class ClipSpec:
    """The temporal sampling of a clip.

    Attributes:
        frame_count: The clip length. The frame at index `frame_count // 2` is the centre.
        frame_step: The dilation, in sampled frames: 16 skips 15 frames, and 1 skips none.
    """

    frame_count: int
    frame_step: int

    def compute_indices(self, centre: int, sample_count: int) -> NDArray[np.int64]:
        """Return the frame indices of the clip at `centre`, clamped to [0, `sample_count`)."""
        offsets = (np.arange(self.frame_count) - self.frame_count // 2) * self.frame_step
        return np.clip(centre + offsets, 0, sample_count - 1)


class ClipReader:
    """Reads clips from a stream of `sample_count` frames through a ring buffer.

    A requested centre may lie at most `max_lookback` frames before the largest one so far.
    """

    def __init__(
        self, frames: Iterator[Image], sample_count: int, spec: ClipSpec, max_lookback: int
    ) -> None:
        self._frames, self._sample_count, self._spec = frames, sample_count, spec
        clip_span = (spec.frame_count - 1) * spec.frame_step + 1
        self._buffer: deque[Image] = deque(maxlen=clip_span + max_lookback)
        self._read_count = 0

    def read_clip(self, centre: int) -> Image:
        """Return the clip at `centre`: (spec.frame_count, height, width, 3)."""
        indices = self._spec.compute_indices(centre, self._sample_count)
        while self._read_count <= indices[-1]:
            self._buffer.append(next(self._frames))
            self._read_count += 1
        return np.stack([self._buffer[index - self._read_count] for index in indices])
