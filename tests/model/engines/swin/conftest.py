from functools import partial

import numpy as np
import pytest
import torch
from torchvision.models.video import SwinTransformer3d

from substitch.core.settings import resolve_settings
from substitch.core.timeline import Segment
from substitch.model.engines.base import LabelledVideo
from substitch.model.engines.swin.network import BUILDERS
from substitch.video.encode import open_writer
from substitch.video.source import Video

# torchvision's network with two narrow stages, so that it trains in about a second.
toy_swin = partial(
    SwinTransformer3d,
    patch_size=[2, 4, 4],
    embed_dim=16,
    depths=[2, 2],
    num_heads=[2, 4],
    window_size=[8, 7, 7],
)
COLOURS = {"background": (90, 90, 90), "positioning": (220, 40, 40), "driving": (40, 40, 220)}


@pytest.fixture
def toy_builder(monkeypatch):
    """Replace Swin-T with `toy_swin`, and return that builder."""
    monkeypatch.setitem(BUILDERS, "tiny", toy_swin)
    torch.manual_seed(0)
    return toy_swin


@pytest.fixture
def toy_settings_factory(toy_builder, tmp_path):
    """Return a factory for the paper preset at toy scale, which takes overrides."""
    path = tmp_path / "start.pth"
    torch.save(toy_builder().state_dict(), path)
    overrides = {"image_size": 16, "clip_frames": 4, "frame_step": 2, "batch_size": 8, "epochs": 1}

    def build_settings(**changes):
        prefixed_changes = {f"swin.{name}": value for name, value in (overrides | changes).items()}
        return resolve_settings("paper", prefixed_changes, weights=path)

    return build_settings


@pytest.fixture(scope="session")
def colour_example(tmp_path_factory):
    """A 6 s labelled video whose colour encodes the phase; red is ideal and blue is non-ideal."""
    timeline = (
        Segment(0, 1, "background"),
        Segment(1, 3, "positioning", "ideal"),
        Segment(3, 5, "driving", "non-ideal"),
        Segment(5, 6, "background"),
    )
    path = tmp_path_factory.mktemp("coloured") / "coloured.mp4"
    with open_writer(path, 30, (32, 32)) as writer:
        for segment in timeline:
            for _ in range(round(segment.duration_s * 30)):
                writer.add_frame(np.full((32, 32, 3), COLOURS[segment.phase], np.uint8))
    return LabelledVideo(Video(path), timeline)
