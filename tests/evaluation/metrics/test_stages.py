from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from substitch.analysis.metrics import compute_attempt_metrics
from substitch.core.settings import Settings
from substitch.core.timeline import DEFAULT_PHASES, Segment, Vocabulary, compute_ideal_targets
from substitch.evaluation.metrics import baselines
from substitch.evaluation.metrics.agreement import compute_agreement
from substitch.evaluation.metrics.proficiency_stage import (
    ProficiencyEvaluator,
    collect_model_output,
    predict_out_of_fold,
)
from substitch.evaluation.metrics.score_stage import ScoreEvaluator
from substitch.evaluation.metrics.segmentation import sample_classes
from tests.evaluation.examples import make_cohort, make_prediction

PREDICTIONS = make_cohort()
FOLDS = np.array([prediction.fold for prediction in PREDICTIONS])
ALL_RECORDINGS = np.ones(len(PREDICTIONS), bool)


def compare_proficiency(predictions, **baseline_outputs):
    outputs = {"model": collect_model_output(predictions, FOLDS), **baseline_outputs}
    return ProficiencyEvaluator(predictions, outputs, 0).compare_proficiency(ALL_RECORDINGS)


def test_scores_per_frame_and_by_phase_match_scikit_learn():
    comparisons = ScoreEvaluator(PREDICTIONS, DEFAULT_PHASES, 0).compare_scores(ALL_RECORDINGS)
    truth = np.concatenate(
        [
            compute_ideal_targets(prediction.truth, prediction.scores.times_s)
            for prediction in PREDICTIONS
        ]
    )
    p = np.concatenate([prediction.scores.ideal for prediction in PREDICTIONS])[truth >= 0]
    result = comparisons["scores_per_frame"]
    assert result.n == len(p)
    assert result.model["auc_pooled"].value == pytest.approx(
        metrics.roc_auc_score(truth[truth >= 0], p), abs=1e-6
    )
    driving = [
        (true.score == "ideal", rescored.p_ideal >= 0.5)
        for prediction in PREDICTIONS
        for true, rescored in zip(prediction.truth, prediction.rescored, strict=True)
        if true.phase == "driving"
    ]
    assert comparisons["scores_on_true_boundaries"].by_phase["driving"].model["f1"].value == (
        pytest.approx(metrics.f1_score(*zip(*driving, strict=True), pos_label=False), abs=1e-6)
    )


def test_on_predicted_boundaries_the_longest_overlap_is_matched_and_a_miss_still_counts():
    truth = (Segment(0, 4, "driving", "non-ideal"), Segment(4, 8, "withdrawal", "non-ideal"))
    predicted = (
        Segment(0, 1, "targeting", "ideal", 0.9),
        Segment(1, 4, "driving", "non-ideal", 0.2),
        Segment(4, 8, "background"),
    )
    prediction = make_prediction(
        truth, predicted, rescored=tuple(replace(s, p_ideal=0.1) for s in truth)
    )
    comparisons = ScoreEvaluator([prediction], DEFAULT_PHASES, 0).compare_scores(np.ones(1, bool))
    result = comparisons["scores_on_predicted_boundaries"].model
    assert (result["accuracy"].count, result["accuracy"].total, result["missed"].count) == (1, 2, 1)
    assert comparisons["scores_on_true_boundaries"].model["accuracy"].count == 2


def test_score_baselines_learn_phase_and_duration_from_the_other_folds_only():
    rng = np.random.default_rng(0)
    durations_s, folds = rng.uniform(1, 9, 300), np.arange(300) % 3
    substitches = [
        Segment(0, duration_s, phase, "ideal" if duration_s < limit_s else "non-ideal")
        for duration_s, (phase, limit_s) in zip(
            durations_s, [("a", 3), ("b", 7)] * 150, strict=True
        )
    ]
    outputs = baselines.predict_score_baselines(substitches, substitches, folds, ("a", "b"))
    aucs = [
        metrics.roc_auc_score([m.score == "ideal" for m in substitches], p[0])
        for p in outputs.values()
    ]
    assert aucs == pytest.approx([0.5, 0.75, 1], abs=0.06)

    corrupted = [
        replace(m, score="ideal") if k == 0 else m for m, k in zip(substitches, folds, strict=True)
    ]
    refitted = baselines.predict_score_baselines(corrupted, corrupted, folds, ("a", "b"))
    for name, p in outputs.items():
        assert np.array_equal(refitted[name][:, folds == 0], p[:, folds == 0])
        assert not np.array_equal(refitted[name][0], p[0])


@pytest.mark.parametrize("proficient_pace", [0.8, 1.25])
def test_the_stopwatch_learns_its_direction_and_normalizes_by_task(proficient_pace):
    def set_duration(prediction):
        time_s = (60 if prediction.task == "backhand" else 200) * (
            proficient_pace if prediction.level == "proficient" else 1
        )
        return replace(prediction, truth=(Segment(0, time_s, "driving"),))

    predictions = [set_duration(prediction) for prediction in PREDICTIONS]
    comparisons = compare_proficiency(
        predictions,
        stopwatch=predict_out_of_fold(baselines.create_stopwatch_learner(predictions), FOLDS),
    )
    assert comparisons["proficiency_per_video"].baselines["stopwatch"]["accuracy"].value == 1


def test_no_verdict_baseline_sees_its_own_folds_level_or_rating():
    def predict_baselines(predictions):
        features = [
            compute_attempt_metrics(prediction.truth, Vocabulary()) for prediction in predictions
        ]
        forest = baselines.create_forest_learner(predictions, features, Settings(), quick=True)
        learners = (
            baselines.create_constant_learner(predictions),
            baselines.create_stopwatch_learner(predictions),
            forest,
        )
        return np.array([predict_out_of_fold(learner, FOLDS).values for learner in learners])

    first = PREDICTIONS[0].surgeon
    changed = [
        replace(c, level="trainee", rating=1.0) if c.surgeon == first else c for c in PREDICTIONS
    ]
    same = np.isclose(predict_baselines(PREDICTIONS), predict_baselines(changed), rtol=0, atol=0)
    assert same[:, FOLDS == 1].all()
    assert not same[:, FOLDS != 1].all(axis=1).any()


def test_each_surgeon_counts_once_by_their_mean_probability():
    p = np.reshape(
        [prediction.proficiency.p_proficient for prediction in PREDICTIONS], (9, 4)
    ).mean(axis=1)
    truth = np.arange(9) % 2 == 0
    result = compare_proficiency(PREDICTIONS)["proficiency_per_surgeon"].model
    assert (result["accuracy"].count, result["accuracy"].total) == (np.sum((p >= 0.5) == truth), 9)
    assert result["brier"].value == pytest.approx(metrics.brier_score_loss(truth, p), abs=1e-5)


def test_rating_errors_match_scikit_learn():
    truth, predicted = np.array(
        [(prediction.rating, prediction.proficiency.rating) for prediction in PREDICTIONS]
    ).T
    result = compare_proficiency(PREDICTIONS)["rating"].model
    assert result["mean_absolute_error"].value == pytest.approx(
        metrics.mean_absolute_error(truth, predicted), abs=1e-6
    )
    assert result["mean_signed_error"].value == pytest.approx(np.mean(predicted - truth), abs=1e-6)


def test_a_withheld_verdict_still_counts():
    predictions = [
        replace(prediction, withheld="Too dark." if prediction.fold == 1 else None)
        for prediction in PREDICTIONS
    ]
    result, before = (
        compare_proficiency(c)["proficiency_per_video"].model for c in (predictions, PREDICTIONS)
    )
    assert result["accuracy"] == before["accuracy"]
    assert result["withheld"].count == 12
    assert result["accuracy_when_sure"].total == 36 - 12 - result["unsure"].count


def test_a_stage_that_one_fold_lacks_is_not_evaluated_on_the_others():
    predictions = [
        replace(prediction, proficiency=None) if prediction.fold == 1 else prediction
        for prediction in PREDICTIONS
    ]
    assert compare_proficiency(predictions)["proficiency_per_video"] is None


def test_agreement_matches_scikit_learn_on_the_frames_that_both_raters_labelled():
    vocabulary, predictions = Vocabulary(), []
    for prediction, other in zip(PREDICTIONS[:6], make_cohort(seed=1), strict=False):
        second = tuple(s for s in other.truth if s.end_s < 25)  # who stopped half way
        predictions.append(replace(prediction, raters={"R1": prediction.truth, "R2": second}))
    result = compute_agreement(predictions + PREDICTIONS[6:], vocabulary, 0)
    first, second, model = (
        np.concatenate(
            [
                sample_classes(get_timeline(prediction), vocabulary, prediction.duration_s)
                for prediction in predictions
            ]
        )
        for get_timeline in (
            lambda c: c.raters["R1"],
            lambda c: c.raters["R2"],
            lambda c: c.predicted,
        )
    )
    first, second, model = (side[second >= 0] for side in (first, second, model))
    assert result["phases"].n_recordings == 6
    assert result["phases"].raters.value == pytest.approx(
        metrics.cohen_kappa_score(first, second), abs=1e-6
    )
    assert result["phases"].model.value == pytest.approx(
        metrics.cohen_kappa_score([*first, *second], [*model, *model]), abs=1e-6
    )
    assert result["scores"].raters.value < result["scores"].model.value
    assert compute_agreement(PREDICTIONS, vocabulary, 0) == {}
