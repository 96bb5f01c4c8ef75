from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import numpy as safetensors

from substitch.core.crop import Crop
from substitch.core.errors import InputError, SubstitchError
from substitch.core.frame_scores import select_prefixed
from substitch.core.settings.swin import SwinSettings
from substitch.core.timeline import (
    Segment,
    Vocabulary,
    compute_ideal_targets,
    compute_phase_targets,
)
from substitch.model.engines.swin import cost_estimate, dataset, training
from substitch.model.engines.swin.engine import SwinEngine
from substitch.model.engines.swin.network import initialize_network
from substitch.model.engines.swin.training import Trainer, compute_lr_factor
from substitch.video import source
from substitch.video.encode import open_writer, transcode_preview
from substitch.video.source import Video

VOCABULARY = Vocabulary()


@pytest.fixture
def engine_factory(toy_settings_factory):
    return lambda **changes: SwinEngine(toy_settings_factory(**changes), VOCABULARY)


@pytest.fixture
def cpu_only(monkeypatch):
    """Disable CUDA, whose nondeterministic reductions prevent bitwise reproducible fits."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def has_same_weights(first, second):
    return safetensors.save(first) == safetensors.save(second)


def test_both_networks_learn_and_a_large_stride_agrees(engine_factory, colour_example, tmp_path):
    overrides = {"epochs": 3, "learning_rate": 0.01, "backbone_rate_share": 0.3, "frame_step": 1}
    member = engine_factory(**overrides).fit([colour_example], 0, tmp_path)
    scores = engine_factory(**overrides).predict([member], colour_example.video)

    assert (scores.fps, scores.phase.shape, scores.phase.dtype) == (15, (90, 5), np.float32)
    expected = compute_phase_targets(colour_example.timeline, VOCABULARY, scores.times_s)
    assert (scores.phase.argmax(axis=1) == expected).mean() > 0.9
    ideal = compute_ideal_targets(colour_example.timeline, scores.times_s)
    assert scores.ideal[ideal == 1].mean() > 0.8
    assert scores.ideal[ideal == 0].mean() < 0.2

    strided = engine_factory(**overrides, stride=4, extra_clips=0).predict(
        [member], colour_example.video
    )
    np.testing.assert_allclose(strided.phase[::4], scores.phase[::4], atol=0.02)
    assert not np.array_equal(strided.phase, scores.phase)
    np.testing.assert_array_equal(strided.appearance, scores.appearance)
    refined = engine_factory(**overrides, stride=4).predict([member], colour_example.video)
    assert abs(refined.phase - scores.phase).sum() < abs(strided.phase - scores.phase).sum() / 2


def test_a_study_without_scores_trains_no_score_network(engine_factory, colour_example, tmp_path):
    unscored = replace(
        colour_example, timeline=tuple(replace(s, score=None) for s in colour_example.timeline)
    )
    member = engine_factory(epochs=0.1).fit([unscored], 0, tmp_path)
    assert not select_prefixed(member, "score.")
    assert engine_factory().predict([member], colour_example.video).ideal is None


def test_videos_without_labels_are_refused(engine_factory, colour_example, tmp_path):
    with pytest.raises(InputError, match="No frame"):
        engine_factory().fit(
            [replace(colour_example, timeline=(Segment(0, 6, "unlabelled"),))], 0, tmp_path
        )


@pytest.mark.parametrize("step_count", [2, 5], ids=["in the phase network", "in the score network"])
def test_a_resumed_fit_equals_an_uninterrupted_one(
    engine_factory, colour_example, tmp_path, monkeypatch, cpu_only, step_count
):
    swin = engine_factory(max_phase_clips=32, max_score_clips=24)
    uninterrupted = swin.fit([colour_example], 0, tmp_path / "uninterrupted")
    run_step, step_calls = Trainer.run_step, []

    def interrupt_once(*args):
        step_calls.append(1)
        if len(step_calls) == step_count + 1:
            raise KeyboardInterrupt
        return run_step(*args)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(Trainer, "run_step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        swin.fit([colour_example], 0, tmp_path / "interrupted")
    assert has_same_weights(swin.fit([colour_example], 0, tmp_path / "interrupted"), uninterrupted)
    assert len(step_calls) == 4 + 3 + 1


def test_a_corrupt_checkpoint_restarts_and_only_the_seed_changes_a_fit(
    engine_factory, colour_example, tmp_path, cpu_only
):
    swin = engine_factory(epochs=0.2)
    first = swin.fit([colour_example], 0, tmp_path)
    for checkpoint in tmp_path.glob("*.safetensors"):
        checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert has_same_weights(swin.fit([colour_example], 0, tmp_path), first)
    assert not has_same_weights(swin.fit([colour_example], 1, tmp_path / "other"), first)


def test_accumulated_gradients_equal_one_large_batch(toy_builder, monkeypatch):
    monkeypatch.setenv("SUBSTITCH_FLOAT32", "1")
    clips, targets = torch.randint(256, (8, 4, 16, 16, 3), dtype=torch.uint8), torch.arange(8) % 2
    backbone, head_gradients = dict(toy_builder().named_parameters()), []
    for clips_at_once in (8, 3):
        settings = SwinSettings(image_size=16, augmentation=0, clips_at_once=clips_at_once)
        network = initialize_network(settings, 2, backbone)
        trainer = Trainer(network, settings, 1, torch.device("cpu"))
        network.eval()  # disables stochastic depth
        gradients = []
        network.head.weight.register_hook(gradients.append)
        trainer.run_step(clips, targets, torch.tensor([0.5, 1.5]))
        head_gradients.append(sum(gradients))
    torch.testing.assert_close(*head_gradients)


def test_divergence_raises_an_error(engine_factory, colour_example, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "compute_class_weights", lambda *_: torch.full((5,), torch.inf))
    with pytest.raises(SubstitchError, match="diverged"):
        engine_factory().fit([colour_example], 0, tmp_path)


def test_a_video_is_decoded_once_for_all_fits(
    engine_factory, colour_example, tmp_path, empty_cache, monkeypatch
):
    decode_calls, sample_frames = [], source.sample_frames
    monkeypatch.setattr(
        source, "sample_frames", lambda *a: decode_calls.append(a) or sample_frames(*a)
    )
    for seed in (0, 1):
        engine_factory(epochs=0.2).fit([colour_example], seed, tmp_path / str(seed))
    assert len(decode_calls) == 1


def test_inference_needs_no_pretrained_file_and_shares_its_decode(
    engine_factory, colour_example, tmp_path
):
    swin = engine_factory(epochs=0.1, stride=50)
    members = [swin.fit([colour_example], seed, tmp_path / str(seed)) for seed in (0, 1)]
    (tmp_path / "start.pth").unlink()
    with transcode_preview(colour_example.video, tmp_path / "preview.mp4") as video:
        ensemble_scores = swin.predict(members, video)
    assert Video(tmp_path / "preview.mp4").info.duration_s == pytest.approx(6)
    member_phases = [swin.predict([member], colour_example.video).phase for member in members]
    np.testing.assert_allclose(ensemble_scores.phase, np.mean(member_phases, axis=0), atol=1e-6)

    with open_writer(tmp_path / "one frame.mp4", 30, (16, 16)) as writer:
        writer.add_frame(np.zeros((16, 16, 3), np.uint8))
    assert swin.predict(members, Video(tmp_path / "one frame.mp4")).phase.shape == (1, 5)

    del members[0]["phase.head.bias"]
    with pytest.raises(InputError, match=r"head\.bias"):
        swin.predict(members, colour_example.video)


def test_the_training_key_covers_settings_and_weights_but_not_the_stride(
    engine_factory, toy_builder, tmp_path
):
    key = engine_factory().compute_training_key()
    assert engine_factory(stride=8, extra_clips=5).compute_training_key() == key
    assert engine_factory(frame_step=1).compute_training_key() != key
    torch.save(toy_builder().state_dict(), tmp_path / "start.pth")
    assert engine_factory().compute_training_key() != key


@pytest.mark.parametrize("version", ["SwinEngine.feature_version", "TRAINING_VERSION"])
def test_the_training_key_covers_each_code_version(engine_factory, monkeypatch, version):
    key = engine_factory().compute_training_key()
    monkeypatch.setattr(f"substitch.model.engines.swin.engine.{version}", -1)
    assert engine_factory().compute_training_key() != key


def test_the_frames_key_covers_the_feature_version_crop_and_sampling(colour_example, monkeypatch):
    video, settings = colour_example.video, SwinSettings()
    assert SwinEngine.feature_version == dataset.FEATURE_VERSION
    entries = [
        dataset.get_frames_entry(video, settings),
        dataset.get_frames_entry(replace(video, crop=Crop(left=0.5)), settings),
        dataset.get_frames_entry(video, SwinSettings(fps=5)),
        dataset.get_frames_entry(video, SwinSettings(image_size=56)),
    ]
    monkeypatch.setattr(dataset, "FEATURE_VERSION", -1)
    entries.append(dataset.get_frames_entry(video, settings))
    assert len(set(entries)) == 5


def test_the_cost_estimate_counts_clips_and_suggests_presets_on_a_cpu(
    engine_factory, colour_example, cpu_only
):
    text = engine_factory(epochs=2).estimate_cost([[colour_example]])
    assert "2 Video Swin networks on 304 clips in all (the largest epoch is 90)" in text
    assert all(word in text for word in ("Time:", "Memory:", "Disk:", "--preset default"))
    assert "paper-small" not in text
    assert "--preset paper-small" in engine_factory(epochs=1000).estimate_cost(
        [[colour_example]] * 500
    )


@pytest.mark.parametrize(("stride", "clip_count"), [(1, 90 + 90), (2, 90 + 45), (10, 27 + 9)])
def test_the_cost_estimate_counts_the_extra_clips(
    engine_factory, colour_example, stride, clip_count, monkeypatch
):
    monkeypatch.setattr(cost_estimate, "_find_held_out_videos", lambda _: [{colour_example.video}])
    monkeypatch.setattr(cost_estimate, "_benchmark_network", lambda *_: (1, 1, 1))
    assert f"assessing {clip_count} held-out" in engine_factory(stride=stride).estimate_cost(
        [[colour_example]]
    )


def test_each_epoch_uses_every_clip_once():
    batches = training.sample_batches(10, 4, seed=0)
    indices = np.concatenate([next(batches) for _ in range(5)])
    assert sorted(indices[:10]) == sorted(indices[10:]) == list(range(10))
    assert indices[:10].tolist() != indices[10:].tolist()


def test_full_class_balance_makes_each_class_count_equally():
    targets = np.array([0] * 9 + [2])
    totals = np.bincount(targets, training.compute_class_weights(targets, 3, 1)[targets].numpy())
    np.testing.assert_allclose(totals, [5, 0, 5], rtol=1e-6)
    assert training.compute_class_weights(targets, 3, 0).tolist() == [1, 1, 1]


def test_the_learning_rate_warms_up_then_follows_cosine_decay():
    factors = [compute_lr_factor(step, 100, SwinSettings()) for step in (0, 9, 10, 55, 99)]
    assert factors == pytest.approx([0.1, 1, 1, 0.5, 0], abs=1e-3)


def test_float16_training_resumes_with_its_loss_scale(toy_builder, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "select_dtype", lambda _: torch.float16)
    settings, backbone = SwinSettings(image_size=16), dict(toy_builder().named_parameters())
    batch = (torch.randint(256, (2, 4, 16, 16, 3)).byte(), torch.arange(2), torch.ones(2))
    first, second = (
        Trainer(initialize_network(settings, 2, backbone), settings, 9, torch.device("cpu"))
        for _ in range(2)
    )
    for _ in range(4):
        first.run_step(*batch)
    first.save_checkpoint(tmp_path / "first")
    second.load_checkpoint(tmp_path / "first")
    second.save_checkpoint(tmp_path / "second")
    assert first.network.head.weight.any()
    assert "scaler" in safetensors.load_file(tmp_path / "first")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
