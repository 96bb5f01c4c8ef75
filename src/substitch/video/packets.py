"""Demuxing a video stream into runs: sequences of packets with continuous timestamps."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from av.container import Container, InputContainer
from av.packet import Packet
from av.video.stream import VideoStream

type VideoPacket = Packet[VideoStream]

MPEG_FORMATS = ("mpegts", "mpeg")
"""The demuxers of containers that have no header, and whose clock may jump or wrap."""
_MAX_FORWARD_STEP_S = 10
"""A longer step in an MPEG stream is a clock discontinuity. This is FFmpeg's default too."""
_MAX_JITTER_S = 0.5
_MPEG_CLOCK_PERIOD = 2**33


def get_format_name(container: Container) -> str:
    """Return the first name of the demuxer of `container`."""
    return container.format.name.partition(",")[0]


def get_default_duration(stream: VideoStream) -> float:
    """Return the duration, in ticks, to assume for a packet that has none."""
    return 1 / float(stream.guessed_rate or 30) / float(stream.time_base)


class RunDemuxer:
    """Splits a stream where its timestamps are discontinuous, as in concatenated recordings.

    A discontinuity at a keyframe starts a run, which decodes independently. Elsewhere it is
    removed by offsetting the timestamps that follow.

    Attributes:
        discontinuities: (packet index, step in seconds) for each one read so far.
    """

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._time_base_s = float(stream.time_base)
        self._default_duration = round(get_default_duration(stream))
        self._packets = (packet for packet in container.demux(stream) if packet.size)
        self._is_mpeg = get_format_name(container) in MPEG_FORMATS
        self.discontinuities: list[tuple[int, float]] = []

    def iterate_runs(self) -> Iterator[Iterator[VideoPacket]]:
        """Yield each run's packets in decoding order, without the empty packet that flushes."""
        indexed_packets = self._split_by_dts() if self._is_mpeg else self._split_by_pts()
        for _, run in groupby(indexed_packets, itemgetter(0)):
            yield map(itemgetter(1), run)

    def _split_by_pts(self) -> Iterator[tuple[int, VideoPacket]]:
        """Start a run at a keyframe that precedes earlier frames. Matroska stores no dts."""
        run_index, max_pts = 0, None
        for index, packet in enumerate(self._packets):
            if (pts := packet.pts) is not None and not packet.is_discard:
                if max_pts is None or pts > max_pts:
                    max_pts = pts
                elif packet.is_keyframe and (max_pts - pts) * self._time_base_s > _MAX_JITTER_S:
                    self.discontinuities.append((index, (pts - max_pts) * self._time_base_s))
                    run_index, max_pts = run_index + 1, pts
            yield run_index, packet

    def _split_by_dts(self) -> Iterator[tuple[int, VideoPacket]]:
        """Unwrap the clock, and make each dts continue from the previous packet's."""
        run_index, offset, previous_dts, expected_dts = 0, 0, None, None
        for index, packet in enumerate(self._packets):
            pts, dts = packet.pts, packet.dts
            duration = packet.duration or self._default_duration
            if dts is not None:
                if previous_dts is None or expected_dts is None:
                    previous_dts = expected_dts = dts
                step = _subtract_modulo_period(dts + offset, expected_dts)
                steps_back = expected_dts + step < previous_dts - duration
                if steps_back or step * self._time_base_s > _MAX_FORWARD_STEP_S:
                    self.discontinuities.append((index, step * self._time_base_s))
                    run_index += packet.is_keyframe
                    offset, step = offset - step, 0
                packet.dts = previous_dts = expected_dts = expected_dts + step
            if expected_dts is not None:
                if pts is not None:
                    packet.pts = expected_dts + _subtract_modulo_period(pts + offset, expected_dts)
                expected_dts += duration
            yield run_index, packet


def _subtract_modulo_period(timestamp: int, reference: int) -> int:
    """Return the signed difference of two timestamps of a 33-bit clock."""
    half_period = _MPEG_CLOCK_PERIOD // 2
    return (timestamp - reference + half_period) % _MPEG_CLOCK_PERIOD - half_period
