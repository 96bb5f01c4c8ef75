"""Adaptive selection of the clips to evaluate, and interpolation of the frames between them.

Adjacent clips share no frame, so their logits are noisy, and a uniform stride misplaces phase
boundaries. Extra clips therefore bisect the intervals where the phase is most uncertain. Their
number is fixed, so that an out-of-distribution video costs no more than any other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

CHUNK_FRAME_COUNT = 1024
"""About how many frames are buffered together, and share one budget of extra clips."""
_REFINEMENT_ROUND_COUNT = 8
"""Each round ranks the intervals again, using the logits from the earlier rounds."""

type Centres = NDArray[np.int64]


@dataclass(frozen=True)
class ClipLogits:
    """The (clips, networks, classes) `logits` of the clips at the frame indices in `centres`."""

    centres: Centres
    logits: NDArray[np.float32]

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Merge `parts`, sorted by centre and without duplicates."""
        centres, rows = np.unique(np.concatenate([p.centres for p in parts]), return_index=True)
        return cls(centres, np.concatenate([part.logits for part in parts])[rows])

    def interpolate_probabilities(self) -> NDArray[np.float32]:
        """Return (frames, classes) probabilities up to the last centre, averaged over networks.

        Linear interpolation of logits locates a boundary by the confidence of the clips on each
        side. Interpolating saturated probabilities would always locate it at the midpoint.
        """
        frames = np.arange(self.centres[-1] + 1)
        logits = np.apply_along_axis(lambda y: np.interp(frames, self.centres, y), 0, self.logits)
        return softmax(logits, axis=2).mean(axis=1).astype(np.float32)


def split_centres(sample_count: int, stride: int) -> list[Centres]:
    """Return every `stride`th frame index and the last, in chunks of `CHUNK_FRAME_COUNT` frames."""
    centres = np.append(np.arange(0, sample_count - 1, stride), sample_count - 1)
    clips_per_chunk = max(CHUNK_FRAME_COUNT // stride, 1)
    return np.split(centres, range(clips_per_chunk + 1, len(centres), clips_per_chunk))


def refine_logits(
    clips: ClipLogits, predict_logits: Callable[[Centres], ClipLogits], extra_clip_count: int
) -> ClipLogits:
    """Return `clips` with up to `extra_clip_count` more, each of which bisects an interval.

    An interval's priority is its length times the ratio of its top-2 to its top-1 probability.
    """
    for round_budget in map(len, np.array_split(range(extra_clip_count), _REFINEMENT_ROUND_COUNT)):
        probabilities = softmax(clips.logits, axis=2).mean(axis=1)
        top2, top1 = np.sort(probabilities[:-1] + probabilities[1:], axis=1)[:, -2:].T
        lengths = np.diff(clips.centres)
        ranking = np.argsort(-lengths * top2 / top1, kind="stable")
        intervals = np.sort(ranking[lengths[ranking] > 1][:round_budget])
        if len(intervals):
            midpoints = clips.centres[intervals] + lengths[intervals] // 2
            clips = ClipLogits.from_parts([clips, predict_logits(midpoints)])
    return clips
