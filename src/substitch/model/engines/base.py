"""The interface of an engine, and the version of each implementation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from substitch.core.frame_scores import Arrays, FrameScores
from substitch.core.timeline import Timeline
from substitch.video.source import Video

# These tables are here so that reading a model, or computing a cache key, does not import torch.
FEATURE_VERSIONS = {"temporal": 2, "swin": 1}
"""Increment when the network inputs for a video change. Models of other versions are refused."""
ENGINE_REVISIONS = {"temporal": 2, "swin": 1}
"""Increment when training or inference changes its results. It only invalidates the cache."""


def get_engine_version(engine_name: str) -> tuple[int, int]:
    """Return the feature version and revision, which every key of an engine's output includes."""
    return FEATURE_VERSIONS[engine_name], ENGINE_REVISIONS[engine_name]


@dataclass(frozen=True)
class LabelledVideo:
    """A training example. `timeline` covers the whole video."""

    video: Video
    timeline: Timeline


class Engine(Protocol):
    """Maps a video to `FrameScores`, on CUDA if present. It is cheap to construct."""

    feature_version: int
    """Its entry in `FEATURE_VERSIONS`."""
    is_single_threaded: bool
    """Whether `prepare` and `fit` use one CPU core, so that several should run in parallel."""

    def compute_training_key(self) -> str:
        """Return a key of the settings and pretrained weights. Raises if those are unusable."""

    def get_pretrained_weights(self) -> Arrays:
        """Return the frozen weights that a model must include to run offline."""

    def estimate_cost(self, fits: Sequence[Sequence[LabelledVideo]]) -> str | None:
        """Return a message with the time, memory and disk of `fits`, or None if negligible."""

    def prepare(self, video: Video) -> None:
        """Cache the inputs that `fit` needs from `video`."""

    def fit(self, examples: Sequence[LabelledVideo], seed: int, scratch: Path, /) -> Arrays:
        """Train one ensemble member, deterministically. Checkpoints in `scratch` persist."""

    def predict(self, members: Sequence[Arrays], video: Video) -> FrameScores:
        """Return the mean prediction of `members` for `video`, prepared or not."""
