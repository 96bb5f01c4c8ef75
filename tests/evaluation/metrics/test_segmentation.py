from functools import cache
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from substitch.core.timeline import Segment, Vocabulary
from substitch.evaluation.metrics import segmentation
from substitch.evaluation.metrics.phase_stage import PhaseEvaluator
from tests.evaluation.examples import make_cohort, make_prediction


def parse_frames(text):
    """Return class indices from digits. A dot is unlabelled."""
    return np.array([-1 if letter == "." else int(letter) for letter in text])


def test_accuracy_counts_labelled_frames_only():
    assert segmentation.compute_accuracy(parse_frames("..1122"), parse_frames("331222")) == 3 / 4


@pytest.mark.parametrize(
    ("true", "predicted", "expected"),
    [
        ("112233", "122223", 1),
        ("112233", "111133", 2 / 3),
        ("111222", "121212", 2 / 6),
        ("001100", "111111", 1 / 3),  # background is a class
        ("11..11", "112311", 1),  # unlabelled frames are ignored
    ],
)
def test_edit_score_matches_worked_examples(true, predicted, expected):
    assert segmentation.compute_edit_score(
        parse_frames(true), parse_frames(predicted)
    ) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=25))
def test_edit_score_follows_the_definition_of_levenshtein(pairs):
    true, predicted = np.array(pairs).T
    a, b = ([label for label, _ in groupby(side)] for side in (true, predicted))

    @cache
    def compute_distance(i, j):
        if not i or not j:
            return i + j
        substitution = compute_distance(i - 1, j - 1) + int(a[i - 1] != b[j - 1])
        return min(substitution, compute_distance(i - 1, j) + 1, compute_distance(i, j - 1) + 1)

    expected = 1 - compute_distance(len(a), len(b)) / max(len(a), len(b))
    assert segmentation.compute_edit_score(true, predicted) == pytest.approx(expected)


def test_segmental_f1_matches_worked_examples():
    # The predicted segments overlap their true ones by 2/10, 10/18 and 4/10. The last is wrong.
    true = parse_frames("1" * 10 + "2" * 10 + "3" * 10)
    predicted = parse_frames("1" * 2 + "2" * 18 + "3" * 4 + "4" * 6)
    assert segmentation.compute_segmental_f1(true, predicted) == {10: 6 / 7, 25: 4 / 7, 50: 2 / 7}


def test_a_true_segment_is_matched_only_once():
    assert (
        segmentation.compute_segmental_f1(parse_frames("1111111111"), parse_frames("1111221111"))[
            25
        ]
        == 2 / 4
    )


def test_boundary_error_counts_extra_boundaries():
    true = parse_frames("1" * 30 + "2" * 60)
    assert segmentation.compute_boundary_error_s(
        true, parse_frames("1" * 36 + "2" * 54)
    ) == pytest.approx(0.2)
    # The true boundary is matched exactly; the predicted ones are 0 and 45 frames from it.
    extra = parse_frames("1" * 30 + "2" * 45 + "3" * 15)
    assert segmentation.compute_boundary_error_s(true, extra) == pytest.approx((0 + 22.5) / 2 / 30)


def test_boundary_error_without_boundaries():
    assert segmentation.compute_boundary_error_s(
        parse_frames("1122"), parse_frames("1111")
    ) == pytest.approx(2 / 30)
    assert np.isnan(
        segmentation.compute_boundary_error_s(parse_frames("11..22"), parse_frames("111222"))
    )


def test_stitches_are_counted_in_labelled_time_only():
    phases = (*Vocabulary().phases * 2, "unlabelled")
    truth = tuple(Segment(i / 30, (i + 1) / 30, phase) for i, phase in enumerate(phases))
    predicted = parse_frames("123444441234")
    assert segmentation.compute_stitch_counts(truth, predicted, Vocabulary()) == (2, 1)


def test_pooled_metrics_match_scikit_learn():
    predictions, vocabulary = make_cohort(), Vocabulary()
    evaluator, mask = PhaseEvaluator(predictions, vocabulary, 0), np.ones(len(predictions), bool)
    true, predicted = (
        [
            segmentation.sample_classes(
                getattr(prediction, side), vocabulary, prediction.duration_s
            )
            for prediction in predictions
        ]
        for side in ("truth", "predicted")
    )
    result = evaluator.compare_phases(mask)
    expected = np.mean(list(map(metrics.accuracy_score, true, predicted, strict=False)))
    assert result.model["accuracy"].value == pytest.approx(expected, abs=1e-6)

    true, predicted = np.concatenate(true), np.concatenate(predicted)
    expected = metrics.precision_recall_fscore_support(true, predicted, average=None)
    for name, column in zip(("precision", "recall", "f1"), expected, strict=False):
        values = [part.model[name].value for part in result.by_phase.values()]
        assert values == pytest.approx(column, abs=1e-6)
    seconds = [list(row.values()) for row in evaluator.compute_confusion_s(mask).values()]
    assert seconds == pytest.approx(metrics.confusion_matrix(true, predicted) / 30, abs=0.01)
    accuracies = [video.accuracy for video in evaluator.list_video_results()]
    assert accuracies == sorted(accuracies)


def test_the_majority_class_comes_from_the_other_folds():
    predictions = [
        make_prediction(
            (Segment(0, 9, majority), Segment(9, 10, minority)), surgeon=majority, fold=fold
        )
        for fold, (majority, minority) in enumerate(
            [("driving", "targeting"), ("targeting", "driving")]
        )
    ]
    result = PhaseEvaluator(predictions, Vocabulary(), 0).compare_phases(np.ones(2, bool))
    assert result.baselines["commonest_class"]["accuracy"].value == pytest.approx(0.1)
    assert result.differences["commonest_class"]["accuracy"].value == pytest.approx(0.9)
