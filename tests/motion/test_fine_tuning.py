import numpy as np
import pytest

from substitch.motion.tracker import (
    collect_marked_frames,
    fine_tune_weights,
    fine_tuning,
    load_packaged_weights,
    track_frames,
)
from tests.motion.rendered_examples import create_crossing_tips, draw_frame

TIPS = create_crossing_tips(12)


@pytest.fixture(scope="module")
def frames():
    return [draw_frame(tips) for tips in TIPS]


def mark_frames(frames, tips):
    return collect_marked_frames(frames, {index: tips[index] for index in range(0, 12, 2)}, 4 / 3)


def test_fine_tuning_learns_marks_that_the_tracker_misses(frames):
    shifted_tips, progress = TIPS + np.array([[-0.04, 0], [0.04, 0]]), []
    result = fine_tune_weights(
        mark_frames(frames, shifted_tips), step_count=20, report_progress=progress.append
    )
    assert result.is_improved and result.mark_count == 12
    assert progress == sorted(progress) and progress[-1] == 1
    errors = [
        np.abs(track_frames(frames, 4 / 3, weights).tips - shifted_tips).mean()
        for weights in (None, result.weights)
    ]
    assert errors[1] < errors[0]


def test_weights_are_unchanged_if_fine_tuning_does_harm(frames, monkeypatch):
    monkeypatch.setattr(fine_tuning, "_LEARNING_RATE", 0.02)
    result = fine_tune_weights(mark_frames(frames, TIPS), step_count=2)
    assert not result.is_improved
    assert result.weights == load_packaged_weights()


def test_too_few_marks_are_rejected(frames):
    tips = TIPS.copy()
    tips[0] = np.nan
    with pytest.raises(ValueError, match="at least 6 frames with a marked tip; got 5"):
        fine_tune_weights(mark_frames(frames, tips))


@pytest.mark.parametrize(
    ("marks", "message"),
    [({12: TIPS[0]}, "not in the video"), ({0: 320 * TIPS[0]}, "fractions"), ({0: [1]}, "two")],
)
def test_invalid_marks_are_rejected(frames, marks, message):
    with pytest.raises(ValueError, match=message):
        collect_marked_frames(frames, marks, 4 / 3)
