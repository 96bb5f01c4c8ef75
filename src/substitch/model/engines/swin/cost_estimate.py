"""Estimating the time, memory and disk space of training before it starts."""

import math
import shutil
import timeit
from collections.abc import Callable, Sequence

import torch

from substitch.core.settings import Settings
from substitch.core.settings.swin import SwinSettings
from substitch.model.engines.base import LabelledVideo
from substitch.model.engines.device import select_device, select_dtype
from substitch.model.engines.swin.dataset import ClassificationTask, ClipDataset, get_frames_entry
from substitch.model.engines.swin.inference import compute_clip_logits, select_batch_size
from substitch.model.engines.swin.network import Weights, initialize_network
from substitch.model.engines.swin.training import Trainer
from substitch.model.engines.swin.weights import load_initial_weights
from substitch.storage.cache import get_area_directory
from substitch.video.source import Video

_MIN_BENCHMARK_S = 0.5
_BASELINE_MEMORY_BYTES = 1e9
_LONG_RUN_S = 2 * 3600


def estimate_training_cost(
    fits: Sequence[Sequence[LabelledVideo]], tasks: Sequence[ClassificationTask], settings: Settings
) -> str:
    """Describe the cost of `fits`, extrapolated from a short benchmark on this machine."""
    swin, backbone, device = settings.swin, load_initial_weights(settings), select_device()
    video_sets = [{example.video for example in examples} for examples in fits]
    training_clip_count = inference_clip_count = network_count = max_epoch_size = 0
    for examples, held_out_videos in zip(fits, _find_held_out_videos(video_sets), strict=True):
        frame_count = sum(video.count_samples(swin.fps) for video in held_out_videos)
        for task in tasks:
            if dataset := ClipDataset(examples, task, swin):
                network_count += 1
                max_epoch_size = max(max_epoch_size, len(dataset))
                training_clip_count += dataset.step_count * swin.batch_size
                clips_per_stride = 1 + swin.extra_clips * (task.name == "phase")
                inference_clip_count += min(
                    frame_count * clips_per_stride // swin.stride, frame_count
                )
    training_s, inference_s, memory_bytes = _benchmark_network(backbone, swin, device)
    total_s = training_clip_count * training_s + inference_clip_count * inference_s

    uncached = [v for v in set().union(*video_sets) if not get_frames_entry(v, swin).exists()]
    frame_bytes = sum(video.count_samples(swin.fps) for video in uncached) * 3 * swin.image_size**2
    # A checkpoint holds the weights and two AdamW moments.
    disk_bytes = frame_bytes + _count_bytes(backbone) * (network_count + 3 * len(tasks))
    free_bytes = shutil.disk_usage(get_area_directory("videos")).free

    is_gpu = device.type == "cuda"
    lines = [
        f"Training {network_count} Video Swin networks on {training_clip_count:,} clips in all "
        f"(the largest epoch is {max_epoch_size:,}), "
        f"then assessing {inference_clip_count:,} held-out clips.",
        f"Time: about {_format_duration(total_s)} on this machine's {'GPU' if is_gpu else 'CPU'}, "
        "excluding video decoding. An interrupted run resumes.",
        f"Memory: about {memory_bytes / 1e9:.1f} GB{' on the GPU' if is_gpu else ''}.",
        f"Disk: about {disk_bytes / 1e9:.1f} GB in the cache; {free_bytes / 1e9:.0f} GB is free.",
    ]
    if disk_bytes > free_bytes:
        lines.append("Not enough disk space. Set SUBSTITCH_CACHE to a directory on a larger disk.")
    if not is_gpu:
        lines.append("No GPU is available: --preset default is much faster.")
        if total_s > _LONG_RUN_S:
            lines.append("--preset paper-small is this method sized for a CPU.")
    return "\n".join(lines)


def _find_held_out_videos(video_sets: Sequence[set[Video]]) -> list[set[Video]]:
    """Return each training set's complement in its smallest strict superset, or in the union."""
    all_videos = set().union(*video_sets)
    return [
        min((other for other in video_sets if other > videos), key=len, default=all_videos) - videos
        for videos in video_sets
    ]


def _benchmark_network(
    backbone: Weights, settings: SwinSettings, device: torch.device
) -> tuple[float, float, float]:
    """Return the seconds per clip in training and in inference, and the peak memory in bytes."""
    is_gpu = device.type == "cuda"
    inference_size, side_px = select_batch_size(settings), settings.image_size
    # A full batch of full-size clips would take minutes on a CPU.
    training_size = settings.batch_size if is_gpu else min(settings.batch_size, inference_size)
    with torch.random.fork_rng([device] if is_gpu else []):
        shape = (max(training_size, inference_size), settings.clip_frames, side_px, side_px, 3)
        clips = torch.randint(256, shape, dtype=torch.uint8)
        trainer = Trainer(initialize_network(settings, 2, backbone), settings, 1000, device)
        batch = (clips[:training_size], torch.arange(training_size) % 2, torch.ones(2))
        training_s = _time_call(lambda: trainer.run_step(*batch))
    memory = torch.cuda.max_memory_reserved() if is_gpu else _estimate_ram_bytes(backbone, settings)
    network = trainer.network.to(select_dtype(device)).eval()
    inference_s = _time_call(lambda: compute_clip_logits([network], clips[:inference_size]).cpu())
    return training_s / training_size, inference_s / inference_size, memory


def _time_call(function: Callable[[], object]) -> float:
    """Return the minimum time in seconds over at least two calls, the first being a warm-up."""
    times_s: list[float] = []
    while sum(times_s[1:]) < _MIN_BENCHMARK_S:
        times_s.append(timeit.timeit(function, "gc.enable()", number=1))
    return min(times_s)


def _count_bytes(weights: Weights) -> int:
    return sum(tensor.nbytes for tensor in weights.values())


def _estimate_ram_bytes(backbone: Weights, settings: SwinSettings) -> float:
    """Return the peak on a CPU: 7 copies of the weights, plus Swin-T's activations per pixel."""
    clip_count = min(settings.clips_at_once, settings.batch_size)
    pixel_count = clip_count * settings.clip_frames * settings.image_size**2
    activation_bytes = pixel_count * (250 if settings.recompute else 700)
    activation_bytes *= select_dtype(torch.device("cpu")).itemsize // 2  # measured in bfloat16
    return _BASELINE_MEMORY_BYTES + 7 * _count_bytes(backbone) + activation_bytes


def _format_duration(duration_s: float) -> str:
    if duration_s >= 2 * 86400:
        return f"{duration_s / 86400:,.0f} days"
    if duration_s >= _LONG_RUN_S:
        return f"{duration_s / 3600:.0f} hours"
    return f"{max(math.ceil(duration_s / 60), 2)} minutes"
