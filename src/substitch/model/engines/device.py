"""Selecting the torch device, dtype and thread count."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import cv2
import torch

logger = logging.getLogger(__name__)


def select_device() -> torch.device:
    """Return a GPU that torch supports, or else the CPU. `CUDA_VISIBLE_DEVICES` limits the GPUs."""
    if not (indices := _list_supported_indices()):
        return torch.device("cpu")
    if len(indices) < torch.cuda.device_count():
        torch.cuda.set_device(indices[0])
    return torch.device("cuda")


def select_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest native dtype of `device`, or float32 if `SUBSTITCH_FLOAT32` is set.

    Emulated bfloat16 is slower than float32, so it is never selected.
    """
    if os.environ.get("SUBSTITCH_FLOAT32"):
        return torch.float32
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def list_gpus() -> list[str]:
    """Return the `CUDA_VISIBLE_DEVICES` identifier of each GPU that torch supports."""
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible_ids.split(",")[i] if visible_ids else str(i) for i in _list_supported_indices()]


def _list_supported_indices() -> list[int]:
    """Return the GPUs that torch has kernels for. `is_available` checks only the driver."""
    if not torch.cuda.is_available():
        return []
    indices = range(torch.cuda.device_count())
    architectures = torch.cuda.get_arch_list()
    if torch.version.hip or not architectures:
        return list(indices)
    capabilities = {index: torch.cuda.get_device_capability(index) for index in indices}
    supported = [index for index in indices if _has_kernels(architectures, capabilities[index])]
    for index in sorted(set(indices).difference(supported)):
        major, minor = capabilities[index]
        _warn_once(
            f"GPU {index} has compute capability {major}.{minor} (sm_{major}{minor}), but PyTorch "
            f"{torch.__version__} has kernels only for {', '.join(architectures)}. "
            f"Using {'the other GPUs' if supported else 'the CPU'} instead. "
            "To use this GPU, install a PyTorch build that supports it."
        )
    return supported


def _has_kernels(architectures: Sequence[str], capability: tuple[int, int]) -> bool:
    """Return whether a GPU of `capability` runs any of `architectures`, such as "sm_86".

    A binary (sm) runs on later GPUs of its major version, PTX (compute) on all later GPUs, and
    architecture-specific code (suffix "a") only on its own.
    """
    pattern = r"(sm|compute)_(\d+)(\d)([af]?)"
    for kind, major, minor, suffix in re.findall(pattern, " ".join(architectures)):
        target = (int(major), int(minor))
        is_portable = kind == "compute" and not suffix
        is_same_family = target[0] == capability[0] and suffix != "a"
        if target == capability or (target < capability and (is_portable or is_same_family)):
            return True
    return False


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch and OpenCV to one thread: as fast on small tensors, and reproducible."""
    torch_thread_count, opencv_thread_count = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        torch.set_num_threads(torch_thread_count)
        cv2.setNumThreads(opencv_thread_count)
