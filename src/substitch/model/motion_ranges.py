"""The part of training that tracks the proficient group's videos and stores their ranges."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from substitch.analysis.motion_summary import compute_reference_values, summarize_motion
from substitch.jobs.job import Job
from substitch.model.postprocessing.postprocessor import PostProcessor, TrainingSample
from substitch.model.postprocessing.proficiency import RangeSample, compute_ranges_by_task
from substitch.video.source import Video
lazy from substitch.motion.extraction import attach_tracker, extract_tracks, has_cached_tracks
lazy from substitch.motion.tracker import TrackerWeights


@dataclass(frozen=True)
class TrackingPlan:
    """The `videos` that training tracks, and the tracker that it uses.

    Attributes:
        tracker_data: The safetensors file of a fine-tuned tracker; None for the packaged one.
        marked_digests: The SHA-256 of each video that it was fine-tuned on.
    """

    videos: tuple[Video, ...] = ()
    tracker_data: bytes | None = field(default=None, repr=False)
    marked_digests: tuple[str, ...] = ()

    @property
    def _weights(self) -> TrackerWeights | None:
        return TrackerWeights(self.tracker_data) if self.tracker_data else None

    def attach_tracker(self, video: Video) -> AbstractContextManager[Video]:
        """Return a context in which a decode of `video` also tracks it, if it is in `videos`."""
        return attach_tracker(video, self._weights) if video in self.videos else nullcontext(video)

    def list_pending_jobs(self) -> list[Job]:
        """Return a job for each of `videos` whose tracks are not in the cache."""
        return [
            Job(str(video.path), partial(_cache_tracks, video, self._weights))
            for video in self.videos
            if not has_cached_tracks(video, self._weights)
        ]

    def add_ranges(
        self, postprocessor: PostProcessor, samples: Sequence[tuple[Video, TrainingSample]]
    ) -> PostProcessor:
        """Return `postprocessor` with the `motion_ranges` of the `samples` that are in `videos`."""
        range_samples, phases = [], postprocessor.parameters.vocabulary.phases
        for video, sample in samples:
            if video in self.videos:
                timeline = postprocessor.predict(sample.scores).timeline
                summary = summarize_motion(extract_tracks(video, self._weights), timeline, phases)
                values = compute_reference_values(summary)
                range_samples.append(RangeSample(sample.surgeon, sample.task, values))
        update = {"motion_ranges": compute_ranges_by_task(range_samples)}
        return replace(postprocessor, parameters=postprocessor.parameters.model_copy(update=update))


def _cache_tracks(video: Video, weights: TrackerWeights | None) -> None:
    extract_tracks(video, weights)
