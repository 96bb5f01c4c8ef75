import resource

import pytest
import torch

from substitch.core.errors import SubstitchError
from substitch.core.settings.swin import SwinSettings
from substitch.model.engines.swin.training import Trainer


def create_trainer():
    """Return a trainer whose network has a non-contiguous parameter."""
    network = torch.nn.Linear(60, 40)
    network.weight = torch.nn.Parameter(torch.randn(60, 40).T)
    return Trainer(network, SwinSettings(), 9, torch.device("cpu"))


def test_a_non_contiguous_parameter_is_restored(tmp_path):
    saved, restored = create_trainer(), create_trainer()
    saved.save_checkpoint(tmp_path / "checkpoint")
    restored.load_checkpoint(tmp_path / "checkpoint")
    assert torch.equal(restored.network.weight, saved.network.weight)


def test_a_failed_write_names_the_checkpoint_and_keeps_the_previous_one(tmp_path):
    path, trainer = tmp_path / "checkpoint", create_trainer()
    path.write_bytes(b"previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(SubstitchError) as raised:
            trainer.save_checkpoint(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(path) in str(raised.value)
    assert path.read_bytes() == b"previous"
