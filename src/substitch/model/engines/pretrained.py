"""The sources of pretrained weights, and downloading them."""

import errno
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeGuard

lazy from huggingface_hub import constants as hub_constants
lazy from huggingface_hub import hf_hub_download

from substitch.core.errors import InputError, StorageError, SubstitchError
from substitch.storage.digest import compute_file_digest

logger = logging.getLogger(__name__)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class WeightsSpec:
    """A safetensors file on the Hugging Face Hub, for RGB input with ImageNet normalization."""

    repo: str
    revision: str
    sha256: str
    licence: str


RESNET18 = WeightsSpec(
    repo="timm/resnet18.a1_in1k",
    revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
    sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    licence="Apache-2.0",
)
SWIN_TINY = WeightsSpec(
    repo="timm/swin_tiny_patch4_window7_224.ms_in1k",
    revision="4cc3a7275b50b53a7bec45f32c236ebe64227cff",
    sha256="fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
    licence="MIT",
)

OFFLINE_REMEDY = (
    "On a machine with internet run `substitch weights --out FILE` with the same preset, "
    "copy the file here, and add `--weights FILE`."
)


def fetch_weights_file(spec: WeightsSpec, local_path: str | None = None) -> Path:
    """Return `local_path` if given, or else the Hub's file for `spec`, downloaded once."""
    if local_path is not None:
        if not Path(local_path).is_file():
            raise InputError("There is no such file for --weights.", OFFLINE_REMEDY, local_path)
        return Path(local_path)
    # The client reads the environment variable only on import, which may already have happened.
    hub_constants.HF_HUB_DISABLE_TELEMETRY = True
    return fetch_verified_file(
        partial(_download_from_hub, spec),
        name=spec.repo,
        sha256_prefix=spec.sha256,
        cache_directory=Path(hub_constants.HF_HUB_CACHE),
        cache_variable="HF_HUB_CACHE",
    )


def _download_from_hub(spec: WeightsSpec, force_download: bool) -> Path:
    path = hf_hub_download(
        spec.repo,
        "model.safetensors",
        revision=spec.revision,
        force_download=force_download,
        token=False,
        headers={"user-agent": "substitch"},  # the default reports this machine's library versions
    )
    return Path(path)


def fetch_verified_file(
    download: Callable[[bool], Path],
    *,
    name: str,
    sha256_prefix: str,
    cache_directory: Path,
    cache_variable: str,
    remedy: str = OFFLINE_REMEDY,
) -> Path:
    """Return a file whose digest starts with `sha256_prefix`. Any other is deleted from the cache.

    Args:
        download: Returns the cached file, which it downloads if missing or if passed True.
        name: The name of the weights, for messages.
        sha256_prefix: The pinned digest, or its first digits.
        cache_directory: Where `download` stores the file.
        cache_variable: The environment variable that moves `cache_directory`.
        remedy: What to do if the download fails.
    """
    try:
        for force_download in (False, True):
            path = download(force_download)
            if (digest := compute_file_digest(path)).startswith(sha256_prefix):
                return path
            logger.warning("Deleting %s, which has the wrong SHA-256.", path)
            # The Hub's client links to a blob, and does not update the link on `force_download`.
            path.resolve().unlink(missing_ok=True)
            path.unlink(missing_ok=True)
    except Exception as error:  # huggingface_hub's errors have no common base class
        if _is_file_system_error(error):
            raise _build_cache_error(error, cache_directory, cache_variable) from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        message = f"The pretrained weights {name} could not be downloaded ({cause})."
        raise InputError(message, remedy) from error
    raise InputError(
        f"Expected SHA-256 {sha256_prefix} for the pretrained weights {name}; got {digest}. "
        "A proxy or mirror may have altered the download.",
        remedy,
    )


def _is_file_system_error(error: Exception) -> TypeGuard[OSError]:
    """Return whether `error` is local. Both clients' network errors are OSErrors too."""
    return isinstance(error, OSError) and (
        error.filename is not None or error.errno in (*_DISK_FULL_ERRNOS, errno.ENOLCK, errno.EIO)
    )


def _build_cache_error(error: OSError, directory: Path, variable: str) -> SubstitchError:
    message = f"The cache directory for pretrained weights cannot be used ({error.strerror})"
    remedy = f"Set {variable} to a writable directory with free space, or pass --weights."
    if error.errno in _DISK_FULL_ERRNOS:
        return StorageError(error.errno, message, directory, remedy)
    return InputError(f"{message}.", remedy, directory)
