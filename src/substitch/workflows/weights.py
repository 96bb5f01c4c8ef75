"""`weights`: export pretrained weights as one file, for a machine with no internet."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.settings import resolve_settings
from substitch.model.engines.pretrained import RESNET18, fetch_weights_file
from substitch.storage.atomic import write_atomically
from substitch.storage.digest import compute_file_digest
lazy from substitch.model.engines.swin.weights import fetch_initial_weights


def fetch_weights(
    out: Path | str, *, preset: str = "default", changes: Mapping[str, object] | None = None
) -> Path:
    """Download a preset's pretrained weights, and copy them to the file `out`."""
    settings, target = resolve_settings(preset, changes), Path(out)
    if settings.engine == "swin":
        source = fetch_initial_weights(settings)
    else:
        source = fetch_weights_file(RESNET18)
    if target.is_dir() or (
        target.exists() and compute_file_digest(target) != compute_file_digest(source)
    ):
        raise InputError("--out exists with different contents.", "Choose another path.", target)
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
    return target
