"""Time stock torchvision's Video Swin-T against Substitch's, interleaved, on full-size clips.

    python -m benchmarks.swin [--rounds 5]

It uses the GPU if there is one, and then also times training. It measures peak memory in
training, and times inference on a whole video at a large stride. The weights are random, since
they do not affect speed.
"""

import argparse
import copy
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn
from torchvision.models.video import swin3d_t

from benchmarks.timing import BENCHMARK_DIRECTORY
from benchmarks.videos import ensure_long_video
from substitch.core.settings import resolve_settings
from substitch.core.settings.swin import SwinSettings
from substitch.core.timeline import Vocabulary
from substitch.model.engines.device import select_device, select_dtype
from substitch.model.engines.swin.engine import SwinEngine
from substitch.model.engines.swin.network import build_network
from substitch.model.engines.swin.training import Trainer
from substitch.video.source import Video

PAPER = SwinSettings()
CLIP_SHAPE = (3, PAPER.clip_frames, PAPER.image_size, PAPER.image_size)
CLASS_COUNT = 5
LARGE_STRIDE = 40

type Workload = Callable[[], object]


def time_stock_inference(clip_count: int) -> float:
    """Return the median time that stock swin3d_t takes on one clip, in float32 on the CPU."""
    stock = swin3d_t(num_classes=CLASS_COUNT)
    return time_interleaved(
        {"stock": build_inference_workload(stock, torch.randn(1, *CLIP_SHAPE))}, clip_count
    )["stock"]


def time_interleaved(workloads: Mapping[str, Workload], round_count: int) -> dict[str, float]:
    """Return each workload's median time in seconds. Interleaving spreads timing noise evenly."""
    times_s: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(round_count + 1):
        for name, workload in workloads.items():
            start = time.perf_counter()
            workload()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times_s[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in times_s.items()}


def build_inference_workload(
    network: nn.Module, clips: torch.Tensor, autocast: bool = False
) -> Workload:
    """Return a function that runs a forward pass."""
    network.eval()

    def run_forward() -> torch.Tensor:
        with (
            torch.no_grad(),
            torch.autocast(clips.device.type, _select_autocast_dtype(clips), autocast),
        ):
            return network(clips).float()

    return run_forward


def build_training_workload(network: nn.Module, clips: torch.Tensor) -> Workload:
    """Return a function that runs a forward and backward pass under autocast."""
    network.train()

    def run_forward_backward() -> None:
        with torch.autocast(clips.device.type, _select_autocast_dtype(clips)):
            logits = network(clips)
        logits.float().square().mean().backward()

    return run_forward_backward


def _select_autocast_dtype(clips: torch.Tensor) -> torch.dtype:
    return torch.float16 if select_dtype(clips.device) == torch.float16 else torch.bfloat16


def compare_workloads(
    title: str, workloads: Mapping[str, Workload], clip_count: int, round_count: int
) -> None:
    """Print each workload's time per clip, and its speed-up and logit error against the first."""
    print(title)
    times_s = time_interleaved(workloads, round_count)
    outputs = {name: workload() for name, workload in workloads.items()}
    first = next(iter(workloads))
    for name, time_s in times_s.items():
        line = (
            f"  {name:28}{time_s / clip_count * 1e3:9.2f} ms a clip{times_s[first] / time_s:7.2f}x"
        )
        if name != first and isinstance(logits := outputs[name], torch.Tensor):
            line += f"   logits within {(logits - outputs[first]).abs().max():.0e}"
        print(line)


def build_fast_copy(stock: nn.Module, *, recompute: bool = False) -> nn.Module:
    """Return Substitch's network with a copy of a stock network's weights, on the CPU."""
    weights = {name: p.detach().to("cpu", copy=True) for name, p in stock.named_parameters()}
    return build_network(PAPER.model_copy(update={"recompute": recompute}), CLASS_COUNT, weights)


def measure_peak_training_bytes() -> int:
    """Return the peak GPU memory, or else the peak RSS, over two steps of `--preset paper`."""
    is_gpu, stock = select_device().type == "cuda", swin3d_t(num_classes=CLASS_COUNT)
    trainer = Trainer(
        build_fast_copy(stock, recompute=PAPER.recompute), PAPER, 100, select_device()
    )
    clip_count = PAPER.batch_size if is_gpu else 2 * PAPER.clips_at_once  # two micro-batches
    clips = torch.randint(256, (clip_count, *CLIP_SHAPE[1:], 3), dtype=torch.uint8)
    for _ in range(2):
        trainer.run_step(clips, torch.arange(len(clips)) % CLASS_COUNT, torch.ones(CLASS_COUNT))
    if is_gpu:
        return torch.cuda.max_memory_reserved()
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def time_strided_inference(video: Video) -> float:
    """Return the time to decode `video` and predict its frame scores at 224 pixels."""
    engine = SwinEngine(resolve_settings("paper", {"swin.stride": LARGE_STRIDE}), Vocabulary())
    member = {
        f"{name}.{key}": parameter.detach().numpy()
        for name, class_count in (("phase", CLASS_COUNT), ("score", 2))
        for key, parameter in swin3d_t(num_classes=class_count).named_parameters()
    }
    start = time.perf_counter()
    engine.predict([member], video)
    return time.perf_counter() - start


def compare_video(round_count: int) -> None:
    """Print the time of a video at `LARGE_STRIDE`, and that of the stock recipe on the CPU."""
    BENCHMARK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    video = Video(ensure_long_video(BENCHMARK_DIRECTORY, (640, 480), 1, 2))
    before_s = run_in_subprocess(time_stock_inference, round_count)
    time_s = run_in_subprocess(time_strided_inference, video)
    after_s = run_in_subprocess(time_stock_inference, round_count)
    stock_s = 2 * video.count_samples(PAPER.fps) * statistics.mean([before_s, after_s])
    print(f"A minute of 640x480 at stride {LARGE_STRIDE}: {time_s:.1f} s")
    print(f"  stock on the CPU: {before_s:.2f} s a clip before, and {after_s:.2f} s after")
    print(f"  {stock_s / time_s:.1f}x the stock recipe, whose clips would take {stock_s:.0f} s")


def run_in_subprocess(function: Callable[..., float], *arguments: object) -> float:
    """Call `function` in a new process: memory left mapped by earlier runs speeds up stock."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main() -> None:
    """Run the comparisons that this machine allows."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    round_count = parser.parse_args().rounds
    device, stock = select_device(), swin3d_t(num_classes=CLASS_COUNT)
    dtype, is_gpu = select_dtype(device), device.type == "cuda"
    print(torch.cuda.get_device_name() if is_gpu else f"CPU, {torch.get_num_threads()} threads")
    print(f"Peak memory in training: {run_in_subprocess(measure_peak_training_bytes) / 1e9:.1f} GB")

    clips = torch.randn(PAPER.clips_at_once if is_gpu else 1, *CLIP_SHAPE, device=device)
    stock, fast = stock.to(device), build_fast_copy(stock).to(device)
    precision = "autocast" if is_gpu else "float32"
    workloads = {
        f"stock, {precision}": build_inference_workload(stock, clips, autocast=is_gpu),
        f"fast, {precision}": build_inference_workload(fast, clips, autocast=is_gpu),
    }
    if dtype != torch.float32:
        name = str(dtype).removeprefix("torch.")
        workloads[f"fast, {name}"] = build_inference_workload(
            copy.deepcopy(fast).to(dtype), clips.to(dtype)
        )
    compare_workloads("Assessing", workloads, len(clips), round_count)
    if is_gpu:
        workloads = {
            "stock, autocast": build_training_workload(stock, clips),
            "fast, autocast": build_training_workload(fast, clips),
            "fast, autocast, recompute": build_training_workload(
                build_fast_copy(stock, recompute=True).cuda(), clips
            ),
        }
        compare_workloads("Training", workloads, len(clips), round_count)
    compare_video(round_count)


if __name__ == "__main__":
    main()
