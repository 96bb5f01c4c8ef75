import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from substitch.evaluation.metrics import binary
from substitch.evaluation.metrics.binary import BinarySamples
from substitch.evaluation.metrics.bootstrap import Bootstrap

RNG = np.random.default_rng(0)
SURGEONS = RNG.integers(0, 9, 300)
TRUTH = RNG.random(300) < 0.6
P_YES = np.clip(RNG.normal(0.35 + 0.3 * TRUTH, 0.25), 0, 1).round(1)  # with ties, and 0.5 itself
BOOTSTRAP = Bootstrap(SURGEONS, 0)


@pytest.mark.parametrize("positive_label", [True, False])
@pytest.mark.parametrize("resample_index", [0, 1, 2])
def test_the_study_and_its_resamples_match_scikit_learn(positive_label, resample_index):
    samples = BinarySamples.from_labels(TRUTH, P_YES)
    result = binary.compute_classification_metrics(
        samples, BOOTSTRAP, positive_label=positive_label
    )
    result |= binary.compute_aucs(samples, BOOTSTRAP, np.zeros(300, int))
    rows = np.arange(300).repeat(BOOTSTRAP.weights[resample_index, SURGEONS].astype(int))
    truth, p, classified = TRUTH[rows], P_YES[rows], P_YES[rows] >= 0.5
    assert {
        name: replicates.values[resample_index] for name, replicates in result.items()
    } == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, classified),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, classified),
            "sensitivity": metrics.recall_score(truth, classified, pos_label=positive_label),
            "specificity": metrics.recall_score(truth, classified, pos_label=not positive_label),
            "f1": metrics.f1_score(truth, classified, pos_label=positive_label),
            "brier": metrics.brier_score_loss(truth, p),
            "auc": metrics.roc_auc_score(truth, p),
            "auc_pooled": metrics.roc_auc_score(truth, p),
        }
    )


def test_auc_is_the_mean_of_the_folds_weighted_by_their_pairs():
    folds = SURGEONS % 3
    fold_aucs = [metrics.roc_auc_score(TRUTH[folds == k], P_YES[folds == k]) for k in range(3)]
    pairs = [TRUTH[folds == k].sum() * (~TRUTH[folds == k]).sum() for k in range(3)]
    # A fold's offset lowers the pooled AUC, but not the within-fold one.
    result = binary.compute_aucs(BinarySamples.from_labels(TRUTH, P_YES + folds), BOOTSTRAP, folds)
    assert result["auc"].values[0] == pytest.approx(np.average(fold_aucs, weights=pairs))
    assert result["auc_pooled"].values[0] < result["auc"].values[0] - 0.1


def test_reliability_matches_scikit_learn():
    p = P_YES * 0.98 + 0.011  # off the edges of the bins
    observed, predicted = calibration_curve(TRUTH, p, n_bins=5, strategy="uniform")
    points = binary.compute_reliability(BinarySamples.from_labels(TRUTH, p), BOOTSTRAP)
    assert [point.observed.value for point in points] == pytest.approx(observed, abs=1e-6)
    assert [point.predicted for point in points] == pytest.approx(predicted, abs=1e-6)
    assert sum(point.n for point in points) == 300


def test_unsure_samples_count_in_accuracy_but_not_in_accuracy_when_sure():
    samples = BinarySamples.from_labels(np.array([1, 1, 0, 0]), np.array([0.9, 0.45, 0.1, 0.8]))
    bootstrap = Bootstrap([1, 2, 3, 4], 0)
    result = binary.compute_classification_metrics(samples, bootstrap, positive_label=True)
    result |= binary.compute_abstention(samples, bootstrap, unsure=np.array([0, 1, 0, 0], bool))
    counts = {name: (replicates.count, replicates.total) for name, replicates in result.items()}
    assert counts["accuracy"] == (2, 4)
    assert counts["unsure"] == (1, 4)
    assert counts["accuracy_when_sure"] == (2, 3)
