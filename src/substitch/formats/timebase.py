"""Converts label times to seconds in the study's video. An unknown frame rate is an error."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from substitch.core.errors import InputError
from substitch.core.timeline import format_timestamp
from substitch.formats.label_set import LabelSet
from substitch.formats.names import format_toml_string

NATIVE_RATE: Final = "video"
type FrameRate = float | Literal["video"]
"""The frame rate at which labels were made, or `NATIVE_RATE` if they index the video's frames."""

_FRAME_COUNT_TOLERANCE = 2  # two decoders' frame counts for one file can differ by this much
_DRIFT_TOLERANCE_S = 0.1
_UNKNOWN_RATE_MESSAGES = {
    "frames": "The export counts frames, and does not contain their frame rate.",
    "ticks": "The export does not contain its frame rate. Label Studio counts at the frameRate of "
    "the project's <Video> tag, whatever the video's rate, and at 24 if the tag has none.",
}


class _Run(Protocol):
    @property
    def frame_pts(self) -> NDArray[np.int64] | None:
        """The container's timestamp of each frame, which may not start at 0."""


class VideoTiming(Protocol):
    """The timing of the video that labels are aligned to."""

    @property
    def duration_s(self) -> float:
        """The duration in seconds."""

    @property
    def frame_times_s(self) -> NDArray[np.float64]:
        """The presentation time of each frame, with shape (frame_count,)."""

    @property
    def has_variable_rate(self) -> bool:
        """Whether the frame rate is variable."""

    @property
    def runs(self) -> Sequence[_Run]:
        """The parts with continuous timestamps."""


def convert_to_seconds(
    label_set: LabelSet, stated_rate: FrameRate | None, video: VideoTiming | None
) -> None:
    """Convert `label_set.labels` to seconds in place, or clear them and add to its `problems`."""
    if not label_set.labels:
        return
    try:
        convert_time = _create_converter(label_set, stated_rate, video)
    except InputError as error:
        label_set.problems += [replace(problem, file=label_set.file) for problem in error.problems]
        label_set.labels = []
        return
    label_set.labels = [
        label.replace_times(convert_time(label.segment.start_s), convert_time(label.segment.end_s))
        for label in label_set.labels
    ]


def _create_converter(
    label_set: LabelSet, stated_rate: FrameRate | None, video: VideoTiming | None
) -> Callable[[float], float]:
    timebase = label_set.timebase
    if video and timebase.duration_s:
        _check_duration(label_set, timebase.duration_s, video)
    if timebase.unit == "seconds":
        return float
    fps = _resolve_fps(label_set, stated_rate)
    if video and timebase.unit == "ticks":
        _check_start_time(label_set, video)
    if video and timebase.unit == "frames" and _has_same_frames(label_set, fps, stated_rate, video):
        times_s, count = video.frame_times_s, len(video.frame_times_s)
        return lambda frame: (
            float(times_s[int(frame)]) if frame < count else video.duration_s * frame / count
        )
    if fps is None:
        raise _build_rate_error(label_set, _UNKNOWN_RATE_MESSAGES[timebase.unit])
    if video and timebase.frame_count and not timebase.duration_s:
        covered_s = timebase.frame_count / fps
        if not timebase.is_partial or covered_s > video.duration_s:
            _check_duration(label_set, covered_s, video, fps)
    return lambda frame: frame / fps


def _resolve_fps(label_set: LabelSet, stated_rate: FrameRate | None) -> float | None:
    """Return the labels' frame rate. The file's overrides `stated_rate`, unless it is a hint."""
    timebase, file_fps = label_set.timebase, label_set.timebase.fps
    if stated_rate is None or isinstance(stated_rate, str):
        return file_fps
    stated_fps = normalize_tick_rate(stated_rate) if timebase.unit == "ticks" else stated_rate
    if file_fps is None or abs(file_fps - stated_fps) <= timebase.fps_tolerance:
        return stated_fps
    fps = stated_fps if timebase.fps_is_hint else file_fps
    if abs(file_fps / stated_fps - 1) > 0.002:
        source = (
            "file's own frame count and duration give" if timebase.fps_tolerance else "file has"
        )
        message = f"The {source} {file_fps:g} fps, and {stated_fps:g} was stated. {fps:g} is used."
        label_set.add_warning(message, "Check which the labels were made at.")
    return fps


def normalize_tick_rate(rate: float) -> float:
    """Return ticks per second. Label Studio takes a rate under 1 as the duration of a tick."""
    return 1 / rate if rate < 1 else rate


def _check_start_time(label_set: LabelSet, video: VideoTiming) -> None:
    """Warn if playback time, which ticks count, may not start at the first frame of `video`."""
    if (pts := video.runs[0].frame_pts) is None or pts[-1] <= pts[0]:
        return
    start_s = pts[0] * video.frame_times_s[len(pts) - 1] / (pts[-1] - pts[0])
    if start_s > _DRIFT_TOLERANCE_S:
        label_set.add_warning(
            f"The timestamps of {label_set.quoted_video} start at {start_s:.1f} s. If this exact "
            "file was labelled in a browser, its labels may be late by that much.",
            "Compare one label with the video.",
        )


def _has_same_frames(
    label_set: LabelSet, fps: float | None, stated_rate: FrameRate | None, video: VideoTiming
) -> bool:
    """Return whether the labels index the frames of `video`, and not of a transcoded copy."""
    timebase, frame_count = label_set.timebase, len(video.frame_times_s)
    mean_fps = frame_count / video.duration_s
    if timebase.frame_count and abs(timebase.frame_count - frame_count) <= _FRAME_COUNT_TOLERANCE:
        return fps is None or video.has_variable_rate or abs(fps / mean_fps - 1) < 0.01
    if timebase.frame_count and not timebase.is_partial:
        if fps is None:
            raise _build_rate_error(
                label_set,
                f"The labels of {label_set.quoted_video} were made on a copy with "
                f"{timebase.frame_count:,} frames, but the video has {frame_count:,}: the copy "
                "was trimmed, or had another frame rate.",
            )
        return False
    if fps is None or not video.has_variable_rate:
        return fps is None and stated_rate == NATIVE_RATE
    if abs(fps - mean_fps) < max(0.006, _FRAME_COUNT_TOLERANCE / video.duration_s):
        return True
    end_frame = max(label.segment.end_s for label in label_set.labels)
    if fps < mean_fps or end_frame > frame_count or stated_rate not in (None, NATIVE_RATE):
        return False
    # A recorder that drops frames reports its nominal rate, as does a constant-rate transcode.
    drift_s = np.abs(video.frame_times_s - np.arange(frame_count) / fps)[: int(end_frame) + 1].max()
    if stated_rate is None and drift_s > _DRIFT_TOLERANCE_S:
        raise _build_rate_error(
            label_set,
            f"The frame rate of {label_set.quoted_video} varies, and the export does not show "
            f"whether this file was labelled or a copy at a constant {fps:g} fps. They differ by "
            f"{drift_s:.1f} s.",
        )
    return True


def _check_duration(
    label_set: LabelSet, copy_duration_s: float, video: VideoTiming, fps: float | None = None
) -> None:
    """Raise `InputError` if the labelled copy's duration, derived from `fps` if given, differs."""
    # The tolerance covers audio that outlasts the video, and 29.97 fps rounded to 30.
    if abs(copy_duration_s - video.duration_s) > 0.3 + 0.0011 * video.duration_s:
        duration = format_timestamp(copy_duration_s) + (f" at {fps:g} fps" if fps else "")
        raise InputError(
            f"The labels of {label_set.quoted_video} were made on a copy that lasts {duration}, "
            f"but the video lasts {format_timestamp(video.duration_s)}. One of them was trimmed, "
            "so the labels would be misaligned.",
            "Use the copy that was labelled" + (", or state its true rate." if fps else "."),
        )


def _build_rate_error(label_set: LabelSet, message: str) -> InputError:
    name = format_toml_string(label_set.file.name)
    remedy = f"State the rate with --fps or, in study.toml under [fps], with a line {name} = RATE"
    if label_set.timebase.unit == "frames":
        remedy += ', or with "video" as the RATE if this exact video file was labelled'
    return InputError(message, f"{remedy}.")
