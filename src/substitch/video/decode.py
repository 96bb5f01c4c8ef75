"""Streaming decode, resampled by presentation time, in constant memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from substitch.core.crop import Crop
from substitch.core.timeline import compute_sample_times
from substitch.video.container import VideoError, open_video, require_unchanged
from substitch.video.integrity import DecodeMonitor
from substitch.video.packets import RunDemuxer, VideoPacket
from substitch.video.probe import VideoInfo
from substitch.video.runs import decode_packet
from substitch.video.tone_mapping import HDR_TRANSFERS, apply_tone_mapping

type Image = NDArray[np.uint8]
type Size = tuple[int, int]
"""(width, height) in pixels."""
_DECODER_THREAD_COUNT = 8
"""Many frames are skipped, so even two cores need this many frame threads to be saturated."""


def sample_frames(
    path: Path, info: VideoInfo, frame_rates: Sequence[float]
) -> Iterator[tuple[int, VideoFrame]]:
    """Yield (index into `frame_rates`, frame) for each sample of each rate, from one decode.

    Samples are in time order. Each is the frame displayed at its time, so frames may repeat.
    Raises `VideoError`, before the last sample, if the file is damaged or has changed.
    """
    times_by_rate = [compute_sample_times(info.duration_s, fps) for fps in frame_rates]
    times_s = np.concatenate(times_by_rate) + info.time_tolerance_s
    order = np.argsort(times_s, kind="stable")
    rate_indices = np.repeat(np.arange(len(frame_rates)), list(map(len, times_by_rate)))
    frames = _decode_frames(path, info, times_s)
    _, current_frame = next(frames)
    lookahead = next(frames, None)
    for index in order:
        while lookahead and lookahead[0] <= times_s[index]:
            current_frame, lookahead = lookahead[1], next(frames, None)
        if index == order[-1]:
            deque(frames, maxlen=0)  # runs the final checks, since a consumer may stop here
        yield int(rate_indices[index]), current_frame


def _decode_frames(
    path: Path, info: VideoInfo, times_s: NDArray[np.float64]
) -> Iterator[tuple[float, VideoFrame]]:
    """Yield (time_s, frame), skipping non-reference frames that no time in `times_s` samples."""
    is_required = np.full(info.frame_count, info.codec not in ("h264", "hevc"))
    is_required[np.searchsorted(info.frame_times_s, times_s, side="right") - 1] = True
    is_required[[run.first_frame_index for run in info.runs]] = True
    monitor = DecodeMonitor(path, info.frame_times_s, is_required, info.duration_s)
    with require_unchanged(path, info.file_state), open_video(path) as (container, stream):
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", _DECODER_THREAD_COUNT
        time_base_s, frame_count = float(stream.time_base), 0
        for run, packets in zip(
            info.runs, RunDemuxer(container, stream).iterate_runs(), strict=False
        ):
            unsampled_pts: set[int] = set()
            if run.frame_pts is not None:
                is_unsampled = ~is_required[run.first_frame_index :][: len(run.frame_pts)]
                unsampled_pts = set(run.frame_pts[is_unsampled].tolist())
            run_start_s = float(info.frame_times_s[run.first_frame_index])
            origin_s, next_time_s = None, 0.0
            for frame in _decode_run(stream, packets, unsampled_pts, monitor):
                pts = frame.best_effort_timestamp if run.frame_pts is None else frame.pts
                time_s = next_time_s if pts is None else pts * time_base_s
                origin_s = time_s if origin_s is None else origin_s
                next_time_s = time_s + (frame.duration * time_base_s or 1 / info.fps)
                time_s = time_s - origin_s + run_start_s
                if frame.is_corrupt:
                    monitor.record_error()
                else:
                    monitor.record_valid_frame(time_s)
                frame_count += 1
                yield time_s, frame
        monitor.record_valid_frame(info.duration_s)
        if not frame_count:
            raise VideoError(path, "damaged")


def _decode_run(
    stream: VideoStream,
    packets: Iterator[VideoPacket],
    unsampled_pts: set[int],
    monitor: DecodeMonitor,
) -> Iterator[VideoFrame]:
    """Yield the frames of one run, then reset the decoder."""
    decoder = stream.cctx
    for packet in chain(packets, [None]):
        is_unsampled = packet is not None and packet.pts in unsampled_pts
        decoder.skip_frame = "NONREF" if is_unsampled else "DEFAULT"
        frames = decode_packet(stream, packet)
        # One error during the flush discards every buffered frame, which would overstate it.
        if frames is None and packet is not None:
            monitor.record_error()
        yield from frames or ()
    decoder.flush_buffers()


class FrameConverter:
    """Scales, rotates and crops decoded frames to upright SDR RGB images of `size`."""

    def __init__(self, info: VideoInfo, crop: Crop, size: Size) -> None:
        width, height = size
        # Scaling precedes cropping, so that RGB conversion runs at the output resolution.
        uncropped_size = (round(width / crop.width), round(height / crop.height))
        left = min(round(uncropped_size[0] * crop.left), uncropped_size[0] - width)
        top = min(round(uncropped_size[1] * crop.top), uncropped_size[1] - height)
        self._crop_slices = (slice(top, top + height), slice(left, left + width))
        self._unrotated_size = uncropped_size[::-1] if info.quarter_turns % 2 else uncropped_size
        self._quarter_turns, self._is_mirrored = info.quarter_turns, info.is_mirrored
        self._reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Image:
        """Return `frame` as (height, width, 3) uint8 RGB."""
        is_hdr = frame.color_trc in HDR_TRANSFERS
        pixel_format = "rgb48le" if is_hdr else "rgb24"
        scaled = self._reformatter.reformat(
            frame, *self._unrotated_size, pixel_format, interpolation="AREA", threads=1
        )
        image = scaled.to_ndarray()
        upright = np.rot90(image[::-1] if self._is_mirrored else image, self._quarter_turns)
        cropped = upright[self._crop_slices]
        if is_hdr:
            return apply_tone_mapping(np.ascontiguousarray(cropped, np.uint16), frame)
        return np.ascontiguousarray(cropped, np.uint8)
