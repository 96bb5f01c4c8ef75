import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from substitch.core.errors import InputError
from substitch.model.engines.pretrained import RESNET18, fetch_weights_file
from substitch.model.engines.temporal.stem import read_stem


def write_converted_stem(path, convert_tensor):
    tensors = load_file(fetch_weights_file(RESNET18))
    names = [name for name in tensors if name.startswith(("conv1.", "bn1."))]
    save_file({name: convert_tensor(tensors[name]) for name in names}, path)
    return path


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_give_nearly_the_same_stem(tmp_path, dtype):
    expected = read_stem(fetch_weights_file(RESNET18))
    stem = read_stem(write_converted_stem(tmp_path / "half", lambda tensor: tensor.to(dtype)))
    for name, array in stem.items():
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, expected[name], rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("convert_tensor", "message"),
    [(lambda tensor: tensor.to(torch.int8), "got torch.int8"), (lambda t: t / 0, "infinite")],
)
def test_quantized_or_overflowed_weights_are_refused(tmp_path, convert_tensor, message):
    with pytest.raises(InputError, match=f"converted.*{message}"):
        read_stem(write_converted_stem(tmp_path / "converted", convert_tensor))
