"""Encoding browser-compatible H.264 in MP4, without audio or source metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from av.video.stream import VideoStream

from substitch.storage.atomic import write_atomically
from substitch.video.decode import Image, Size
from substitch.video.source import FrameCallback, Video

MAX_PREVIEW_BYTES = 14_000_000
"""The size limit of a report's preview video, so that the report fits in an e-mail."""
_MAX_BIT_RATE = 2e6
_BIT_RATE_LADDER = (1.5e6, 854, 15), (4e5, 640, 15), (12e4, 480, 10), (25e3, 320, 5), (0, 240, 2.5)
"""(minimum bits per second, longer side in pixels, fps), from the highest quality to the lowest."""
_SMPTE_170M = 6  # FFmpeg's name for the BT.601 matrix


class VideoWriter:
    """Encodes RGB images into `stream` at a constant frame rate."""

    def __init__(self, container: av.container.OutputContainer, stream: VideoStream) -> None:
        self._container, self._stream = container, stream
        self._reformatter = VideoReformatter()
        self._frame_count = 0

    def add_frame(self, image: Image) -> None:
        """Append a (height, width, 3) uint8 RGB image as the next frame."""
        frame = self._reformatter.reformat(
            VideoFrame.from_numpy_buffer(image, format="rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts = self._frame_count
        self._container.mux(self._stream.encode(frame))
        self._frame_count += 1


@contextmanager
def open_writer(path: Path, fps: float, size: Size, **x264_options: str) -> Iterator[VideoWriter]:
    """Yield a writer for an MP4 that is written atomically. Both sides of `size` must be even."""
    muxer_options = {"movflags": "+faststart", "fflags": "+bitexact"}
    options = {"preset": "superfast", "crf": "23", "g": str(round(4 * fps)), **x264_options}
    with (
        write_atomically(path) as temporary_path,
        av.open(f"file:{temporary_path}", "w", "mp4", container_options=muxer_options) as container,
    ):
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        stream.cctx.width, stream.cctx.height = size
        stream.cctx.pix_fmt, stream.cctx.colorspace = "yuv420p", _SMPTE_170M
        stream.cctx.thread_count = 1  # makes the output identical on every machine
        yield VideoWriter(container, stream)
        container.mux(stream.encode(None))  # flushes the encoder


@contextmanager
def transcode_preview(video: Video, path: Path, *, limit_size: bool = True) -> Iterator[Video]:
    """Transcode `video` to an upright, cropped preview for browsers.

    Args:
        video: The source.
        path: The MP4 to write on leaving the `with` block.
        limit_size: Whether to lower resolution and frame rate to fit `MAX_PREVIEW_BYTES`.

    Yields:
        `video` with a frame callback, so that a decode inside the block also feeds the preview.
    """
    budget = MAX_PREVIEW_BYTES * 8 / video.info.duration_s if limit_size else _MAX_BIT_RATE
    bit_rate = min(budget, _MAX_BIT_RATE)
    _, max_side_px, fps = next(tier for tier in _BIT_RATE_LADDER if bit_rate >= tier[0])
    scale = min(max_side_px / max(video.size), 1)
    width, height = (max(round(side_px * scale / 2), 1) * 2 for side_px in video.size)
    options = {"crf": "26", "maxrate": str(round(bit_rate)), "bufsize": str(4 * round(bit_rate))}
    # With CABAC and deblocking, ultrafast matches superfast's quality in 2/3 of the time.
    options |= {"preset": "ultrafast", "x264-params": "cabac=1:deblock=1,1"}
    with open_writer(path, fps, (width, height), **options) as writer:
        source = video.add_callback(FrameCallback(fps, (width, height), writer.add_frame))
        yield source
        source.complete_callbacks()
