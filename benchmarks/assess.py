"""`assess`, as a whole process with a cold cache, compared with each of its baselines."""

from pathlib import Path

import timm
import torch

from benchmarks import inputs
from benchmarks.swin import build_inference_workload, time_interleaved, time_stock_inference
from benchmarks.timing import (
    BENCHMARK_DIRECTORY,
    Timing,
    print_timing,
    select_median,
    time_command,
    time_python,
)
from benchmarks.videos import ensure_long_video

_ROUND_COUNT = 3
_DECODE_SCRIPT = """
import av, sys
with av.open(sys.argv[1]) as container:
    container.streams.video[0].cctx.thread_type = "AUTO"
    for frame in container.decode(video=0):
        pass
"""


def time_assess(*videos_and_options: Path | str) -> Timing:
    """Time one run of the command."""
    return time_command(
        "assess",
        *videos_and_options,
        "--model",
        inputs.train_model(),
        "--out",
        BENCHMARK_DIRECTORY / "results",
    )


def measure_dinov2_seconds_per_frame() -> float:
    """Return the time of stock DINOv2-S in float32 at 224 px. Weights do not affect it."""
    network = timm.create_model("vit_small_patch14_dinov2", img_size=224, num_classes=0)
    return (
        time_interleaved(
            {"stock": build_inference_workload(network, torch.randn(8, 3, 224, 224))}, 5
        )["stock"]
        / 8
    )


def main() -> None:
    """Print each time and its ratio."""
    print("10 minutes of 640x480 H.264 at 2 Mbit/s")
    video = ensure_long_video(BENCHMARK_DIRECTORY, (640, 480), 10, 2)
    without_preview = select_median([time_assess(video, "--no-video") for _ in range(_ROUND_COUNT)])
    with_preview, decoding = time_assess(video), time_python("-c", _DECODE_SCRIPT, video)
    print_timing(
        "assess --no-video", without_preview, f"{600 / without_preview.seconds:.0f}x real time"
    )
    print_timing(
        "assess",
        with_preview,
        f"{with_preview.seconds / without_preview.seconds:.2f}x the time without a preview",
    )
    print_timing("PyAV decoding every frame", decoding)
    for name, real_time_factor in (
        ("the paper's recipe on stock torchvision", 2 * 15 * time_stock_inference(7)),
        ("DINOv2-S in stock timm at 5 fps", 5 * measure_dinov2_seconds_per_frame()),
    ):
        speedup = 600 * real_time_factor / without_preview.seconds
        print(f"  {speedup:.1f}x {name} ({real_time_factor:.3g} s for each second)")

    for b_frame_count, description in ((3, "with B-frames"), (0, "without B-frames")):
        print(f"5 minutes of 1080p H.264 at 8 Mbit/s, {description}")
        video = ensure_long_video(BENCHMARK_DIRECTORY, (1920, 1080), 5, 8, b_frame_count)
        decoding, without_preview = (
            time_python("-c", _DECODE_SCRIPT, video),
            time_assess(video, "--no-video"),
        )
        print_timing("PyAV decoding every frame", decoding)
        print_timing(
            "assess --no-video",
            without_preview,
            f"{without_preview.seconds / decoding.seconds:.2f}x that time",
        )
