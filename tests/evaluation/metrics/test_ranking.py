import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from substitch.evaluation.metrics import ranking
from substitch.evaluation.metrics.bootstrap import Bootstrap
from substitch.evaluation.metrics.proficiency_stage import (
    predict_leave_pair_out,
    predict_out_of_fold,
)
from substitch.evaluation.metrics.ranking import PairwiseOrder

SURGEONS = np.arange(8).repeat(5)
BOOTSTRAP = Bootstrap(SURGEONS, 0)
ALL_INDICES = np.arange(40)


@pytest.mark.parametrize("resample_index", [0, 1, 2])
def test_one_block_gives_the_ordinary_metrics(resample_index):
    rng = np.random.default_rng(0)
    truth = rng.integers(10, 20, 40).astype(float)
    predicted = (truth + rng.normal(0, 4, 40)).round()
    order = PairwiseOrder.from_blocks([(ALL_INDICES, predicted)], 40)
    rows = ALL_INDICES.repeat(BOOTSTRAP.weights[resample_index, SURGEONS].astype(int))
    assert ranking.compute_spearman(order, truth, BOOTSTRAP).values[
        resample_index
    ] == pytest.approx(spearmanr(truth[rows], predicted[rows]).statistic)
    assert ranking.compute_auc(order, truth > 14, BOOTSTRAP).values[
        resample_index
    ] == pytest.approx(roc_auc_score(truth[rows] > 14, predicted[rows]))


def compute_rank_metrics(fit_predict, truth):
    """Return AUC and Spearman pooled over one-surgeon folds, then from paired refits."""

    def predict_both_columns(train, test):
        return np.column_stack([fit_predict(train, test)] * 2)

    pooled = [(ALL_INDICES, predict_out_of_fold(predict_both_columns, SURGEONS).values[:, 0])]
    paired = [
        (indices, values[:, 0])
        for indices, values in predict_leave_pair_out(predict_both_columns, SURGEONS)
    ]
    return [
        compute_metric(PairwiseOrder.from_blocks(blocks, 40), target, BOOTSTRAP).values[0]
        for blocks in (pooled, paired)
        for compute_metric, target in (
            (ranking.compute_auc, truth > np.median(truth)),
            (ranking.compute_spearman, truth),
        )
    ]


def test_an_uninformative_model_ranks_backwards_when_pooled_and_at_chance_in_pairs():
    truth = SURGEONS.astype(float)
    result = compute_rank_metrics(
        lambda train, test: np.full(len(test), truth[train].mean()), truth
    )
    assert result == pytest.approx([0, -1, 0.5, 0])


def test_a_model_that_ignores_its_training_mean_is_not_inflated():
    assert compute_rank_metrics(lambda _, test: np.zeros(len(test)), SURGEONS.astype(float)) == [
        0.5,
        0,
        0.5,
        0,
    ]


def test_a_weak_but_true_signal_survives_leave_pair_out():
    truth = ALL_INDICES.astype(float)
    result = compute_rank_metrics(
        lambda train, test: truth[train].mean() + truth[test] / 100, truth
    )
    assert result[0] == 0
    assert result[2:] == pytest.approx([1, 1])


def test_paired_refits_of_a_regression_on_noise_are_unbiased():
    rng, results = np.random.default_rng(0), []
    for _ in range(100):
        truth, noise = rng.normal(size=(2, 8))[:, SURGEONS] + rng.normal(0, 0.3, (2, 40))

        def fit_predict(train, test, x=noise, y=truth):
            return np.polyval(np.polyfit(x[train], y[train], 1), x[test])

        results.append(compute_rank_metrics(fit_predict, truth))
    pooled_auc, pooled_spearman, auc, _ = np.mean(results, axis=0)
    assert pooled_auc < 0.35
    assert pooled_spearman < -0.3
    assert auc == pytest.approx(0.5, abs=0.07)
