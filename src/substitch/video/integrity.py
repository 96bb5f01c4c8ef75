"""Detecting truncated and damaged videos.

Missing frames alone are not damage, since recorders drop frames and headers misstate durations.
A video is refused only where more than a glitch is missing and the file's bytes are invalid too.
"""

import io
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from substitch.video.container import MAX_DURATION_S, VideoError
from substitch.video.packets import MPEG_FORMATS, get_format_name
from substitch.video.runs import ScannedRun
from substitch.video.structure import (
    count_file_headers,
    find_framing_error,
    has_lost_packets,
    read_bytes,
)

MAX_GLITCH_S = 0.5
MAX_GLITCH_FRAME_COUNT = 2
_MAX_LOST_FRACTION = 0.05
_TRUNCATION_TOLERANCE_S = 0.25
_PACKET_WINDOW = 4
"""The search for the cause of a gap starts this many packets before it."""
_MAX_REORDER_DEPTH = 16
"""A decoder may output this many earlier frames after it rejects a packet."""
_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+(?:\.\d+)?)")
_CODECS_WITH_FRAME_HEADERS = frozenset(
    "h264 hevc mpeg4 mpeg2video mjpeg prores vp8 vp9 libdav1d".split()
)
"""Decoders for which a packet that starts with zeros is invalid, unlike raw video."""


def exceeds_glitch(frame_count: float, duration_s: float) -> bool:
    """Return whether losing `frame_count` frames that last `duration_s` is damage."""
    return frame_count > MAX_GLITCH_FRAME_COUNT and duration_s > MAX_GLITCH_S


def read_declared_duration_s(
    container: InputContainer, stream: VideoStream, packet_count: int
) -> float | None:
    """Return the duration in the header, which may be that of a longer audio stream, or None."""
    time_base_s, format_name = float(stream.time_base), get_format_name(container)
    if format_name == "avi":  # a muxer that cannot seek writes 0 or 2**30 frames
        duration_s = stream.frames * time_base_s
        return duration_s if 0 < duration_s <= MAX_DURATION_S else None
    if format_name == "mov":  # a fragmented file's header omits the fragments
        return (stream.duration or 0) * time_base_s if stream.frames >= packet_count else None
    if tag := _DURATION_TAG.fullmatch(stream.metadata.get("DURATION", "").replace(",", ".")):
        hours, minutes, seconds = map(float, tag.groups())
        return hours * 3600 + minutes * 60 + seconds
    if format_name in MPEG_FORMATS or container.duration_estimation_method != "stream":
        return None
    return container.duration / 1e6 if container.duration else None


class ContainerValidator:
    """Compares the scanned packets of a video with its container's header and framing."""

    def __init__(
        self, path: Path, container: InputContainer, stream: VideoStream, runs: Sequence[ScannedRun]
    ) -> None:
        self._path, self._runs, self._format_name = path, runs, get_format_name(container)
        self._time_base_s, self._codec = float(stream.time_base), stream.cctx.name
        self._stream_id = stream.id
        self._headers = [header for run in runs for header in run.headers]
        self._duration_s = sum(run.duration_ticks for run in runs) * self._time_base_s
        self._period_s = self._duration_s / sum(len(run.ticks) for run in runs)
        self.declared_duration_s = read_declared_duration_s(container, stream, len(self._headers))

    @cached_property
    def _positions(self) -> NDArray[np.int64]:
        """Each packet's byte offset, or the previous packet's where it has none."""
        return np.maximum.accumulate([header.position or 0 for header in self._headers])

    def validate(self, discontinuities: Sequence[tuple[int, float]]) -> None:
        """Raise `VideoError` for lost video; `discontinuities` are those of `RunDemuxer`."""
        with self._path.open("rb") as file:
            if self._has_unread_recording(file):
                raise VideoError(self._path, "concatenated")
            gaps = sorted([*self._find_gaps(), *discontinuities])
            if self._has_invalid_payloads() or self._has_hole(file, gaps):
                raise VideoError(self._path, "damaged")
            if self._is_truncated(file):
                raise VideoError(self._path, "truncated")

    def _has_unread_recording(self, file: BinaryIO) -> bool:
        """Return whether an MP4 or WMV was appended. FFmpeg reads only later MP4 fragments."""
        if (
            self._format_name not in ("mov", "asf")
            or count_file_headers(file, self._format_name) < 2
        ):
            return False
        if self._format_name == "asf":
            return True
        return self.declared_duration_s is not None or any(h.is_discard for h in self._headers)

    def _has_invalid_payloads(self) -> bool:
        """Return whether many packets are zeroed, or the first keyframe does not decode."""
        zeroed_count = len([header for header in self._headers if header.starts_with_zeros])
        zeroed_s = zeroed_count * self._period_s
        if self._codec in _CODECS_WITH_FRAME_HEADERS and exceeds_glitch(zeroed_count, zeroed_s):
            return zeroed_s > _MAX_LOST_FRACTION * self._duration_s  # decoding finds shorter holes
        first = self._headers[0]
        if self._format_name in (*MPEG_FORMATS, "mov") or first.pts is None:
            return False
        undecodable_s = (self._runs[0].ticks[0] - first.pts) * self._time_base_s
        return first.is_keyframe and exceeds_glitch(undecodable_s / self._period_s, undecodable_s)

    def _find_gaps(self) -> Iterator[tuple[int, float]]:
        """Yield (the next packet's index, length in seconds) for each gap beyond a glitch."""
        first_index = 0
        for run in self._runs:
            steps = np.diff(run.ticks)
            period = float(np.median(steps)) if len(steps) else 0
            min_gap = max((MAX_GLITCH_FRAME_COUNT + 0.5) * period, MAX_GLITCH_S / self._time_base_s)
            if len(gap_indices := np.flatnonzero(steps - period > min_gap)):
                timestamps = [h.dts if h.pts is None else h.pts for h in run.headers]
                max_ticks = np.fmax.accumulate(np.array([-np.inf, *timestamps], np.float64))[1:]
                for index in gap_indices:
                    next_index = np.searchsorted(max_ticks, run.ticks[index] + min_gap)
                    next_index = min(next_index, len(max_ticks) - 1)
                    yield first_index + int(next_index), steps[index] * self._time_base_s
            first_index += len(run.headers)

    def _has_hole(self, file: BinaryIO, gaps: Sequence[tuple[int, float]]) -> bool:
        """Return whether data was lost at one of `gaps`, or before an MPEG stream starts."""
        if self._format_name in MPEG_FORMATS:
            first_position = int(self._positions[0])
            if (
                self._is_significant(file, first_position)
                and find_framing_error(file, self._format_name, 0, first_position) is not None
            ):
                return True
        elif gaps:  # each search starts at offset 0, so first try one search for all the gaps
            start = int(self._positions[max(gaps[0][0] - _PACKET_WINDOW, 0)])
            if find_framing_error(file, self._format_name, start, int(self._positions[-1])) is None:
                return False
        return any(self._is_hole(file, *gap) for gap in gaps)

    def _is_significant(self, file: BinaryIO, byte_count: int) -> bool:
        """Return whether `byte_count` bytes could hold more of the video than a glitch loses."""
        fraction = byte_count / file.seek(0, io.SEEK_END)
        return fraction > max(_MAX_LOST_FRACTION, MAX_GLITCH_S / self._duration_s)

    def _is_hole(self, file: BinaryIO, index: int, step_s: float) -> bool:
        """Return whether data was lost in the timestamp step of `step_s` before packet `index`."""
        index = min(index, len(self._headers) - 1)
        bounds = int(self._positions[max(index - _PACKET_WINDOW, 0)]), int(self._positions[index])
        is_keyframe = self._headers[index].is_keyframe
        # Concatenation also breaks a transport stream's continuity counter, but at a keyframe.
        if (
            self._format_name == "mpegts"
            and step_s > 0
            and not is_keyframe
            and has_lost_packets(file, self._stream_id, *bounds)
        ):
            return True
        if step_s < 0 and self._format_name != "mpegts":
            return False
        return find_framing_error(file, self._format_name, *bounds) is not None

    def _is_truncated(self, file: BinaryIO) -> bool:
        """Return whether the framing is invalid, unless all the declared duration is present."""
        if self.declared_duration_s is not None:
            if self.declared_duration_s - self._duration_s <= _TRUNCATION_TOLERANCE_S:
                return False
            if self._format_name == "mov":  # its duration comes from the index of the frames
                return True
        file_size = file.seek(0, io.SEEK_END)
        # AVI has no timestamps, so a hole leaves no gap; nor does a hole before the first frame.
        starts_late = self._runs[0].ticks[0] * self._time_base_s > MAX_GLITCH_S
        checks_all = self._format_name == "avi" or (self._format_name == "matroska" and starts_late)
        start = 0 if checks_all else int(self._positions[-1])
        offset = find_framing_error(file, self._format_name, start, file_size)
        if offset is None:
            return False
        if offset > file_size:
            return True
        if _is_zero_padding(file, offset, file_size):
            return False
        resume_offset = int(next(iter(self._positions[self._positions > offset]), file_size))
        is_short = self.declared_duration_s is not None
        return is_short or self._is_significant(file, resume_offset - offset)


def _is_zero_padding(file: BinaryIO, offset: int, file_size: int) -> bool:
    """Return whether zeros were appended at `offset`, rather than written over an element."""
    offsets = max(offset - 8, 0), offset + 32, file_size - 8  # M2TS offsets are approximate
    return [any(read_bytes(file, start, 8)) for start in offsets] == [True, False, False]


class DecodeMonitor:
    """Counts the frames lost to decoding errors, and raises `VideoError` beyond a glitch.

    `is_required` marks those of `frame_times_s` that the decoder is not allowed to skip.
    """

    def __init__(
        self,
        path: Path,
        frame_times_s: NDArray[np.float64],
        is_required: NDArray[np.bool_],
        duration_s: float,
    ) -> None:
        self._path, self._is_required = path, is_required
        self._boundaries_s = np.append(frame_times_s, duration_s)
        self._period_s = duration_s / len(frame_times_s)
        self._last_valid_s, self._error_count, self._total_lost_count = -np.inf, 0, 0
        self._frames_since_error = _MAX_REORDER_DEPTH + 1

    def record_error(self) -> None:
        """Record a rejected packet or a frame with concealed errors."""
        self._error_count += 1
        self._frames_since_error = 0

    def record_valid_frame(self, time_s: float) -> None:
        """Record an intact frame, or the end of the video, at `time_s`."""
        if self._frames_since_error <= _MAX_REORDER_DEPTH:
            interval_s = (self._last_valid_s + 1e-3, time_s - 1e-3)
            first, end = np.searchsorted(self._boundaries_s[:-1], interval_s).tolist()
            if first < end:
                self._count_lost_frames(first, end)
        else:
            self._error_count = 0
        self._last_valid_s = time_s
        self._frames_since_error += 1

    def _count_lost_frames(self, first: int, end: int) -> None:
        """Account for frames [`first`, `end`), which were either skipped or lost."""
        # A decoder drops frames with a lost reference silently, so errors alone undercount.
        required_count = int(self._is_required[first:end].sum())
        lost_count = max(min(self._error_count, end - first), required_count)
        self._error_count = max(self._error_count - lost_count, 0)
        total_count = self._total_lost_count = self._total_lost_count + lost_count
        is_frequent = total_count > _MAX_LOST_FRACTION * len(self._is_required)
        if exceeds_glitch(lost_count, self._boundaries_s[end] - self._boundaries_s[first]) or (
            is_frequent and exceeds_glitch(total_count, total_count * self._period_s)
        ):
            raise VideoError(self._path, "damaged")
