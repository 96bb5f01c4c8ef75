"""A video's instrument tracks, cached, from a decode of their own or from another consumer's."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch

from substitch.core.tracks import Tracks
from substitch.core.version import __version__
from substitch.motion.tracker import (
    FRAME_SIZE,
    SAMPLE_RATE_HZ,
    TipTracker,
    TrackerWeights,
    load_packaged_weights,
)
from substitch.storage import cache
from substitch.storage.arrays import read_cached_arrays, write_arrays
from substitch.storage.digest import compute_cache_key
from substitch.video.decode import Image
from substitch.video.source import FrameCallback, Video

_MAX_QUEUED_FRAME_COUNT = 128
_FILE_NAME = "tracks"


def extract_tracks(video: Video, weights: TrackerWeights | None = None) -> Tracks:
    """Return the tracks of `video`, in fractions of its cropped frame, from the cache if present.

    Args:
        video: The video. A decode also feeds its frame callbacks.
        weights: By default, the packaged weights.
    """
    with attach_tracker(video, weights):
        pass
    return Tracks.from_arrays(read_cached_arrays(_get_entry(video, weights) / _FILE_NAME))


def has_cached_tracks(video: Video, weights: TrackerWeights | None = None) -> bool:
    """Return whether `extract_tracks` would return without decoding."""
    return cache.is_complete(_get_entry(video, weights))


def get_tracker_id(weights: TrackerWeights | None = None) -> str:
    """Return a short identifier of `weights`, or of the packaged weights."""
    return (weights or load_packaged_weights()).digest[:12]


@contextmanager
def attach_tracker(video: Video, weights: TrackerWeights | None = None) -> Iterator[Video]:
    """Yield `video` with a frame callback, so that a decode inside the block also tracks it.

    After the block, `extract_tracks` finds the tracks in the cache.
    """
    width_px, height_px = video.size  # rejects an invalid file before its digest reads all of it
    if cache.is_complete(entry := _get_entry(video, weights)):
        yield video
        return
    tracker = TipTracker(width_px / height_px, weights)
    pending: deque[Future[None]] = deque()
    with _start_tracker_thread() as executor:

        def submit_frame(frame: Image) -> None:
            pending.append(executor.submit(tracker.add_frame, frame))
            if len(pending) > _MAX_QUEUED_FRAME_COUNT:
                pending.popleft().result()

        source = video.add_callback(FrameCallback(SAMPLE_RATE_HZ, FRAME_SIZE, submit_frame))
        yield source
        source.complete_callbacks()
        for future in pending:
            future.result()
        tracks = executor.submit(tracker.finish).result()
    cache.get_or_build(entry, lambda path: write_arrays(path / _FILE_NAME, tracks.to_arrays()))


@contextmanager
def _start_tracker_thread() -> Iterator[ThreadPoolExecutor]:
    """Yield one thread, in which torch is single-threaded so that its results are reproducible."""
    thread_count = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1) as executor:
            # A thread's first call resets its count to the process's, so that call comes first.
            executor.submit(torch.get_num_threads)
            executor.submit(torch.set_num_threads, 1).result()
            yield executor
    finally:
        torch.set_num_threads(thread_count)


def _get_entry(video: Video, weights: TrackerWeights | None) -> Path:
    digest = (weights or load_packaged_weights()).digest
    key = compute_cache_key(__version__, digest, SAMPLE_RATE_HZ, FRAME_SIZE, video.crop)
    return cache.get_video_entry(video.digest, f"tracks-{key}")
