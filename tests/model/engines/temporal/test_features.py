import cv2
import numpy as np
import pytest

from substitch.core.errors import InputError
from substitch.model.engines.pretrained import RESNET18, fetch_weights_file
from substitch.model.engines.temporal.features import (
    CHANNEL_COUNT,
    FRAME_SIZE,
    GRID_SIZE,
    extract_features,
)
from substitch.model.engines.temporal.stem import read_stem
from substitch.motion.flow import FlowEstimator, estimate_instrument_speed, normalize_flow
from substitch.video.encode import open_writer
from substitch.video.source import Video

FPS = 5


@pytest.fixture(scope="module")
def stem():
    return read_stem(fetch_weights_file(RESNET18))


def build_texture(seed):
    coarse = np.random.default_rng(seed).integers(40, 200, (30, 40), np.uint8)
    return cv2.resize(coarse, FRAME_SIZE, interpolation=cv2.INTER_CUBIC)


def render_frame(tool_px=0, camera_px=0):
    """Return a static background and an instrument, shifted by `camera_px` and `tool_px`."""
    frame = build_texture(0)
    frame[30:90, 20 + tool_px : 80 + tool_px] = build_texture(1)[:60, :60]
    return np.roll(frame, camera_px, axis=1)


def estimate_speed(first, second):
    estimator = FlowEstimator(FPS, GRID_SIZE)
    return estimate_instrument_speed(
        normalize_flow(np.array([estimator(first), estimator(second)]))
    )[1]


def test_speed_is_in_frame_widths_per_second():
    assert estimate_speed(render_frame(), render_frame(tool_px=4)) == pytest.approx(
        4 * FPS / FRAME_SIZE[0], rel=0.2
    )


def test_camera_motion_is_not_measured_as_instrument_speed():
    assert (
        estimate_speed(render_frame(), render_frame(camera_px=4))
        < estimate_speed(render_frame(), render_frame(tool_px=4)) / 4
    )


def extract_maps(path, stem, size=FRAME_SIZE, exposure=1.0):
    with open_writer(path, FPS, size, crf="10") as writer:
        for tool_px in range(0, 80, 4):
            grey = cv2.resize(render_frame(tool_px), size, interpolation=cv2.INTER_CUBIC) * exposure
            writer.add_frame(cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2RGB))
    return extract_features(Video(path), FPS, stem).maps.astype(np.float32)


@pytest.mark.parametrize("change", [{"size": (1280, 720)}, {"exposure": 0.6}])
def test_maps_hardly_depend_on_resolution_or_exposure(tmp_path, stem, change):
    reference, other = (
        extract_maps(tmp_path / "a.mp4", stem),
        extract_maps(tmp_path / "b.mp4", stem, **change),
    )
    assert reference.shape == (20, GRID_SIZE[1], GRID_SIZE[0], CHANNEL_COUNT)
    assert np.abs(other - reference).mean() < 0.25 * np.abs(reference).mean()


def test_a_blank_video_gives_finite_maps(tmp_path, stem):
    assert np.abs(extract_maps(tmp_path / "black.mp4", stem, exposure=0)).max() < 0.1


def test_a_file_of_other_weights_is_refused(tmp_path):
    (tmp_path / "weights").write_text("not weights")
    with pytest.raises(InputError, match="not the weights"):
        read_stem(tmp_path / "weights")
