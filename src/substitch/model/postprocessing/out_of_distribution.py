"""Out-of-distribution detection, which withholds the verdict on an unfamiliar video."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from substitch.analysis.stitches import count_stitches
from substitch.core.frame_scores import FrameScores
from substitch.core.record import Record
from substitch.core.timeline import Timeline

_MAX_CENTRES = 32
_MIN_RADIUS = 0.3
_CONFIDENCE_MARGIN = 0.15


class OutOfDistributionDetector(Record):
    """Thresholds with a wide margin around the training videos.

    Attributes:
        histograms: Colour histograms that cover the training videos.
        max_histogram_distance: The limit on a video's Hellinger distance to the nearest of them.
    """

    histograms: tuple[tuple[float, ...], ...]
    max_histogram_distance: float
    min_contrast: float
    min_changed_fraction: float
    min_confidence: float

    @classmethod
    def from_scores(cls, scores: Sequence[FrameScores], surgeons: Sequence[str]) -> Self:
        """Set each threshold from the training videos, and their distances to other surgeons'."""
        descriptors = np.array([video.appearance for video in scores], np.float64)
        distances = _compute_distances(descriptors[:, 2:], descriptors[:, 2:])
        centres = [int(distances.sum(axis=1).argmin())]  # farthest-point sampling, from the medoid
        while len(centres) < _MAX_CENTRES and distances[centres].min(0).max() > _MIN_RADIUS / 6:
            centres.append(int(distances[centres].min(axis=0).argmax()))
        is_other = np.array(surgeons)[:, None] != np.array(surgeons)
        to_other_surgeon = np.where(is_other, distances, np.inf).min(axis=1)
        typical_distance = float(np.percentile(np.nan_to_num(to_other_surgeon, posinf=0), 90))
        confidences = list(map(compute_mean_confidence, scores))
        return cls(
            histograms=descriptors[centres, 2:].round(4).tolist(),
            max_histogram_distance=max(_MIN_RADIUS, 2 * typical_distance),
            min_contrast=float(np.median(descriptors[:, 0])) / 5,
            min_changed_fraction=float(np.median(descriptors[:, 1])) / 20,
            min_confidence=float(np.percentile(confidences, 5)) - _CONFIDENCE_MARGIN,
        )

    def get_rejection_reason(self, scores: FrameScores, timeline: Timeline) -> str | None:
        """Return a sentence for the report if the video is out of distribution, or else None."""
        contrast, changed_fraction = scores.appearance[:2]
        if contrast < self.min_contrast:
            return "The picture is blank, or nearly so."
        distances = _compute_distances(np.array(self.histograms), scores.appearance[None, 2:])
        if distances.min() > self.max_histogram_distance:
            return (
                "This video does not look like the ones that the model was trained on: "
                "it may show another bench, or come from another camera."
            )
        if changed_fraction < self.min_changed_fraction:
            return "Nothing moves in this video."
        if not count_stitches(timeline):
            return "No stitch was found in this video."
        if compute_mean_confidence(scores) < self.min_confidence:
            return "The model could not follow this video: it may not show the task that it knows."
        return None


def compute_mean_confidence(scores: FrameScores) -> float:
    """Return the mean probability of each frame's top-1 class."""
    return float(scores.phase.max(axis=1).mean())


def _compute_distances(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the pairwise Hellinger distances, from 0 to 1, between rows of histograms."""
    return np.sqrt(np.maximum(1 - np.sqrt(a) @ np.sqrt(b).T, 0))
