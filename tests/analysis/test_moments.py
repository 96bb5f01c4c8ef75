from substitch.analysis.moments import select_best_moment, select_weak_moments
from substitch.core.timeline import Segment
from tests.report.examples import get_score


def build_timeline(*specs):
    """Return a segment every 100 s, one for each (phase, p_ideal[, duration_s]) of `specs`."""
    return tuple(
        Segment(100 * index, 100 * index + (rest or [3])[0], phase, p and get_score(p), p)
        for index, (phase, p, *rest) in enumerate(specs)
    )


def get_indices(moments):
    return [moment.segment.start_s // 100 for moment in moments]


def test_the_lowest_p_ideal_comes_first_with_one_moment_per_phase():
    timeline = build_timeline(("a", 0.2), ("a", 0.05), ("a", 0.1), ("b", 0.3), ("c", 0.9))
    assert get_indices(select_weak_moments(timeline)) == [1, 3, 2]


def test_unsure_substitches_fill_the_list_up_to_two():
    unsure = [("b", 0.55), ("c", 0.45)]
    assert get_indices(select_weak_moments(build_timeline(("a", 0.1), *unsure))) == [0, 2]
    assert get_indices(select_weak_moments(build_timeline(("a", 0.1), ("a", 0.2), *unsure))) == [
        0,
        1,
    ]


def test_no_moment_is_selected_without_a_matching_score():
    assert select_weak_moments(build_timeline(("a", 0.7, 3), ("a", 0.8, 3), ("a", 0.9, 30))) == []
    assert select_best_moment(build_timeline(("a", 0.1), ("a", 0.5)), []) is None


def test_very_short_substitches_rank_last():
    timeline = build_timeline(("a", 0.01, 0.2), ("a", 0.2), ("a", 0.99, 0.2), ("a", 0.8))
    assert get_indices(select_weak_moments(timeline))[0] == 1
    assert get_indices([select_best_moment(timeline, [])]) == [3]


def test_the_best_moment_shares_a_phase_with_a_weak_moment():
    timeline = build_timeline(("a", 0.1), ("b", 0.99), ("a", 0.8))
    assert get_indices([select_best_moment(timeline, select_weak_moments(timeline))]) == [2]


def test_without_scores_durations_are_compared_with_the_phase_median():
    timeline = build_timeline(("a", None, 2), ("a", None, 2), ("a", None, 5), ("b", None, 20))
    [moment] = select_weak_moments(timeline)
    assert (moment.segment, moment.median_s) == (timeline[2], 2)
