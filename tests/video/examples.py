"""Builders of small videos in which every frame shows its index."""

import gzip
import os
import tempfile
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from substitch.video.source import Video

FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
FORMATS = {
    "h264.mp4": ("mp4", "libx264", {"movflags": "faststart"}),
    "hevc.mp4": ("mp4", "libx265", {"movflags": "faststart"}),
    "fragmented.mp4": ("mp4", "libx264", FRAGMENTED),
    "h264.mkv": ("matroska", "libx264", {}),
    "live.mkv": ("matroska", "libx264", {"live": "1"}),
    "vp8.webm": ("webm", "libvpx", {}),
    "mpeg4.avi": ("avi", "mpeg4", {}),
    "mjpeg.avi": ("avi", "mjpeg", {}),
    "piped.avi": ("avi", "mpeg4", {}),
    "wmv2.wmv": ("asf", "wmv2", {}),
    "piped.wmv": ("asf", "wmv2", {}),
    "h264.ts": ("mpegts", "libx264", {}),
    "hevc.ts": ("mpegts", "libx265", {}),
    "mpeg2.ts": ("mpegts", "mpeg2video", {}),
    "h264.m2ts": ("mpegts", "libx264", {"mpegts_m2ts_mode": "1"}),
    "mpeg2.mpg": ("vob", "mpeg2video", {}),
}
"""(muxer, encoder, muxer options) by file name."""
FPS = 25
_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "bf": "2", "b_strategy": "0", "sc_threshold": "0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libvpx": {"b": "300k", "deadline": "realtime"},
    "mpeg2video": {"bf": "2", "qmax": "4"},
}


class Pipe:
    """An output that cannot seek."""

    def __init__(self, buffer):
        self.write = buffer.extend


@contextmanager
def open_output(name, muxer, muxer_options):
    """Yield a container, and a buffer that receives its bytes when it is closed."""
    buffer = bytearray()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)  # faststart reopens its output by name
        output = Pipe(buffer) if name.startswith("piped") else str(path)
        with av.open(output, "w", muxer, container_options=muxer_options) as container:
            yield container, buffer
        if path.exists():
            buffer += path.read_bytes()


def encode_video(name, indices=range(100), *, start_s=0, size=(64, 48), audio_s=0, **options):
    """Return a file in the format `FORMATS[name]`, with frame i at `start_s` + i / `FPS` s.

    `options` may hold `times_s` to replace those times, `muxer_options` and `encoder_options`.
    """
    muxer, encoder, muxer_options = FORMATS[name]
    muxer_options = muxer_options | options.get("muxer_options", {})
    encoder_options = {"g": "25"} | _ENCODER_OPTIONS.get(encoder, {"qmax": "4"})
    times_s = options.get("times_s") or [start_s + (i - indices[0]) / FPS for i in indices]
    random = np.random.default_rng(0)
    with open_output(name, muxer, muxer_options) as (container, buffer):
        stream = container.add_stream(
            encoder, FPS, encoder_options | options.get("encoder_options", {})
        )
        stream.cctx.width, stream.cctx.height, stream.cctx.thread_count = *size, 1
        stream.cctx.pix_fmt = "yuvj420p" if encoder == "mjpeg" else "yuv420p"
        if audio_s:
            audio_encoder = {"webm": "libopus", "mp4": "aac"}.get(muxer, "mp2")
            audio = container.add_stream(audio_encoder, rate=48000, layout="mono", bit_rate=32000)
            samples = np.zeros((1, 48000 * audio_s), "f")
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux(audio.encode(silence) + audio.encode())
        for index, time_s in zip(indices, times_s, strict=True):
            image = random.integers(0, 255, (size[1], size[0], 1), np.uint8).repeat(3, 2)
            image[: size[1] // 2] = (
                255 * np.unpackbits(np.uint8(index)).repeat(size[0] // 8)[:, None]
            )
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = round(time_s * FPS), Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return bytes(buffer)


def save_video(path, data):
    """Write `data` with an old modification time, as a recording that has ended has."""
    path.write_bytes(data)
    os.utime(path, (1e9, 1e9))
    return Video(path)


def read_example(name):
    return gzip.decompress((Path(__file__).parent / "data" / f"{name}.gz").read_bytes())


def read_frame_indices(video, fps=5):
    frames = video.iterate_frames(fps, (64, 48))
    return [int(np.packbits(frame[8, 4::8, 1] > 128)[0]) for frame in frames]
