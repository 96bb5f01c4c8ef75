from dataclasses import replace

from substitch.core.timeline import remove_scores
from tests.evaluation.examples import evaluate_predictions, make_cohort


def test_scores_are_evaluated_on_the_phases_that_the_model_scores():
    unscored = ("positioning", "targeting", "withdrawal")
    predictions = [
        replace(
            p,
            predicted=remove_scores(p.rescored, unscored),
            rescored=remove_scores(p.rescored, unscored),
            raters={"a": p.truth, "b": p.truth},
            proficiency=None,
        )
        for p in make_cohort(6, 1)
    ]
    evaluation = evaluate_predictions(predictions, unscored_phases=unscored)
    scores = evaluation.overall.scores_on_true_boundaries
    assert (list(scores.by_phase), scores.n) == (["driving"], 18)


def test_validation_metrics_separate_unsure_and_withheld_verdicts():
    predictions = make_cohort(6, 3)
    predictions[0] = replace(predictions[0], withheld="Nothing moves in this video.")
    metrics = evaluate_predictions(predictions).build_validation_metrics()
    verdicts = [(p.proficiency.level, p.level) for p in predictions[1:]]
    assert metrics.verdicts_withheld == 1
    assert metrics.verdicts_unsure == sum(verdict == "unsure" for verdict, _ in verdicts) > 0
    assert metrics.verdicts_right_when_sure == sum(verdict == level for verdict, level in verdicts)
