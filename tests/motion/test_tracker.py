import tracemalloc

import cv2
import numpy as np
import pytest
import torch

from substitch.core.tracks import TipState, Tracks
from substitch.motion.tracker import (
    FRAME_SIZE,
    TipTracker,
    TrackerWeights,
    load_packaged_weights,
    propose_frames,
    track_frames,
)
from substitch.motion.tracker.background import reduce_frame
from substitch.motion.tracker.crops import CropWindows
from tests.motion.rendered_examples import create_crossing_tips, draw_bench, draw_frame

CROSSING_TIPS = create_crossing_tips(45)


@pytest.fixture(scope="module")
def crossing_frames():
    return [draw_frame(tips) for tips in CROSSING_TIPS]


@pytest.fixture(scope="module")
def crossing_tracks(crossing_frames):
    return track_frames(crossing_frames, 4 / 3)


def test_tips_stay_with_their_instruments_when_they_cross(crossing_tracks):
    assert np.abs(crossing_tracks.tips - CROSSING_TIPS).max() < 0.03


def test_shafts_wrists_and_masks_lie_on_each_hands_side(crossing_tracks):
    tracks = crossing_tracks
    assert (np.sign(np.cos(tracks.shaft_angles_rad)) == (1, -1)).all()
    assert (np.sign(tracks.tips - tracks.wrists)[..., 0] == (1, -1)).all()
    assert np.median(tracks.shaft_widths) == pytest.approx(24 / 320, rel=0.2)
    left, right = tracks.unpack_masks(0)
    assert left[:, 0].any() and not left[:, 20:].any()
    assert right[:, -1].any() and not right[:, :20].any()


def test_a_moving_camera_is_followed(crossing_frames):
    shifts = 0.1 * np.sin(np.arange(45)[:, None] / (4, 6))
    frames = [
        cv2.warpAffine(
            frame,
            np.column_stack([np.eye(2), shift * FRAME_SIZE]),
            FRAME_SIZE,
            borderMode=cv2.BORDER_REPLICATE,
        )
        for frame, shift in zip(crossing_frames, shifts, strict=True)
    ]
    assert np.abs(track_frames(frames, 4 / 3).tips - CROSSING_TIPS - shifts[:, None]).max() < 0.03


def test_a_tip_that_leaves_by_an_edge_is_out_of_view():
    tips = create_crossing_tips(30)
    tips[:, 0, 0] = np.linspace(0.4, -0.3, 30)
    tracks = track_frames(map(draw_frame, tips), 4 / 3)
    assert tracks.is_tracked[:12].all()
    assert (tracks.states[20:] == (TipState.OUT_OF_VIEW, TipState.TRACKED)).all()
    assert np.isnan(tracks.tips[20:, 0]).all() and np.isnan(tracks.wrists[20:, 0]).all()


def test_a_tip_that_vanishes_in_the_middle_is_lost():
    tips = create_crossing_tips(30)
    tips[10:20, 1] = np.nan
    tracks = track_frames(map(draw_frame, tips), 4 / 3)
    assert (tracks.states[10:20] == (TipState.TRACKED, TipState.LOST)).all()


@pytest.mark.parametrize("frame", [draw_bench(), 0 * draw_bench(), 0 * draw_bench() + 255])
def test_a_video_without_instruments_has_empty_tracks(frame):
    tracks = track_frames([frame] * 12, 16 / 9)
    assert not tracks.has_instruments
    assert np.isnan(tracks.tips).all()


@pytest.mark.parametrize("frame_count", [0, 1, 2, 10, 11])
def test_every_frame_of_a_short_video_has_a_row(crossing_frames, frame_count):
    assert track_frames(crossing_frames[:frame_count], 4 / 3).frame_count == frame_count


def test_an_instrument_that_rests_is_tracked_but_one_that_never_moves_is_scenery():
    tips = CROSSING_TIPS[:30].copy()
    tips[5:, 0], tips[:, 1] = tips[5, 0], tips[0, 1]
    assert (track_frames(map(draw_frame, tips), 4 / 3).is_tracked == (True, False)).all()


def test_frames_are_released_as_the_video_goes_on(crossing_frames):
    tracker, sizes = TipTracker(4 / 3), []
    tracemalloc.start()
    try:
        for frame_count in (180, 60):
            for index in range(frame_count):
                tracker.add_frame(crossing_frames[index % 45])
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 60 * 5000
    errors = tracker.finish().tips[:180] - np.tile(CROSSING_TIPS, (4, 1, 1))
    assert np.abs(errors).max() < 0.03


def test_training_and_tracking_extract_the_same_crops(crossing_frames):
    frames, background = np.stack(crossing_frames[:3]), reduce_frame(crossing_frames[9])
    tips = torch.tensor(CROSSING_TIPS[:3] * FRAME_SIZE).float()
    windows = CropWindows.from_tips(tips, torch.arange(6.0).view(3, 2), torch.full((3, 2), 25.0))
    images = [
        torch.tensor(a).permute(0, 3, 1, 2).float() for a in (frames, np.stack([background] * 3))
    ]
    differences = windows.sample_stacks(*images) - windows.warp_stacks(frames, background)
    assert differences.abs().mean() < 0.3


def test_a_frame_of_another_size_is_rejected():
    with pytest.raises(ValueError, match=r"shape \(240, 320, 3\)"):
        TipTracker(4 / 3).add_frame(np.zeros((120, 160, 3), np.uint8))


def test_weights_are_validated_and_identified_by_content():
    weights = load_packaged_weights()
    assert TrackerWeights.from_network(weights.build_network()).digest == weights.digest
    truncated = TrackerWeights(weights.data[:-2])
    assert truncated.digest != weights.digest
    with pytest.raises(ValueError, match="tracker's weights"):
        truncated.build_network()


def test_proposals_cover_the_video_and_include_lost_frames():
    tips = create_crossing_tips(100)
    tips[3, 0] = np.nan
    tracks = Tracks.from_tips(tips, 5, 4 / 3)
    proposals = propose_frames(tracks, 4)
    assert [index // 25 for index in proposals] == [0, 1, 2, 3]
    assert proposals[0] == 3
    assert propose_frames(tracks, 500) == list(range(100))
    assert propose_frames(tracks.select_interval(0, 0), 4) == []
