"""AUC and Spearman's correlation without the bias of pooling folds.

Holding out a good surgeon lowers that fold's training mean, so its model predicts lower; a poor
surgeon, higher. Pooled over folds, an uninformative model therefore ranks surgeons backwards.
Subtracting each fold's training mean does not help: that mean leaks the held-out surgeon's level,
and would inflate the result of any model that does not follow it.

So two recordings are compared only where one model, trained on neither, predicted both. The offset
from the training set is then the same for both (Airola et al., Computational Statistics & Data
Analysis, 2011). With one block of predictions, these are the ordinary metrics.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from substitch.evaluation.metrics.bootstrap import Bootstrap, Floats, Ints, Mask, Replicates, divide

type Block = tuple[Ints, Floats]
"""Sample indices, and one model's predictions for them."""


@dataclass(frozen=True)
class PairwiseOrder:
    """How predictions rank each sample against each other.

    Attributes:
        sign: (samples, samples): 1 where the row's prediction exceeds the column's, -1 where it is
            lower, 0 if tied or never compared. Where several models compared them, the mean.
        compared: (samples, samples) whether any model compared them.
    """

    sign: Floats
    compared: Mask

    @classmethod
    def from_blocks(cls, blocks: Iterable[Block], sample_count: int) -> Self:
        """Return the order within each block."""
        signs, counts = np.zeros((2, sample_count, sample_count))
        for indices, predicted in blocks:
            signs[np.ix_(indices, indices)] += np.sign(predicted[:, None] - predicted)
            counts[np.ix_(indices, indices)] += 1
        return cls(signs / np.maximum(counts, 1), counts > 0)


def compute_auc(order: PairwiseOrder, truth: Mask, bootstrap: Bootstrap) -> Replicates:
    """Return the concordant fraction of the compared positive-negative pairs. Ties count half."""
    pairs = order.compared & truth[:, None] & ~truth
    concordant, total = (
        bootstrap.sum_pairs(bootstrap.membership @ counts @ bootstrap.membership.T)
        for counts in (pairs * (1 + order.sign) / 2, 1.0 * pairs)
    )
    return divide(concordant, total)


def compute_spearman(order: PairwiseOrder, truth: Floats, bootstrap: Bootstrap) -> Replicates:
    """Return the correlation of true and predicted ranks, each among the samples compared with it.

    Constant predictions score 0.
    """
    counts = np.maximum(bootstrap.sum_samples(order.compared), 1)
    # The count of lower samples minus the count of higher ones is a centred rank.
    true_rank = bootstrap.sum_samples(np.sign(truth[:, None] - truth) * order.compared) / counts
    rank = bootstrap.sum_samples(order.sign) / counts
    weights = bootstrap.weights[:, bootstrap.surgeon_indices]
    covariance, true_variance, variance = (
        np.einsum("rc,rc,rc->r", weights, left, right)
        for left, right in ((true_rank, rank), (true_rank, true_rank), (rank, rank))
    )
    return divide(covariance, np.sqrt(true_variance * np.where(variance == 0, 1, variance)))
