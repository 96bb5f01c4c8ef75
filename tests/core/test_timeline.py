import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from substitch.core.timeline import (
    IGNORE_INDEX,
    Segment,
    Vocabulary,
    compute_ideal_targets,
    compute_phase_targets,
    compute_sample_times,
    fill_gaps,
    format_timestamp,
)


def test_gaps_are_background_and_time_beyond_the_margins_is_unlabelled():
    filled = fill_gaps([Segment(30, 32, "driving"), Segment(25, 28, "targeting")], 60)
    assert [(s.start_s, s.end_s, s.phase) for s in filled] == [
        (0, 15, "unlabelled"),
        (15, 25, "background"),
        (25, 28, "targeting"),
        (28, 30, "background"),
        (30, 32, "driving"),
        (32, 42, "background"),
        (42, 60, "unlabelled"),
    ]


def test_the_inside_of_a_long_gap_is_unlabelled_unless_it_is_labelled_background():
    labels = [Segment(0, 2, "driving"), Segment(22, 24, "driving"), Segment(58, 60, "driving")]
    assert [(s.start_s, s.end_s, s.phase) for s in fill_gaps(labels, 60) if not s.is_action] == [
        (2, 22, "background"),
        (24, 34, "background"),
        (34, 48, "unlabelled"),
        (48, 58, "background"),
    ]
    pause = Segment(24, 58, "background")
    assert fill_gaps([*labels, pause], 60)[3] == pause


@given(st.lists(st.integers(0, 600), unique=True))
def test_a_filled_timeline_tiles_the_video(tenths):
    edges = sorted(t / 10 for t in tenths)
    labels = [Segment(a, b, "driving") for a, b in zip(edges[::2], edges[1::2], strict=False)]
    filled = fill_gaps(labels, 60)
    assert [s.start_s for s in filled] + [60] == [0] + [s.end_s for s in filled]
    assert [s for s in filled if s.is_action] == labels


def test_targets_are_half_open_and_an_empty_score_is_unknown():
    timeline = (
        Segment(0, 0.6667, "unlabelled"),
        Segment(0.6667, 1, "driving", "non-ideal"),
        Segment(1, 1.5, "withdrawal"),
        Segment(1.5, 2, "background", "ideal"),
    )
    times = np.arange(7) / 3
    assert compute_phase_targets(timeline, Vocabulary(), times).tolist() == [-1, -1, 3, 4, 4, 0, -1]
    assert (
        compute_ideal_targets(timeline, times).tolist()
        == [IGNORE_INDEX] * 2 + [0] + [IGNORE_INDEX] * 4
    )


def test_samples_lie_inside_the_video():
    assert [len(compute_sample_times(s, 5)) for s in (0.0001, 3.0, 3.0004, 3.01)] == [1, 15, 15, 16]


def test_format_timestamp_carries_after_rounding():
    assert [format_timestamp(t) for t in (83.5, 59.97, 3723)] == ["1:23.5", "1:00.0", "1:02:03.0"]
