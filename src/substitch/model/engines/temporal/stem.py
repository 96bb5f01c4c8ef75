"""The first layer of a pretrained ResNet-18, which responds to thin structures such as thread.

Deeper layers are specific to ImageNet, cost ten times as much and did not improve accuracy.
"""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch.nn import functional

from substitch.core.errors import InputError
from substitch.core.frame_scores import Arrays
from substitch.model.engines.device import select_device
from substitch.model.engines.precision import convert_to_float32
from substitch.model.engines.pretrained import OFFLINE_REMEDY, RESNET18

EDGE_CHANNEL_COUNT = 4
STRIDE = 4
_TENSOR_NAMES = ("conv1.weight", "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var")


def read_stem(path: Path) -> Arrays:
    """Return the "filters" and "bias", with batch norm folded in, and the channel "projection"."""
    try:
        with safe_open(path, "pt") as file:  # NumPy has no bfloat16
            tensors = convert_to_float32({n: file.get_tensor(n) for n in _TENSOR_NAMES}, path)
        filters, scale, shift, mean, variance = (tensor.numpy() for tensor in tensors.values())
        gain = scale.astype(np.float64) / np.sqrt(variance + 1e-5)
        filters = filters.reshape(64, 3, 7, 7) * gain[:, None, None, None]
        bias = shift - mean * gain
    except OSError as error:
        raise InputError(f"The file cannot be read ({error}).", OFFLINE_REMEDY, path) from error
    except (SafetensorError, ValueError) as error:
        message = f"This is not the weights of {RESNET18.repo}."
        raise InputError(message, OFFLINE_REMEDY, path) from error
    arrays = {"filters": filters, "bias": bias, "projection": _compute_projection(filters)}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def _compute_projection(filters: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (64, `EDGE_CHANNEL_COUNT`) leading singular vectors of the filters' spectra.

    They pool filters of similar orientation, scale and colour, and depend on no video.
    """
    red, green, blue = filters.swapaxes(0, 1)
    opponents = np.stack([red + green + blue, red - green, blue - green], axis=1)
    spectra = np.abs(np.fft.rfft2(opponents, (16, 16))).reshape(len(filters), -1)
    spectra /= np.maximum(np.linalg.norm(spectra, axis=1, keepdims=True), 1e-2)
    axes = np.linalg.svd(spectra, full_matrices=False)[0][:, :EDGE_CHANNEL_COUNT]
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), range(EDGE_CHANNEL_COUNT)])
    return (axes * signs).round(4)  # rounded to be identical on every machine


@torch.inference_mode()
def compute_edge_maps(stem: Arrays, frames: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return (n, height / 4, width / 4, `EDGE_CHANNEL_COUNT`) maps of (n, height, width, 3) RGB."""
    device = select_device()
    tensors = {name: torch.tensor(array, device=device) for name, array in stem.items()}
    # Each frame is standardized by its own statistics, which removes exposure and white balance.
    x = torch.from_numpy(frames).to(device).permute(0, 3, 1, 2).float()
    sample = x[:, :, ::4, ::4].contiguous()
    mean = sample.mean(dim=(2, 3), keepdim=True)
    x = x.sub_(mean).div_((sample - mean).std(dim=(1, 2, 3), keepdim=True) + 5)
    x = functional.conv2d(x, tensors["filters"], tensors["bias"], stride=2, padding=3)
    x = functional.max_pool2d(x, 3, stride=2, padding=1).relu_()
    return (x.permute(0, 2, 3, 1) @ tensors["projection"]).cpu().numpy()
