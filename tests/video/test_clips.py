import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from substitch.video.clips import ClipReader, ClipSpec


def generate_indexed_frames(sample_count):
    return (np.full((1, 1, 3), index, np.uint8) for index in range(sample_count))


def test_the_papers_clip_skips_15_frames_and_is_centred_on_the_frame_that_it_labels():
    indices = ClipSpec(16, 16).compute_indices(500, 1000)
    assert indices[8] == 500
    assert set(np.diff(indices)) == {16}
    assert len(indices) == 16


@given(st.integers(1, 120), st.integers(1, 8), st.integers(1, 9), st.integers(0, 50), st.data())
def test_streamed_clips_are_the_clips_used_in_training(
    sample_count, half_length, frame_step, max_lookback, data
):
    spec, max_centre = ClipSpec(2 * half_length, frame_step), 0
    reader = ClipReader(generate_indexed_frames(sample_count), sample_count, spec, max_lookback)
    for _ in range(8):
        centre = data.draw(st.integers(max(max_centre - max_lookback, 0), sample_count - 1))
        max_centre = max(max_centre, centre)
        assert (
            reader.read_clip(centre)[:, 0, 0, 0].tolist()
            == spec.compute_indices(centre, sample_count).tolist()
        )


def test_a_clip_consumes_no_frame_after_its_last():
    frames = generate_indexed_frames(200)
    ClipReader(frames, 200, ClipSpec(4, 5), 0).read_clip(0)
    assert next(frames)[0, 0, 0] == 6


def test_frames_beyond_max_lookback_are_evicted():
    reader = ClipReader(generate_indexed_frames(200), 200, ClipSpec(4, 5), 20)
    reader.read_clip(100)
    with pytest.raises(IndexError):
        reader.read_clip(79)
