import sys

import torch

from substitch.motion.tracker import TrackerWeights
from training.tracker.__main__ import main
from training.tracker.renderer import Renderer


def test_labels_lie_on_the_rendered_instruments():
    torch.manual_seed(0)
    examples = Renderer(0, texture_count=2, device=torch.device("cpu")).render_examples(4)
    assert examples.is_visible.any()
    for index, hand in examples.is_visible.nonzero().tolist():
        cells = examples.masks[index, hand].nonzero().flip(1) * 8 + 4
        distance_px = (cells - examples.tips[index, hand]).norm(dim=1).min()
        assert distance_px < 8 + 3 * examples.radii_px[index, hand]


def test_a_seed_reproduces_the_weights(tmp_path, monkeypatch):
    def train_weights(name):
        options = ["--frame-count=4", "--batch-size=4", "--step-count=2", "--device=cpu"]
        monkeypatch.setattr(sys, "argv", ["tracker", "--out", str(tmp_path / name), *options])
        main()
        return TrackerWeights((tmp_path / name).read_bytes())

    weights = train_weights("first")
    assert weights == train_weights("second")
    assert all(parameter.isfinite().all() for parameter in weights.build_network().parameters())
