"""Device selection, with mock GPUs."""

import pytest
import torch

from substitch.model.engines import device

PYPI_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def mock_gpus(monkeypatch, capabilities, architectures=PYPI_ARCHITECTURES):
    """Return the list that records calls to `set_device`."""
    selected_indices = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "set_device", selected_indices.append)
    device._warn_once.cache_clear()
    return selected_indices


def test_an_unsupported_gpu_falls_back_to_the_cpu_with_one_warning(monkeypatch, caplog):
    mock_gpus(monkeypatch, [(6, 1)])
    assert device.select_device().type == "cpu"
    assert device.list_gpus() == []
    [message] = caplog.messages
    assert all(text in message for text in ("capability 6.1", "sm_75", "Using the CPU"))


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((7, 0), PYPI_ARCHITECTURES, "cpu"),
        ((7, 5), PYPI_ARCHITECTURES, "cuda"),
        ((8, 9), PYPI_ARCHITECTURES, "cuda"),
        ((13, 0), PYPI_ARCHITECTURES, "cuda"),
        ((6, 1), ["sm_50", "sm_60", "sm_90"], "cuda"),
        ((12, 0), ["sm_50", "sm_60", "sm_90"], "cpu"),
        ((10, 3), ["sm_100a", "compute_90a"], "cpu"),
    ],
)
def test_a_gpu_is_used_only_if_the_build_has_kernels_for_it(
    monkeypatch, capability, architectures, expected
):
    mock_gpus(monkeypatch, [capability], architectures)
    assert device.select_device().type == expected


def test_only_the_supported_gpus_of_several_are_used(monkeypatch, caplog):
    selected_indices = mock_gpus(monkeypatch, [(5, 2), (8, 6), (9, 0)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,4,6")
    assert device.list_gpus() == ["4", "6"]
    assert (device.select_device().type, selected_indices) == ("cuda", [1])
    assert "Using the other GPUs" in caplog.text


def test_a_rocm_gpu_is_not_compared_with_cuda_architectures(monkeypatch):
    mock_gpus(monkeypatch, [(9, 4)], ["gfx942"])
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert device.list_gpus() == ["0"]
