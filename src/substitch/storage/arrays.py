"""Named arrays as safetensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import numpy as safetensors

from substitch.storage.atomic import write_file
from substitch.storage.cache import explain_cache_errors


def serialize_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return `arrays`, of any memory layout, as the contents of a safetensors file."""
    # safetensors copies the underlying buffer and ignores its strides.
    return safetensors.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write `arrays` atomically. A full disk raises `StorageError`, not `SafetensorError`."""
    write_file(path, serialize_arrays(arrays))


def read_cached_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Read a safetensors file in the cache. Raise `StorageError` if it has been cleared."""
    with explain_cache_errors(path):
        return safetensors.load(path.read_bytes())
