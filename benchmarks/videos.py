"""Long benchmark videos: a simulated attempt with sensor noise, looped."""

from pathlib import Path

import av
import cv2
import numpy as np

from substitch.simulator.cohort import write_recording
from substitch.video.source import Video

FPS = 30
_LOOP_S = 10


def ensure_long_video(
    directory: Path,
    size: tuple[int, int],
    minutes: float,
    bitrate_mbps: float,
    b_frame_count: int = 3,
) -> Path:
    """Return an H.264 video at 30 fps, generating it if it does not exist.

    x264 writes up to three B-frames in a row by default; many recorders write none.
    """
    stem = f"{size[0]}x{size[1]}-{bitrate_mbps}M-{b_frame_count}B"
    loop_path, path = directory / f"{stem}.mp4", directory / f"{stem}-{minutes}min.mp4"
    if not loop_path.exists():
        _write_loop(loop_path, size, bitrate_mbps, b_frame_count)
    if not path.exists():
        _concatenate_copies(loop_path, path, round(minutes * 60 / _LOOP_S))
    return path


def _write_loop(path: Path, size: tuple[int, int], bitrate_mbps: float, b_frame_count: int) -> None:
    source, temporary_path = path.with_name("attempt.mp4"), path.with_suffix(".part")
    if not source.exists():
        write_recording(source, stitch_count=1, size=(640, 480), fps=FPS, seed=5)
    noise = np.random.default_rng(0).normal(0, 5, (7, size[1] // 2, size[0] // 2, 1))
    noise_frames = [
        cv2.resize(np.repeat(layer, 3, axis=2), size).astype(np.int16) for layer in noise
    ]
    options = {
        "preset": "veryfast",
        "b": f"{bitrate_mbps}M",
        "bf": str(b_frame_count),
        "g": str(2 * FPS),
    }
    frames = list(Video(source).iterate_frames(FPS))
    with av.open(str(temporary_path), "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, options, width=size[0], height=size[1])
        stream.cctx.thread_type = "FRAME"  # one slice per frame, as cameras write
        for index in range(_LOOP_S * FPS):
            frame = cv2.resize(frames[index % len(frames)], size)
            noisy_frame = cv2.add(frame, noise_frames[index % len(noise_frames)], dtype=cv2.CV_8U)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy_frame, format="rgb24")))
        container.mux(stream.encode())
    temporary_path.replace(path)


def _concatenate_copies(loop_path: Path, path: Path, copy_count: int) -> None:
    temporary_path = path.with_suffix(".part")
    with (
        av.open(str(loop_path)) as first,
        av.open(str(temporary_path), "w", format="mp4") as container,
    ):
        stream = container.add_stream_from_template(first.streams.video[0])
        for copy_index in range(copy_count):
            with av.open(str(loop_path)) as source:
                for packet in source.demux(video=0):
                    if packet.size:
                        offset = round(copy_index * _LOOP_S / packet.time_base)
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = stream
                        container.mux(packet)
    temporary_path.replace(path)
