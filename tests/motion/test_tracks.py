from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from substitch.core.tracks import TipState, Tracks, find_runs


@pytest.fixture
def tracks():
    tips = np.random.default_rng(0).random((10, 2, 2))
    tips[3, 1, 0] = np.nan
    return Tracks.from_tips(tips, sample_rate_hz=5, aspect_ratio=16 / 9)


def test_a_tip_with_a_missing_coordinate_is_lost(tracks):
    assert tracks.states[3].tolist() == [TipState.TRACKED, TipState.LOST]
    assert np.isnan(tracks.tips[3, 1]).all()


def test_arrays_survive_a_safetensors_file(tracks):
    restored = Tracks.from_arrays(
        safetensors.numpy.load(safetensors.numpy.save(tracks.to_arrays()))
    )
    np.testing.assert_equal(vars(restored), vars(tracks))


def test_intervals_are_half_open(tracks):
    np.testing.assert_array_equal(tracks.select_interval(0.6, 1.2).tips, tracks.tips[3:6])
    assert tracks.select_interval(-1, np.inf).frame_count == 10


def test_inconsistent_fields_are_rejected(tracks):
    with pytest.raises(ValueError, match=r"wrists of shape \(10, 2, 2\)"):
        replace(tracks, wrists=tracks.wrists[1:])
    with pytest.raises(ValueError, match="sample_rate_hz"):
        replace(tracks, sample_rate_hz=0)


def test_runs_include_those_at_the_ends():
    assert find_runs(np.array([1, 1, 0, 1], bool)) == [(0, 2), (3, 4)]
    assert find_runs(np.array([], bool)) == []
