import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from substitch.core.settings import Settings, resolve_settings
from substitch.core.settings.swin import SwinSettings
from substitch.model.engines.pretrained import IMAGENET_MEAN, IMAGENET_STD
from substitch.model.engines.swin.inference import predict_frame_probabilities
from substitch.model.engines.swin.sampling import ClipLogits, split_centres


class Oracle(torch.nn.Module):
    """Decodes the centre frame's index from the pixels, and returns that row of `logits`."""

    def __init__(self, logits):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor(logits, dtype=torch.float32))
        self.requested_centres = []

    def forward(self, pixels):
        colours = pixels[:, :, pixels.shape[2] // 2, 0, 0].numpy() * IMAGENET_STD + IMAGENET_MEAN
        centres = (colours * 255).round().astype(int) @ [256, 1, 0]
        self.requested_centres += centres.tolist()
        return self.logits[centres]


def predict_probabilities(phase_networks, score_networks, **changes):
    sample_count = len(phase_networks[0].logits)
    frames = (np.array([[[*divmod(k, 256), 0]]], np.uint8) for k in range(sample_count))
    settings = SwinSettings(image_size=16).model_copy(update=changes)
    return predict_frame_probabilities(
        phase_networks, score_networks, frames, sample_count, settings
    )


def build_confident_oracle(classes):
    return Oracle(np.eye(3)[classes] * 8)


def list_centres(sample_count, stride):
    return np.concatenate(split_centres(sample_count, stride)).tolist()


def test_centres_always_include_both_ends():
    assert list_centres(10, 4) == [0, 4, 8, 9]
    assert list_centres(9, 4) == [0, 4, 8]
    assert list_centres(3, 1) == [0, 1, 2]
    assert list_centres(1, 8) == [0]


def test_interpolation_locates_a_boundary_by_the_confidence_of_each_clip():
    clip_logits = ClipLogits(np.array([0, 10]), np.array([[[7.0, 0]], [[0, 23.0]]]))
    probabilities = clip_logits.interpolate_probabilities()
    assert probabilities.argmax(axis=1).tolist() == [0] * 3 + [1] * 8
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)


def test_extra_clips_find_each_boundary_even_between_chunks():
    expected = np.searchsorted([101, 517, 1027, 1300, 2047, 2222], np.arange(2500), "right") % 3
    uniform, _ = predict_probabilities([build_confident_oracle(expected)], [], stride=32)
    assert (uniform.argmax(axis=1) != expected).sum() > 30
    refined, ideal = predict_probabilities(
        [build_confident_oracle(expected)], [], stride=32, extra_clips=2
    )
    assert refined.argmax(axis=1).tolist() == expected.tolist()
    assert ideal is None


@given(st.integers(1, 2300), st.sampled_from([2, 3, 32, 700, 5000]), st.integers(0, 3))
def test_the_cost_is_bounded_and_evaluated_frames_keep_their_probabilities(
    sample_count, stride, extra_clips
):
    logits = np.random.default_rng(0).normal(size=(3, sample_count, 3))
    first, second, score = map(Oracle, logits)
    phase, ideal = predict_probabilities(
        [first, second], [score], stride=stride, extra_clips=extra_clips
    )

    assert score.requested_centres == sorted({*range(0, sample_count, stride), sample_count - 1})
    assert set(score.requested_centres) <= set(first.requested_centres)
    assert (
        len(set(first.requested_centres))
        == len(first.requested_centres)
        <= len(score.requested_centres) * (1 + extra_clips)
    )
    probabilities = torch.tensor(logits).softmax(dim=2).numpy()
    np.testing.assert_allclose(
        phase[first.requested_centres],
        probabilities[:2].mean(axis=0)[first.requested_centres],
        atol=1e-5,
    )
    np.testing.assert_allclose(
        ideal[score.requested_centres], probabilities[2, score.requested_centres, 1], atol=1e-5
    )
    assert len(phase) == len(ideal) == sample_count


def test_at_stride_one_each_clip_is_evaluated_once():
    network = build_confident_oracle(np.arange(1500) % 3)
    predict_probabilities([network], [], extra_clips=2)
    assert network.requested_centres == list(range(1500))


def test_extra_clips_is_serialized_at_its_default():
    assert SwinSettings().model_dump()["extra_clips"] == 0


@pytest.mark.parametrize("preset", ["paper", "paper-small"])
def test_settings_that_omit_extra_clips_use_none(preset):
    stored = resolve_settings(preset).model_dump()
    assert stored["swin"].pop("extra_clips") == 2
    assert Settings.model_validate(stored).swin.extra_clips == 0
