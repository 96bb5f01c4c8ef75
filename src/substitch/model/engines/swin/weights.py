"""Loading the pretrained weights that initialize both networks. There is no fallback."""

import logging
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torchvision.models import get_model_weights

from substitch.core.errors import InputError
from substitch.core.settings import Settings
from substitch.model.engines.precision import convert_to_float32
from substitch.model.engines.pretrained import (
    OFFLINE_REMEDY,
    SWIN_TINY,
    fetch_verified_file,
    fetch_weights_file,
)
from substitch.model.engines.swin.inflate import inflate_swin
from substitch.model.engines.swin.network import BUILDERS, Weights, find_mismatches

logger = logging.getLogger(__name__)

_BUFFER_SUFFIXES = ("relative_position_index", "attn_mask", "num_batches_tracked")
_SOURCE_NAMES = {"kinetics": "Video Swin (Kinetics-400)", "imagenet": "image Swin (ImageNet)"}


def fetch_initial_weights(settings: Settings) -> Path:
    """Return the path of the initial weights: `settings.weights` if given, or else a download."""
    swin = settings.swin
    if swin.pretrained == "imagenet" and swin.size != "tiny" and settings.weights is None:
        raise InputError(
            f"ImageNet weights are downloaded only for swin.size=tiny; got {swin.size}.",
            "Pass timm's weights for that size with --weights.",
            location="setting swin.size",
        )
    if swin.pretrained == "imagenet" or settings.weights is not None:
        return fetch_weights_file(SWIN_TINY, settings.weights)
    return _fetch_kinetics_weights(get_model_weights(BUILDERS[swin.size]).KINETICS400_V1.url)


def _fetch_kinetics_weights(url: str) -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])

    def download_file(force_download: bool) -> Path:
        if force_download or not path.is_file():
            logger.info("Downloading the Kinetics-400 weights from %s", url)
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), progress=False)
        return path

    return fetch_verified_file(
        download_file,
        name=_SOURCE_NAMES["kinetics"],
        sha256_prefix=path.stem.rpartition("-")[2],  # torchvision's file names end with it
        cache_directory=path.parent,
        cache_variable="TORCH_HOME",
        remedy=f"Fetch {url} on another machine and pass it with --weights, or start from "
        "ImageNet weights with the setting swin.pretrained=imagenet.",
    )


def load_initial_weights(settings: Settings) -> Weights:
    """Return the backbone's parameters in float32, without the classification head."""
    path, swin = fetch_initial_weights(settings), settings.swin
    state = _read_state_dict(path)
    source = "imagenet" if "layers.0.blocks.0.norm1.weight" in state else "kinetics"
    parameters = {
        name: tensor
        for name, tensor in state.items()
        if not name.startswith("head.") and not name.endswith(_BUFFER_SUFFIXES)
    }
    weights = convert_to_float32(parameters, path)
    if source == "imagenet":
        weights = inflate_swin(weights)
    if mismatches := [n for n in find_mismatches(swin, 1, weights) if not n.startswith("head.")]:
        raise InputError(
            f"These are not {_SOURCE_NAMES[swin.pretrained]} weights for swin.size={swin.size}: "
            f"{len(mismatches)} tensors do not match, such as {mismatches[0]}.",
            OFFLINE_REMEDY,
            path,
        )
    if source != swin.pretrained:
        raise InputError(
            f"These are {_SOURCE_NAMES[source]} weights, but swin.pretrained={swin.pretrained}.",
            f"Pass {_SOURCE_NAMES[swin.pretrained]} weights, or set swin.pretrained={source}.",
            path,
        )
    return weights


def _read_state_dict(path: Path) -> Weights:
    """Read safetensors or a PyTorch state dict, detected by content, without executing code."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # its header follows an 8-byte length
            file.seek(0)
            if is_safetensors:
                return safetensors.torch.load(file.read())
            state = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        message = f"The file cannot be read ({error.strerror})."
        raise InputError(message, OFFLINE_REMEDY, path) from error
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError("The file is damaged, or has no weights.", OFFLINE_REMEDY, path) from error
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise InputError("The file is not a state dict of tensors.", OFFLINE_REMEDY, path)
    return dict(state)
