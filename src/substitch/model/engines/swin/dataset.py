"""The two classification tasks, and their training clips, read from cached raw frames."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from substitch.core.settings.swin import SwinSettings
from substitch.core.timeline import IGNORE_INDEX, Timeline, compute_sample_times
from substitch.model.engines.base import FEATURE_VERSIONS, LabelledVideo
from substitch.storage.cache import get_or_build, get_video_entry
from substitch.storage.digest import compute_cache_key
from substitch.video.clips import ClipSpec
from substitch.video.decode import Image
from substitch.video.source import Video

FEATURE_VERSION = FEATURE_VERSIONS["swin"]
"""Increment when decoding, scaling, clip sampling or normalization changes the network inputs."""
_FRAMES_FILE_NAME = "frames.rgb"


@dataclass(frozen=True)
class ClassificationTask:
    """One network's task. `compute_targets` maps times in seconds to classes or `IGNORE_INDEX`."""

    name: str
    class_count: int
    compute_targets: Callable[[Timeline, NDArray[np.float64]], NDArray[np.int64]]
    max_clip_count: int | None


def get_frames_entry(video: Video, settings: SwinSettings) -> Path:
    """Return the cache entry for the decoded frames of `video`."""
    key = compute_cache_key(FEATURE_VERSION, video.crop, settings.fps, settings.image_size)
    return get_video_entry(video.digest, f"frames-{key}")


def cache_frames(video: Video, settings: SwinSettings) -> Path:
    """Return the file of raw RGB frames for `video`, decoding it on a cache miss."""

    def write_frames(entry: Path) -> None:
        with (entry / _FRAMES_FILE_NAME).open("wb") as file:
            frames = video.iterate_frames(settings.fps, (settings.image_size,) * 2)
            file.writelines(frame.data for frame in frames)

    return get_or_build(get_frames_entry(video, settings), write_frames) / _FRAMES_FILE_NAME


class ClipDataset:
    """Every `settings.train_stride`th clip whose centre frame has a target for `task`.

    Attributes:
        targets: (clip_count,) class indices.
        step_count: The number of optimizer steps in training.
    """

    def __init__(
        self, examples: Sequence[LabelledVideo], task: ClassificationTask, settings: SwinSettings
    ) -> None:
        self._settings = settings
        self._videos = [example.video for example in examples]
        self._sample_counts = [video.count_samples(settings.fps) for video in self._videos]
        self._frame_paths: dict[int, Path] = {}
        columns = []
        for index, example in enumerate(examples):
            times_s = compute_sample_times(example.video.info.duration_s, settings.fps)
            targets = task.compute_targets(example.timeline, times_s)
            centres = np.flatnonzero(targets != IGNORE_INDEX)[:: settings.train_stride]
            columns.append(np.stack([np.full_like(centres, index), centres, targets[centres]]))
        self._video_indices, self._centres, self.targets = np.concatenate(columns, axis=1)
        total_clip_count = min(settings.epochs * len(self), task.max_clip_count or math.inf)
        self.step_count = math.ceil(total_clip_count / settings.batch_size)

    def __len__(self) -> int:
        return len(self.targets)

    def read_clips(self, clip_indices: NDArray[np.int64]) -> Image:
        """Return (clips, frames, height, width, 3) uint8 RGB. Call `prepare_frames` first."""
        spec = ClipSpec(self._settings.clip_frames, self._settings.frame_step)
        side_px = self._settings.image_size
        clips = np.empty((len(clip_indices), spec.frame_count, side_px, side_px, 3), np.uint8)
        for clip, clip_index in zip(clips, clip_indices, strict=True):
            video_index, centre = self._video_indices[clip_index], self._centres[clip_index]
            frame_indices = spec.compute_indices(centre, self._sample_counts[video_index])
            # Reopened for each clip, since a large study would exceed the file descriptor limit.
            with self._frame_paths[video_index].open("rb", buffering=0) as file:
                for frame, frame_index in zip(clip, frame_indices, strict=True):
                    file.seek(frame_index * frame.nbytes)
                    file.readinto(frame.data)
        return clips

    def prepare_frames(self) -> None:
        """Cache the frames of every video that contributes a clip."""
        for index in np.unique(self._video_indices):
            self._frame_paths[index] = cache_frames(self._videos[index], self._settings)
