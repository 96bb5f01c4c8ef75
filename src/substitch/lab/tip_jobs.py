"""The background jobs of tip marking: proposing frames, and fine-tuning the tracker."""

import datetime
import hashlib
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count

from substitch.core.attempt import AttemptRecord
from substitch.core.crop import Crop
from substitch.core.errors import InputError, Problem, raise_problems
from substitch.core.progress import track_progress
from substitch.motion.adaptation import (
    adapt_tracker,
    compute_marks_key,
    count_usable_frames,
    select_evenly,
)
from substitch.repository.repository import Repository
from substitch.repository.tracker import FineTuningRun, ProposedFrame
from substitch.study.tips import read_tips
from substitch.video.source import Video
from substitch.video.stills import encode_jpeg, iterate_stills
lazy from substitch.motion import tracker
lazy from substitch.motion.extraction import extract_tracks, get_tracker_id

logger = logging.getLogger(__name__)

BATCH_FRAME_COUNT = 24
_BATCH_VIDEO_COUNT = 4
_MIN_FRAME_GAP_S = 0.5
"""Closer frames are near duplicates, and one held out beside another would flatter the error."""
_MAX_IMAGE_SIDE_PX = 1920


def plan_batch(
    attempts: Sequence[AttemptRecord],
    proposed: Collection[ProposedFrame],
    focus: AttemptRecord | None,
) -> list[tuple[AttemptRecord, int]]:
    """Return the videos to propose frames from, each with its number of frames.

    Videos with fewer proposed frames come first, then other surgeons' and newer ones. Half of
    the frames are from any `focus`, and the rest from videos of the same task.
    """
    frame_counts = Counter(frame.digest for frame in proposed)
    candidates = {a.digest: a for a in reversed(attempts) if not focus or a.task == focus.task}
    chosen = [candidates.pop(focus.digest)] if focus else []
    while candidates and len(chosen) < _BATCH_VIDEO_COUNT:
        surgeon_counts = Counter(attempt.surgeon for attempt in chosen)
        ranks = {k: (frame_counts[k], surgeon_counts[a.surgeon]) for k, a in candidates.items()}
        chosen.append(candidates.pop(min(ranks, key=ranks.__getitem__)))
    shares = [max(len(chosen) - 1, 1) if attempt is focus else 1 for attempt in chosen]
    return [
        (attempt, BATCH_FRAME_COUNT * share // sum(shares))
        for attempt, share in zip(chosen, shares, strict=True)
    ]


def propose_batch(
    plan: Sequence[tuple[AttemptRecord, int]], crop: Crop, repository: Repository
) -> None:
    """Store the frames of a `plan_batch`. None has been proposed or marked before."""
    earlier, marks = repository.tracker.read_frames(), read_tips(repository).marks
    orders = count(max((frame.order for frame in earlier), default=-1) + 1)
    frames, problems = [], list[Problem]()
    for attempt, frame_count in track_progress(plan, "Choosing frames"):
        video, used_times_s = Video(attempt.path, crop), [*marks.get(attempt.path, ())]
        used_times_s += [frame.time_s for frame in earlier if frame.digest == attempt.digest]
        try:
            times_s = _choose_times(video, frame_count, used_times_s, repository)
            images = _encode_images(video, times_s)
        except InputError as error:
            problems += error.problems
            continue
        frames += [
            (ProposedFrame(digest=attempt.digest, time_s=t, crop=crop, order=next(orders)), image)
            for t, image in zip(times_s, images, strict=True)
        ]
    if not frames:
        raise_problems(problems)
        raise InputError("These videos have no frames left to mark.", "Add another video.")
    for problem in problems:
        logger.warning("%s", problem)
    repository.tracker.add_frames(frames)


def _choose_times(
    video: Video, frame_count: int, used_times_s: Sequence[float], repository: Repository
) -> list[float]:
    tracks = extract_tracks(video, repository.tracker.read_weights())
    times_s: list[float] = []
    for index in tracker.propose_frames(tracks, frame_count + 2 * len(used_times_s)):
        time_s = round(index / tracks.sample_rate_hz, 3)
        if all(abs(time_s - other) >= _MIN_FRAME_GAP_S for other in (*used_times_s, *times_s[-1:])):
            times_s.append(time_s)
    return select_evenly(times_s, frame_count)


def _encode_images(video: Video, times_s: Sequence[float]) -> list[bytes]:
    width_px, height_px = video.size
    scale = min(1, _MAX_IMAGE_SIDE_PX / max(width_px, height_px))
    size = max(round(width_px * scale), 1), max(round(height_px * scale), 1)
    return list(map(encode_jpeg, iterate_stills(video, times_s, size, tracker.SAMPLE_RATE_HZ)))


def fine_tune_tracker(crop: Crop, repository: Repository) -> None:
    """Fine-tune on the study's marks, and use the weights if they reduce the held-out error."""
    tips = read_tips(repository)
    raise_problems(tips.problems)
    marks = tips.group_by_video(crop)
    if (result := adapt_tracker(marks)) is None:
        raise InputError(
            f"Fine-tuning needs at least {tracker.MIN_MARKED_FRAME_COUNT} frames with a visible "
            f"tip; it found {count_usable_frames(marks)}.",
            "Mark more frames.",
        )
    run = FineTuningRun(
        finished=datetime.datetime.now().astimezone(),
        videos=tuple(video.digest for video in marks),
        marks_key=compute_marks_key(marks),
        mark_count=result.mark_count,
        error_before=result.error_before,
        error_after=result.error_after,
        base_digest=tracker.load_packaged_weights().digest,
        tracker_id=get_tracker_id(result.weights),
        weights_sha256=hashlib.sha256(result.weights.data).hexdigest(),
    )
    repository.tracker.write_run(run, result.weights.data)
