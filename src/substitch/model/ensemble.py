"""An engine with its trained weights, whose predictions are cached."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from substitch.core.frame_scores import Arrays, FrameScores
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.core.version import __version__
from substitch.model.engines.base import Engine, get_engine_version
from substitch.model.engines.registry import create_engine
from substitch.storage import cache
from substitch.storage.arrays import read_cached_arrays, write_arrays
from substitch.storage.digest import compute_cache_key
from substitch.video.source import Video


@dataclass(frozen=True)
class Ensemble:
    """The trained weights of each member, and the frozen `pretrained` weights that they share."""

    settings: Settings
    vocabulary: Vocabulary
    members: tuple[Arrays, ...]
    pretrained: Arrays

    @cached_property
    def engine(self) -> Engine:
        """The engine that runs the members."""
        return create_engine(self.settings, self.vocabulary, self.pretrained)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of every tensor's name and values."""
        digest = hashlib.sha256()
        for arrays in (*self.members, self.pretrained):
            for name in sorted(arrays):
                digest.update(name.encode() + arrays[name].tobytes())
        return digest.hexdigest()

    def predict_frame_scores(self, video: Video) -> FrameScores:
        """Return the members' mean prediction for `video`, from the cache if present."""
        _ = video.info  # rejects an invalid file before its digest reads all of it

        def write_scores(directory: Path) -> None:
            scores = self.engine.predict(self.members, video)
            write_arrays(directory / "scores", scores.to_arrays())

        versions = __version__, get_engine_version(self.settings.engine)
        key = compute_cache_key(versions, self.settings, self.vocabulary, self.digest, video.crop)
        entry = cache.get_video_entry(video.digest, f"scores-{key}")
        cache.get_or_build(entry, write_scores)
        return FrameScores.from_arrays(read_cached_arrays(entry / "scores"))
