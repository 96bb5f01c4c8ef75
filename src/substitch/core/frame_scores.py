"""The per-frame output of every engine. Later stages are independent of the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from substitch.core.timeline import Segment, compute_sample_times

type Arrays = dict[str, NDArray[Any]]
"""Named arrays, as stored in a safetensors file."""


@dataclass(frozen=True)
class FrameScores:
    """An engine's predictions for each sampled frame. Frame k is displayed at k / fps seconds.

    Attributes:
        phase: (frame_count, class_count) probabilities, in the order of `Vocabulary.classes`.
        ideal: (frame_count,) probability of an ideal sub-stitch; None if scores were not trained.
        appearance: (feature_count,) descriptor of the whole scene, with no learned parameters.
        signals: Named (frame_count,) measurements, with no learned parameters. "motion", if
            present, is the instruments' speed in frame widths per second.
    """

    fps: float
    duration_s: float
    phase: NDArray[np.float32]
    ideal: NDArray[np.float32] | None
    appearance: NDArray[np.float32]
    signals: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)

    @property
    def times_s(self) -> NDArray[np.float64]:
        """The timestamp of each frame."""
        return compute_sample_times(self.duration_s, self.fps)

    def to_arrays(self) -> Arrays:
        """Return the scores as contiguous arrays, under the names that cache files use."""
        arrays: Arrays = {
            "timing": np.array([self.fps, self.duration_s]),
            "phase": self.phase,
            "look": self.appearance,
            **({} if self.ideal is None else {"ideal": self.ideal}),
            **{f"cue.{name}": values for name, values in self.signals.items()},
        }
        return {name: np.ascontiguousarray(values) for name, values in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> FrameScores:
        """Return the scores that `to_arrays` stored."""
        fps, duration_s = arrays["timing"].tolist()
        signals = select_prefixed(arrays, "cue.")
        return cls(fps, duration_s, arrays["phase"], arrays.get("ideal"), arrays["look"], signals)


def get_frame_slice(segment: Segment, scores: FrameScores) -> slice:
    """Return the frames inside `segment`, or one adjacent frame if it contains none."""
    start, stop = (int(np.ceil((t - 1e-3) * scores.fps)) for t in (segment.start_s, segment.end_s))
    start = min(start, len(scores.phase) - 1)
    return slice(start, max(stop, start + 1))


def select_prefixed(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {k.removeprefix(prefix): v for k, v in sorted(arrays.items()) if k.startswith(prefix)}
