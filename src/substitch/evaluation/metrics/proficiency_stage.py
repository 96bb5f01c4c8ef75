"""The proficiency level and the rating, compared with the stopwatch and the other baselines."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, starmap
from typing import NamedTuple

import numpy as np

from substitch.analysis.metrics import compute_attempt_metrics
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.metrics import baselines, binary, ranking
from substitch.evaluation.metrics.baselines import LEVEL, RATING, Learner
from substitch.evaluation.metrics.bootstrap import Bootstrap, Floats, Ints, Mask, Metrics
from substitch.evaluation.metrics.ranking import Block, PairwiseOrder
from substitch.evaluation.schema import Comparison


class MethodOutput(NamedTuple):
    """The model's or one baseline's predictions for every recording.

    Attributes:
        values: (recordings, 2) held-out p_proficient and rating; NaN where there is none.
        blocks: Groups of recordings that one model, trained on none of them, predicted. Only
            recordings of one block can be ranked against each other without bias.
    """

    values: Floats
    blocks: Sequence[Block]


def _group_by_fold(values: Floats, folds: Ints) -> MethodOutput:
    tests = (np.flatnonzero(folds == fold) for fold in np.unique(folds))
    return MethodOutput(values, [(test, values[test]) for test in tests])


def predict_leave_pair_out(learner: Learner, groups: Ints) -> list[Block]:
    """Return predictions for every two `groups` of surgeons, from a fit to the other groups."""
    tests = (np.isin(groups, pair) for pair in combinations(np.unique(groups), 2))
    splits = ((np.flatnonzero(~test), np.flatnonzero(test)) for test in tests)
    return [(test, learner(train, test)) for train, test in splits if len(train)]


def predict_out_of_fold(learner: Learner, folds: Ints) -> MethodOutput:
    """Return predictions for each fold, from a fit to the other folds."""
    values = np.full((len(folds), 2), np.nan)
    for test in (folds == fold for fold in np.unique(folds)):
        if not test.all():
            values[test] = learner(np.flatnonzero(~test), np.flatnonzero(test))
    return _group_by_fold(values, folds)


def collect_model_output(predictions: Sequence[HeldOutPrediction], folds: Ints) -> MethodOutput:
    """Return the model's predictions, with one block for each of `folds`."""
    verdicts = (prediction.proficiency for prediction in predictions)
    rows = [(v.p_proficient, v.rating) if v else (None, None) for v in verdicts]
    return _group_by_fold(np.array(rows, dtype=np.float64), folds)


def predict_methods(
    predictions: Sequence[HeldOutPrediction],
    vocabulary: Vocabulary,
    settings: Settings,
    groups: Mapping[str, int] | None,
    *,
    frozen: bool,
) -> dict[str, MethodOutput]:
    """Return the output of the "model" and of each baseline.

    With `groups` (see `choose_refit_groups`), blocks come from leave-pair-out refits. A `frozen`
    model made all the predictions, so they are one block and need no refit.
    """
    folds = np.array([prediction.fold for prediction in predictions])
    true_metrics = [
        compute_attempt_metrics(p.truth, vocabulary, p.scores)
        if any(segment.is_action for segment in p.truth)
        else {}
        for p in predictions
    ]
    learners = {
        "commonest_class": baselines.create_constant_learner(predictions),
        "stopwatch": baselines.create_stopwatch_learner(predictions),
    }
    create_forest = partial(baselines.create_forest_learner, predictions, settings=settings)
    if any(true_metrics):
        learners["human_labels"] = create_forest(true_metrics)
    outputs = {name: predict_out_of_fold(learner, folds) for name, learner in learners.items()}
    outputs["model"] = collect_model_output(predictions, np.zeros_like(folds) if frozen else folds)
    if not groups:
        return outputs
    if any(true_metrics):
        learners["human_labels"] = create_forest(true_metrics, quick=True)
    if not frozen:
        metrics = [compute_attempt_metrics(p.predicted, vocabulary, p.scores) for p in predictions]
        learners["model"] = create_forest(metrics, quick=True)
    group_indices = np.array([groups[prediction.surgeon] for prediction in predictions])
    return outputs | {
        name: MethodOutput(outputs[name].values, predict_leave_pair_out(learner, group_indices))
        for name, learner in learners.items()
    }


def _aggregate_output(
    output: MethodOutput, units: Ints, column: int
) -> tuple[Floats, PairwiseOrder, PairwiseOrder]:
    """Return each unit's mean prediction, their within-block order and their pooled order.

    `units` is (recordings,): the index of the sample that each is averaged into, or -1 for none.
    """

    def average_block(indices: Ints, values: Floats) -> Block:
        valid = (units[indices] >= 0) & ~np.isnan(values[:, column])
        present, inverse = np.unique(units[indices][valid], return_inverse=True)
        means = np.bincount(inverse, values[valid, column]) / np.bincount(inverse)
        # Rounded as in the CSV files, so that equal predictions tie and a reader can recompute.
        return present, np.round(means, 6)

    pooled, unit_count = average_block(np.arange(len(units)), output.values), int(units.max()) + 1
    order = PairwiseOrder.from_blocks(starmap(average_block, output.blocks), unit_count)
    return pooled[1], order, PairwiseOrder.from_blocks([pooled], unit_count)


class ProficiencyEvaluator:
    """Evaluates the levels and ratings in `outputs`, which has the "model" and the baselines.

    A method is evaluated only if it predicts every selected recording, since the folds that it
    could not be fitted for are not a random sample.
    """

    def __init__(
        self,
        predictions: Sequence[HeldOutPrediction],
        outputs: Mapping[str, MethodOutput],
        seed: int,
    ) -> None:
        self._outputs, self._seed = outputs, seed
        self._targets = baselines.build_targets(predictions)
        self._surgeons = np.unique([p.surgeon for p in predictions], return_inverse=True)[1]
        withheld = np.array([p.withheld is not None for p in predictions])
        unsure = np.array([p.proficiency and p.proficiency.level for p in predictions]) == "unsure"
        self._abstentions = {"unsure": unsure & ~withheld, "withheld": withheld}

    def compare_proficiency(self, mask: Mask) -> dict[str, Comparison | None]:
        """Return the proficiency and rating fields of `Results`, for a (recordings,) `mask`."""
        video_keys = np.arange(len(mask))
        # A surgeon who became proficient during the study counts once at each level.
        surgeon_keys = 2 * self._surgeons + (self._targets[:, LEVEL] == 1)
        return {
            "proficiency_per_video": self._compare_column(
                video_keys, mask, LEVEL, **self._abstentions
            ),
            "proficiency_per_surgeon": self._compare_column(surgeon_keys, mask, LEVEL),
            "rating": self._compare_column(video_keys, mask, RATING),
        }

    def _compare_column(
        self, keys: Ints, mask: Mask, column: int, **reasons: Mask
    ) -> Comparison | None:
        """Evaluate one `column`, averaging the recordings with equal `keys` into one sample."""
        mask = mask & ~np.isnan(self._targets[:, column])
        outputs = {
            k: v for k, v in self._outputs.items() if not np.isnan(v.values[mask, column]).any()
        }
        if not mask.any() or "model" not in outputs:
            return None
        units = np.full(len(keys), -1)
        _, first, units[mask] = np.unique(keys[mask], return_index=True, return_inverse=True)
        rows = np.flatnonzero(mask)[first]  # one recording of each unit
        bootstrap, truth = Bootstrap(self._surgeons[rows], self._seed), self._targets[rows, column]
        aggregates = {k: _aggregate_output(output, units, column) for k, output in outputs.items()}
        compute_metrics = _compute_level_metrics if column == LEVEL else _compute_rating_metrics
        metrics = {k: compute_metrics(truth, *value, bootstrap) for k, value in aggregates.items()}
        model = metrics.pop("model")
        if column == RATING:
            metrics = {k.replace("commonest_class", "median_rating"): v for k, v in metrics.items()}
            return bootstrap.compare_methods(model, metrics)
        samples = binary.BinarySamples.from_labels(truth, aggregates["model"][0])
        if reasons := {reason: flags[rows] for reason, flags in reasons.items()}:
            model |= binary.compute_abstention(samples, bootstrap, **reasons)
        update = {"reliability": binary.compute_reliability(samples, bootstrap)}
        return bootstrap.compare_methods(model, metrics).model_copy(update=update)


def _compute_level_metrics(
    truth: Floats, values: Floats, order: PairwiseOrder, pooled: PairwiseOrder, bootstrap: Bootstrap
) -> Metrics:
    samples = binary.BinarySamples.from_labels(truth, values)
    return {
        "auc": ranking.compute_auc(order, truth == 1, bootstrap),
        "auc_pooled": ranking.compute_auc(pooled, truth == 1, bootstrap),
        **binary.compute_classification_metrics(samples, bootstrap, positive_label=True),
    }


def _compute_rating_metrics(
    truth: Floats, values: Floats, order: PairwiseOrder, pooled: PairwiseOrder, bootstrap: Bootstrap
) -> Metrics:
    return {
        "spearman": ranking.compute_spearman(order, truth, bootstrap),
        "spearman_pooled": ranking.compute_spearman(pooled, truth, bootstrap),
        "mean_absolute_error": bootstrap.compute_mean(np.abs(values - truth)),
        "mean_signed_error": bootstrap.compute_mean(values - truth),
    }
