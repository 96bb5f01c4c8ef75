"""Converting pretrained tensors from the precision that they were stored in."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from substitch.core.errors import InputError
from substitch.model.engines.pretrained import OFFLINE_REMEDY


def convert_to_float32(tensors: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Return `tensors` in float32. Raises, naming `path`, if one is quantized or not finite."""
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            message = f"Expected float32, float16 or bfloat16 for {name}; got {tensor.dtype}."
            raise InputError(message, OFFLINE_REMEDY, path)
        if not tensor.isfinite().all():
            message = f"The tensor {name} has infinite or NaN values."
            raise InputError(message, OFFLINE_REMEDY, path)
    return {name: tensor.float() for name, tensor in tensors.items()}
