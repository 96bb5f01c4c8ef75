"""Tip marks, and a mock of fine-tuning, for the tests of tips.csv and of its page."""

from dataclasses import dataclass, field

import torch

from substitch.motion import tracker

HEADER = "video,time_s,left_x,left_y,right_x,right_y\n"


def write_tips(study, frame_counts):
    """Mark the first `frame_counts[name]` whole seconds of each video in the study's tips.csv."""
    rows = (
        f"{name}.mp4,{time_s},0.3,0.4,0.7,0.6\n"
        for name, frame_count in frame_counts.items()
        for time_s in range(frame_count)
    )
    (study / "tips.csv").write_text(HEADER + "".join(rows))


@dataclass
class FineTuningMock:
    """Replaces `fine_tune_weights`, and records the marked frames of each call in `calls`."""

    error_after: float = 0.012
    calls: list = field(default_factory=list)

    def __post_init__(self):
        network = tracker.load_packaged_weights().build_network()
        with torch.no_grad():
            next(network.parameters()).mul_(1.01)
        self.weights = tracker.TrackerWeights.from_network(network)

    def __call__(self, marked_frames, report_progress):
        self.calls.append(marked_frames)
        report_progress(1.0)
        return tracker.FineTuningResult(
            self.weights, 0.034, self.error_after, 2 * len(marked_frames)
        )


def mock_fine_tuning(monkeypatch):
    monkeypatch.setattr(tracker, "fine_tune_weights", mock := FineTuningMock())
    return mock
