"""Video metadata, read from the packets and the first frames without decoding the others."""

import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from substitch.storage.digest import get_file_signature
from substitch.video.container import (
    MAX_DURATION_S,
    MAX_SIDE_PX,
    FileState,
    VideoError,
    open_video,
    require_unchanged,
)
from substitch.video.integrity import ContainerValidator
from substitch.video.packets import MPEG_FORMATS, RunDemuxer, get_format_name
from substitch.video.runs import scan_run

_MIN_FILE_AGE_S = 1.0
"""How long a file with no declared duration must be unmodified to count as complete."""


@dataclass(frozen=True)
class Run:
    """A part of a video with continuous timestamps. Only concatenated recordings have several.

    Attributes:
        first_frame_index: The index of its first frame in `VideoInfo.frame_times_s`.
        frame_pts: Each frame's pts in ticks, or None unless packets and frames correspond.
    """

    first_frame_index: int
    frame_pts: NDArray[np.int64] | None


@dataclass(frozen=True)
class VideoInfo:
    """The geometry and timing of a video as a player displays it.

    Attributes:
        width: After rotation, in square pixels; likewise `height`.
        is_mirrored: Whether a frame is flipped top to bottom before it is rotated.
        quarter_turns: The counter-clockwise 90-degree rotations that make a frame upright.
        time_tolerance_s: The maximum rounding error of the container's timestamps.
        frame_times_s: (frame_count,) presentation times, starting at 0.
        runs: The parts with continuous timestamps, which play one after another.
        file_state: The state of the file that was probed.
    """

    width: int
    height: int
    duration_s: float
    codec: str
    is_mirrored: bool
    quarter_turns: int
    time_tolerance_s: float
    frame_times_s: NDArray[np.float64] = field(repr=False, compare=False)
    runs: tuple[Run, ...] = field(repr=False, compare=False)
    file_state: FileState = field(repr=False, compare=False)

    @property
    def frame_count(self) -> int:
        """The number of frames displayed."""
        return len(self.frame_times_s)

    @property
    def fps(self) -> float:
        """The mean frame rate."""
        return self.frame_count / self.duration_s

    @property
    def has_variable_rate(self) -> bool:
        """Whether any frame time deviates from a constant rate by more than half a frame."""
        drift = self.frame_times_s * self.fps - np.arange(self.frame_count)
        return bool(np.abs(drift).max() > 0.5)


def probe_video(path: Path) -> VideoInfo:
    """Return the metadata of `path`, memoized until the file changes, or raise `VideoError`."""
    return _read_video_info(path, get_file_signature(path) if path.is_file() else ())


@lru_cache(maxsize=2048)
def _read_video_info(path: Path, _file_signature: tuple[int, ...]) -> VideoInfo:
    with require_unchanged(path) as file_state, open_video(path) as (container, stream):
        if max(stream.cctx.width, stream.cctx.height) > MAX_SIDE_PX:
            raise VideoError(path, "too_large")
        stream.cctx.options = {"skip_loop_filter": "all"}  # pixel values are not needed
        demuxer = RunDemuxer(container, stream)
        scanned_runs = [scan_run(stream, packets) for packets in demuxer.iterate_runs()]
        if not (runs := [run for run in scanned_runs if run]):
            raise VideoError(path, "unreadable" if scanned_runs else "no_video")
        if len(runs) < len(scanned_runs):
            raise VideoError(path, "damaged")
        validator = ContainerValidator(path, container, stream, runs)
        if validator.declared_duration_s is None:
            age_s = time.time() - file_state[1] / 1e9
            time.sleep(max(_MIN_FILE_AGE_S - abs(age_s), 0))
        if get_format_name(container) in MPEG_FORMATS and len(container.streams.video) > 1:
            _reject_sequential_streams(path)
        validator.validate(demuxer.discontinuities)
        time_base_s = float(stream.time_base)
        run_starts = np.cumsum([0, *(run.duration_ticks for run in runs)])
        if (duration_s := float(run_starts[-1]) * time_base_s) > MAX_DURATION_S:
            raise VideoError(path, "too_long")
        ticks = [
            run.ticks - run.ticks[0] + start for run, start in zip(runs, run_starts, strict=False)
        ]
        first_indices = np.cumsum([0, *map(len, ticks)]).tolist()
        first_frame = runs[0].first_frame
        size = (round(first_frame.width * (stream.sample_aspect_ratio or 1)), first_frame.height)
        quarter_turns = round(first_frame.rotation / 90) % 4
        width, height = size[::-1] if quarter_turns % 2 else size
        return VideoInfo(
            width=width,
            height=height,
            duration_s=duration_s,
            codec=stream.cctx.name,
            is_mirrored=_has_mirror_flag(first_frame),
            quarter_turns=quarter_turns,
            time_tolerance_s=min(time_base_s, 1e-3) / 2 + 1e-9,
            frame_times_s=np.concatenate(ticks) * time_base_s,
            runs=tuple(
                Run(index, run.ticks.astype(np.int64) if run.has_packet_per_frame else None)
                for run, index in zip(runs, first_indices, strict=False)
            ),
            file_state=file_state,
        )


def _has_mirror_flag(frame: VideoFrame) -> bool:
    """Return whether the display matrix of `frame` has a negative determinant."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return bool(np.linalg.det(matrix[:2, :2]) < 0)


def _reject_sequential_streams(path: Path) -> None:
    """Raise `VideoError` if another video stream starts only where the first one ends."""
    with open_video(path) as (container, stream):
        packet_indices: dict[int, list[int]] = {}
        for index, packet in enumerate(container.demux(container.streams.video)):
            if packet.size:
                packet_indices.setdefault(packet.stream_index, []).append(index)
        # A parser holds back each stream's last packets until the end of the file.
        own_indices = packet_indices.pop(stream.index)
        end_index = own_indices[max(len(own_indices) - 3, 0)]
        if any(indices[0] > end_index for indices in packet_indices.values()):
            raise VideoError(path, "concatenated")
