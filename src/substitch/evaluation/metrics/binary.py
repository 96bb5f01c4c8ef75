"""Metrics of binary classifiers. The class "yes" is ideal for scores, and proficient for levels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from substitch.evaluation.metrics.bootstrap import Bootstrap, Floats, Ints, Mask, Metrics, divide
from substitch.evaluation.schema import ReliabilityBin

THRESHOLD = 0.5
"""A probability of this or more is classified as yes, even where the model reports "unsure"."""
_BIN_COUNT = 5


@dataclass(frozen=True)
class BinarySamples:
    """Weighted samples with their predicted probabilities.

    Attributes:
        yes: (rows,) the count of true yes samples in each row. It is 0 or 1, unless frames with
            one prediction share a row.
        no: (rows,) the count of true no samples.
        p_yes: (rows,) the predicted probability.
    """

    yes: Floats
    no: Floats
    p_yes: Floats

    @classmethod
    def from_labels(cls, truth: NDArray[Any], p_yes: Floats) -> Self:
        """Return one sample for each row of the binary `truth`."""
        return cls(1.0 * truth, 1.0 - truth, p_yes)

    @property
    def correct(self) -> Floats:
        """(rows,) the count of correctly classified samples."""
        return np.where(self.p_yes >= THRESHOLD, self.yes, self.no)


def compute_classification_metrics(
    samples: BinarySamples, bootstrap: Bootstrap, *, positive_label: bool
) -> Metrics:
    """Return the metrics of classifying at `THRESHOLD`, and the Brier score.

    `positive_label` is the positive class of sensitivity, specificity and F1: True for yes.
    """
    yes, no, p_yes = samples.yes, samples.no, samples.p_yes
    positive, negative = (yes, no) if positive_label else (no, yes)
    flagged = (p_yes >= THRESHOLD) == positive_label
    sensitivity = bootstrap.compute_proportion(positive * flagged, positive)
    specificity = bootstrap.compute_proportion(negative * ~flagged, negative)
    f1_terms = (2 * positive * flagged, positive + (yes + no) * flagged)
    brier_terms = (yes * (1 - p_yes) ** 2 + no * p_yes**2, yes + no)
    return {
        "accuracy": bootstrap.compute_proportion(samples.correct, yes + no),
        "balanced_accuracy": divide(sensitivity.values + specificity.values, 2),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "f1": divide(*map(bootstrap.sum_samples, f1_terms)),
        "brier": divide(*map(bootstrap.sum_samples, brier_terms)),
    }


def compute_aucs(samples: BinarySamples, bootstrap: Bootstrap, folds: Ints) -> Metrics:
    """Return the AUC over pairs of samples from the same fold, and over all pairs.

    Concordant pairs are counted once for each two surgeons, and each resample only weights those
    counts. Ties count half.
    """
    values, ranks = np.unique(samples.p_yes, return_inverse=True)
    shape = (len(values), bootstrap.surgeon_count)
    yes, no = (
        sparse.csr_array((counts, (ranks, bootstrap.surgeon_indices)), shape)
        for counts in (samples.yes, samples.no)
    )
    tied = no.toarray()
    concordant = yes.T @ (tied.cumsum(axis=0) - tied / 2)
    surgeon_folds = np.zeros(bootstrap.surgeon_count)
    surgeon_folds[bootstrap.surgeon_indices] = folds
    in_fold = surgeon_folds[:, None] == np.unique(folds)
    yes_counts, no_counts = (bootstrap.weights @ (in_fold * c.sum(0)[:, None]) for c in (yes, no))
    within_folds = bootstrap.sum_pairs(concordant * (surgeon_folds[:, None] == surgeon_folds))
    pooled = bootstrap.sum_pairs(concordant)
    return {
        "auc": divide(within_folds, (yes_counts * no_counts).sum(axis=1)),
        "auc_pooled": divide(pooled, yes_counts.sum(axis=1) * no_counts.sum(axis=1)),
    }


def compute_abstention(samples: BinarySamples, bootstrap: Bootstrap, **reasons: Mask) -> Metrics:
    """Return the abstention rate for each of `reasons`, and the accuracy on the other samples."""
    ones, answered = np.ones(bootstrap.sample_count), ~np.any(list(reasons.values()), axis=0)
    rates = {name: bootstrap.compute_proportion(mask, ones) for name, mask in reasons.items()}
    accuracy = bootstrap.compute_proportion(samples.correct * answered, answered)
    return rates | {"accuracy_when_sure": accuracy}


def compute_reliability(samples: BinarySamples, bootstrap: Bootstrap) -> tuple[ReliabilityBin, ...]:
    """Return the observed frequency of yes in each non-empty, equal-width bin of `p_yes`."""
    bins = np.minimum(samples.p_yes * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return tuple(
        ReliabilityBin(
            n=int(mask.sum()),
            predicted=round(float(samples.p_yes[mask].mean()), 6),
            observed=bootstrap.estimate_metric(
                bootstrap.compute_proportion(samples.yes * mask, mask)
            ),
        )
        for mask in (bins == index for index in np.unique(bins))
    )
