import numpy as np
import pytest
import torch

from substitch.core.settings.swin import SwinSettings
from substitch.core.timeline import Segment, Vocabulary
from substitch.model.engines.base import LabelledVideo
from substitch.model.engines.swin.augmentation import augment_clips
from substitch.model.engines.swin.dataset import ClipDataset
from substitch.model.engines.swin.sampling import split_centres
from substitch.model.engines.swin.training import build_tasks
from substitch.video.clips import ClipReader, ClipSpec
from substitch.video.encode import open_writer
from substitch.video.source import Video

PAPER = SwinSettings(image_size=40)
PHASE_TASK, SCORE_TASK = build_tasks(PAPER, Vocabulary())


@pytest.fixture(scope="module")
def indexed_video(tmp_path_factory):
    """A 20 s video at 30 fps. Each frame encodes its index as ten binary stripes."""
    path = tmp_path_factory.mktemp("indexed_video") / "indexed_video.mp4"
    with open_writer(path, 30, (80, 16)) as writer:
        for index in range(600):
            stripes = np.repeat(index >> np.arange(10) & 1, 8) * 255
            writer.add_frame(
                np.broadcast_to(stripes[:, None], (16, 80, 3)).astype(np.uint8, order="C")
            )
    return Video(path)


def decode_frame_indices(clip):
    return ((clip[:, 20, 2::4, 0] > 127) @ 2 ** np.arange(10)).tolist()


def test_the_source_frames_of_the_first_a_middle_and_the_last_clip(indexed_video):
    first = [0, 0, 0, 0, 0, 0, 0, 0, 0, 32, 64, 96, 128, 160, 192, 224]
    middle = [44, 76, 108, 140, 172, 204, 236, 268, 300, 332, 364, 396, 428, 460, 492, 524]
    last = [342, 374, 406, 438, 470, 502, 534, 566, 598, 598, 598, 598, 598, 598, 598, 598]

    example = LabelledVideo(indexed_video, (Segment(0, 20, "driving"),))
    dataset = ClipDataset([example], PHASE_TASK, PAPER)
    dataset.prepare_frames()
    spec = ClipSpec(PAPER.clip_frames, PAPER.frame_step)
    reader = ClipReader(indexed_video.iterate_frames(PAPER.fps, (40, 40)), 300, spec, 0)
    centres = np.concatenate(split_centres(300, PAPER.stride))
    inference_clips = [decode_frame_indices(reader.read_clip(centre)) for centre in centres]

    assert len(dataset) == len(inference_clips) == 300
    assert [inference_clips[i] for i in (0, 150, 299)] == [first, middle, last]
    assert [
        decode_frame_indices(clip) for clip in dataset.read_clips(np.arange(300))
    ] == inference_clips


def test_a_clip_takes_its_centres_label_and_unknown_labels_are_excluded(indexed_video):
    timeline = (
        Segment(0, 2, "unlabelled"),
        Segment(2, 4, "background"),
        Segment(4, 8, "positioning", "ideal"),
        Segment(8, 10, "targeting"),
        Segment(10, 20, "driving", "non-ideal"),
    )
    phases, scores = (
        ClipDataset([LabelledVideo(indexed_video, timeline)], task, PAPER)
        for task in (PHASE_TASK, SCORE_TASK)
    )
    assert phases.targets.tolist() == [0] * 30 + [1] * 60 + [2] * 30 + [3] * 150
    assert scores.targets.tolist() == [1] * 60 + [0] * 150
    scores.prepare_frames()
    clips = scores.read_clips(np.array([0, 59, 60]))
    assert [decode_frame_indices(clip)[8] for clip in clips] == [120, 238, 300]


def test_augmentation_differs_between_clips_and_never_within_one():
    torch.manual_seed(0)
    static_clips = torch.rand(1, 3, 1, 24, 24).expand(2, 3, 4, 24, 24)
    augmented = augment_clips(static_clips, 1.0)
    assert torch.equal(augmented, augmented[:, :, :1].expand_as(augmented))
    assert (augmented[0] - augmented[1]).abs().mean() > 0.05
    assert torch.equal(augment_clips(static_clips, 0.0), static_clips)
