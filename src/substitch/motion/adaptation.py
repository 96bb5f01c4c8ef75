"""Fine-tuning the tracker on marked frames of videos, with the result cached."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
lazy import torch

from substitch.core.progress import start_task
from substitch.core.tip_marks import TipMarks, convert_to_cropped
from substitch.storage import cache
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_cache_key
from substitch.video.source import Video
from substitch.video.stills import iterate_stills
lazy from substitch.motion import tracker

type VideoMarks = Mapping[Video, Sequence[TipMarks]]
"""The marks of each video, in time order."""

MAX_FRAME_COUNT = 400
"""More marked frames are subsampled evenly. Each takes 0.3 MB, and training is of fixed length."""
_CACHE_REVISION = 1
_WEIGHTS_NAME, _ERRORS_NAME = "weights.safetensors", "errors.json"
_ABSENT_TIP = (math.nan, math.nan)


def count_usable_frames(marks: VideoMarks) -> int:
    """Return the number of frames that have a marked tip inside their video's crop."""
    return sum(
        any(convert_to_cropped(tip, video.crop) for tip in (frame.left, frame.right))
        for video, frames in marks.items()
        for frame in frames
    )


def compute_marks_key(marks: VideoMarks) -> str:
    """Return a key of `marks`, and of the contents and crop of their videos."""
    return compute_cache_key([(v.digest, v.crop, marks[v]) for v in _sort_videos(marks)])


def adapt_tracker(marks: VideoMarks) -> tracker.FineTuningResult | None:
    """Fine-tune the packaged weights on `marks`, or return None if too few frames are usable.

    The result is cached until any of the videos is evicted.
    """
    marks = _subsample_marks(marks)
    if count_usable_frames(marks) < tracker.MIN_MARKED_FRAME_COUNT:
        return None
    base_digest = tracker.load_packaged_weights().digest
    key = compute_cache_key("tracker", _CACHE_REVISION, base_digest, compute_marks_key(marks))
    entry = cache.get_fit_directory(key, [video.digest for video in marks]) / "tracker"
    cache.get_or_build(entry, lambda directory: _write_fine_tuning(marks, directory))
    with cache.explain_cache_errors(entry):
        weights = tracker.TrackerWeights((entry / _WEIGHTS_NAME).read_bytes())
        return tracker.FineTuningResult(weights, *json.loads((entry / _ERRORS_NAME).read_bytes()))


def _sort_videos(marks: VideoMarks) -> list[Video]:
    return sorted(marks, key=lambda video: video.digest)


def _subsample_marks(marks: VideoMarks) -> VideoMarks:
    """Limit `marks` to about `MAX_FRAME_COUNT` frames, by thinning the videos that have most."""
    limit = MAX_FRAME_COUNT
    while limit > 1 and sum(min(len(frames), limit) for frames in marks.values()) > MAX_FRAME_COUNT:
        limit -= 1
    return {video: select_evenly(frames, limit) for video, frames in marks.items()}


def select_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return up to `count` evenly spaced `items`."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Make the weights independent of the core count. More threads also stall on a busy machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _write_fine_tuning(marks: VideoMarks, directory: Path) -> None:
    frames = [*_collect_frames(video, marks[video]) for video in _sort_videos(marks)]
    with _use_one_thread(), start_task("Fine-tuning the tracker", 1) as advance:
        reported_fraction = 0.0

        def report_progress(fraction: float) -> None:
            nonlocal reported_fraction
            advance(fraction - reported_fraction)
            reported_fraction = fraction

        result = tracker.fine_tune_weights(frames, report_progress=report_progress)
    write_file(directory / _WEIGHTS_NAME, result.weights.data)
    figures = [result.error_before, result.error_after, result.mark_count]
    write_file(directory / _ERRORS_NAME, json.dumps(figures))


def _collect_frames(video: Video, marks: Sequence[TipMarks]) -> list[tracker.MarkedFrame]:
    """Return the exact frame of each of `marks`, with the background of the nearest sample."""
    rate_hz, size = tracker.SAMPLE_RATE_HZ, tracker.FRAME_SIZE
    last_index = video.count_samples(rate_hz) - 1
    indices = [min(round(frame.time_s * rate_hz), last_index) for frame in marks]
    unmarked = dict.fromkeys(indices, (_ABSENT_TIP, _ABSENT_TIP))
    samples = tracker.collect_marked_frames(
        video.iterate_frames(rate_hz, size), unmarked, video.size[0] / video.size[1]
    )
    samples_by_index = dict(zip(unmarked, samples, strict=True))
    times_s = [frame.time_s for frame in marks]
    if np.allclose(times_s, np.divide(indices, rate_hz), rtol=0, atol=1e-6):
        images = [samples_by_index[index].frame for index in indices]
    else:
        images = list(iterate_stills(video, times_s, size))
    return [
        replace(samples_by_index[index], frame=image, tips=_convert_tips(frame, video))
        for index, image, frame in zip(indices, images, marks, strict=True)
    ]


def _convert_tips(frame: TipMarks, video: Video) -> np.typing.NDArray[np.float32]:
    tips = [convert_to_cropped(tip, video.crop) or _ABSENT_TIP for tip in (frame.left, frame.right)]
    return np.array(tips, np.float32)
