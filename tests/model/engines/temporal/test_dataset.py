from types import SimpleNamespace

import numpy as np
import torch

from substitch.core.timeline import IGNORE_INDEX, Segment, Vocabulary
from substitch.model.engines.temporal.dataset import WindowSampler, build_training_sequence
from substitch.model.engines.temporal.features import CHANNEL_COUNT, GRID_SIZE

VOCABULARY = Vocabulary()
TARGETING, DRIVING = (VOCABULARY.classes.index(name) for name in ("targeting", "driving"))
TIMELINE = (
    Segment(0, 2, "targeting", "non-ideal"),
    Segment(2, 6, "driving"),
    Segment(6, 8, "unlabelled"),
)


def build_sequence():
    """Every map is positive while driving, and negative otherwise."""
    maps = -np.ones((40, GRID_SIZE[1], GRID_SIZE[0], CHANNEL_COUNT), np.float16)
    maps[10:30] = 1
    return build_training_sequence(SimpleNamespace(maps=maps), TIMELINE, VOCABULARY, 5)


def test_each_frame_has_targets_for_its_phase_neighbours_and_score():
    sequence = build_sequence()
    assert sequence.classes[9].tolist() == [TARGETING, IGNORE_INDEX, DRIVING, 0]
    assert sequence.classes[10].tolist() == [DRIVING, TARGETING, IGNORE_INDEX, IGNORE_INDEX]
    assert (sequence.classes[30:] == IGNORE_INDEX).all()
    np.testing.assert_allclose(sequence.position[10:30, 0], np.linspace(-0.95, 0.95, 20), atol=1e-3)


def test_speed_augmentation_keeps_targets_aligned_and_masks_padding():
    sampler, rng = WindowSampler([build_sequence()], torch.device("cpu")), np.random.default_rng(0)
    for _ in range(5):
        batch = sampler.sample_batch(rng)
        phases, mask = batch.classes[..., 0], batch.mask == 1
        assert torch.equal((batch.maps[:, :, 12, 16, 0] > 0)[mask], phases[mask] == DRIVING)
        assert (~mask).any()
        assert (batch.classes[~mask] == IGNORE_INDEX).all()
