from dataclasses import replace

import pytest

from substitch.core.timeline import Segment, Vocabulary, fill_gaps
from substitch.study.checks import find_study_warnings
from substitch.study.records import Recording

LABELS = [
    Segment(2 * i, 2 * i + 2, phase, "ideal" if i < 4 else "non-ideal")
    for i, phase in enumerate(Vocabulary().phases * 2)
]


def format_warnings(labels=LABELS, ratings=(None,)):
    timeline = fill_gaps(labels, 100)
    recordings = [
        Recording(f"{i}.mp4", None, "S", timeline, rating=r) for i, r in enumerate(ratings)
    ]
    return "\n".join(map(str, find_study_warnings(recordings, {}, Vocabulary(), with_labels=True)))


def test_a_long_gap_is_listed_unless_it_is_labelled():
    labels = [*LABELS, Segment(90, 92, "driving", "ideal")]
    assert "0.mp4: There is a long gap in the labels from 0:16.0 to 1:30.0" in format_warnings(
        labels
    )
    for phase in ("background", "unlabelled"):
        assert "gap" not in format_warnings([*labels, Segment(16, 90, phase)])


def test_a_phase_with_one_example_is_named():
    assert 'Only one label has the phase "withdrawal"' in format_warnings(LABELS[:-1])
    assert "Only one" not in format_warnings()


def test_a_phase_whose_scores_do_not_vary_is_named():
    labels = [*LABELS[:-1], replace(LABELS[-1], score="ideal")]
    assert 'The scores of "withdrawal" do not vary' in format_warnings(labels)


@pytest.mark.parametrize(
    ("ratings", "is_mixed"),
    [
        ([2, 3.5, 4, 12, 18, 27], True),
        ([4, 14, 15, 22, 28], True),
        ([2, 3, 4, 5, 24], True),
        ([2, 3, 5, 7, 12, 18, 22, 27], True),
        ([12, 20, 28, 55, 70, 90], True),
        ([6, 7, 8, 26, 28, 30], False),
        ([1, 1, 2, 5, 5], False),
        ([1, 2, 9, 10], False),
        ([20, 32, 41, 60, 85], False),
    ],
)
def test_ratings_on_two_scales_are_reported(ratings, is_mixed):
    assert ("two scales" in format_warnings(ratings=ratings)) == is_mixed
