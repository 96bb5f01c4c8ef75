"""The frame times of a run of packets, from its timestamps and its first frames."""

from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from substitch.video.packets import MPEG_FORMATS, VideoPacket, get_default_duration, get_format_name

_INTERLACED_FRAME_COUNT = 8
"""The number of frames that are decoded to measure the frame period of interlaced H.264."""
_FIELD_ORDER_PROGRESSIVE = 1
_ZERO_PREFIX = bytes(16)


@dataclass(slots=True)
class PacketHeader:
    """A packet without its payload. Times are in ticks, and `position` is in bytes."""

    pts: int | None
    dts: int | None
    duration: int | None
    position: int | None
    is_keyframe: bool
    is_discard: bool
    starts_with_zeros: bool


@dataclass(frozen=True)
class ScannedRun:
    """The packets and frames of one run.

    Attributes:
        headers: Every packet, in decoding order.
        first_frame: The first frame that decodes.
        ticks: (frame_count,) ascending frame start times.
        duration_ticks: From the start of the first frame to the end of the last.
        has_packet_per_frame: Whether each of `ticks` is the pts of a packet with a whole frame.
    """

    headers: list[PacketHeader]
    first_frame: VideoFrame
    ticks: NDArray[np.float64]
    duration_ticks: float
    has_packet_per_frame: bool


def decode_packet(stream: VideoStream, packet: VideoPacket | None) -> list[VideoFrame] | None:
    """Return the frames that `packet` completes, or None if the decoder rejects its data."""
    try:
        return stream.decode(packet)
    except av.error.MemoryError:
        raise
    except av.FFmpegError:
        return None


def scan_run(stream: VideoStream, packets: Iterator[VideoPacket]) -> ScannedRun | None:
    """Read `packets`, decoding only the first frames. Return None if no frame decodes."""
    headers, frames = list[PacketHeader](), list[VideoFrame]()
    needs_frames, is_h264 = True, stream.cctx.name == "h264"
    is_interlaced = stream.cctx.field_order > _FIELD_ORDER_PROGRESSIVE
    for packet in packets:
        headers.append(
            PacketHeader(
                packet.pts,
                packet.dts,
                packet.duration,
                packet.pos,
                packet.is_keyframe,
                packet.is_discard,
                memoryview(packet)[:16] == _ZERO_PREFIX,
            )
        )
        if needs_frames and (decoded := decode_packet(stream, packet)):
            frames += decoded
            is_interlaced |= frames[0].interlaced_frame
            needs_frames = is_h264 and is_interlaced and len(frames) < _INTERLACED_FRAME_COUNT
    if needs_frames:
        frames += decode_packet(stream, None) or []
    stream.cctx.flush_buffers()
    displayed = [header for header in headers if not header.is_discard]
    if not frames or not displayed:
        return None
    ticks, last_duration, has_pts = _compute_ticks(
        displayed, frames[0], get_default_duration(stream)
    )
    period = (
        _find_frame_period(stream, frames if is_interlaced else [], displayed) if is_h264 else 0
    )
    if period and len(frame_ticks := _drop_second_fields(ticks, period)) < len(ticks):
        ticks, last_duration, has_pts = frame_ticks, period, False
    return ScannedRun(headers, frames[0], ticks, ticks[-1] + last_duration - ticks[0], has_pts)


def _compute_ticks(
    headers: list[PacketHeader], first_frame: VideoFrame, default_duration: float
) -> tuple[NDArray[np.float64], float, bool]:
    """Return packet starts and the last one's duration, in ticks, and whether all have a pts."""
    packet_pts = np.array([header.pts for header in headers], np.float64)  # NaN where absent
    if first_frame.pts is not None and first_frame.pts <= packet_pts.max():
        last_duration = headers[packet_pts.argmax()].duration or default_duration
        # A recording cut between keyframes starts with undecodable packets.
        return np.sort(packet_pts[packet_pts >= first_frame.pts]), last_duration, True
    starts: list[float] = []
    last_duration = default_duration
    first_dts = next((i for i, h in enumerate(headers) if h.dts is not None), 0)
    initial_dts = (headers[first_dts].dts or 0) - first_dts * default_duration
    for header in headers:
        extrapolated_dts = starts[-1] + last_duration if starts else initial_dts
        starts.append(extrapolated_dts if header.dts is None else header.dts)
        last_duration = header.duration or default_duration
    return np.sort(np.array(starts, np.float64)), last_duration, False


def _find_frame_period(
    stream: VideoStream, interlaced_frames: list[VideoFrame], headers: list[PacketHeader]
) -> float:
    """Return the frame period in ticks if H.264 `stream` may have field packets, or else 0."""
    timestamps = [t for f in interlaced_frames if (t := f.best_effort_timestamp) is not None]
    if len(timestamps) > 1:
        return float(np.median(np.diff(timestamps)))
    # The first frame may be coded whole. MPEG demuxers give a field half a frame's duration.
    if get_format_name(stream.container) in MPEG_FORMATS and (period := headers[0].duration):
        return period if any(0 < (h.duration or 0) < 0.55 * period for h in headers) else 0
    return 0


def _drop_second_fields(ticks: NDArray[np.float64], frame_period: float) -> NDArray[np.float64]:
    """Return the `ticks` that start a frame. H.264 may code any frame as two field packets."""
    frame_ticks = [ticks[0]]
    for tick in ticks[1:].tolist():
        if tick - frame_ticks[-1] > 0.75 * frame_period:
            frame_ticks.append(tick)
    return np.array(frame_ticks)
