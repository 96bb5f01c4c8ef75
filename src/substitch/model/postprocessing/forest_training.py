"""Fitting forests with scikit-learn, and calibrating their votes."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from substitch.model.postprocessing.forest import LEAF, Forest
from substitch.model.postprocessing.probability import compute_vote_logit

TREE_COUNT = 200
QUICK_TREE_COUNT = 40

type FloatArray = NDArray[np.float64]
type FeatureSelector = Callable[[FloatArray, NDArray[Any]], FloatArray]
"""Maps (features, target) to the features with unselected columns made constant."""


def select_features(
    features: FloatArray,
    target: NDArray[Any],
    directions: Sequence[int],
    initial_index: int | None,
    min_gain: float,
    *,
    can_replace: bool = False,
) -> FloatArray:
    """Return `features` after greedy forward selection, with unselected columns set to 1.

    A forest that is also given weak features overfits by using them to identify surgeons.

    Args:
        features: (sample_count, feature_count).
        target: (sample_count,).
        directions: 1 for each feature that should increase with `target`, and -1 to decrease.
        initial_index: The column that is selected first, or None to select every column.
        min_gain: The increase in Fisher's z that each step must give, for the correlation of the
            target's ranks with the sum of the selected features' ranks.
        can_replace: Whether another single feature may replace the selection.
    """
    if initial_index is None:
        return features
    ranks = (rankdata(features, axis=0) - (len(features) + 1) / 2) * np.array(directions)
    target_ranks = rankdata(target) - (len(target) + 1) / 2

    def score_subset(columns: list[int]) -> float:
        rank_sum = ranks[:, columns].sum(axis=1)
        denominator = np.linalg.norm(rank_sum) * np.linalg.norm(target_ranks) or 1
        return float(np.arctanh(np.clip(rank_sum @ target_ranks / denominator, -0.999, 0.999)))

    selected = [initial_index]
    while remaining := [i for i in range(len(directions)) if i not in selected]:
        subsets = [[*selected, i] for i in remaining] + [[i] for i in remaining if can_replace]
        best = max(subsets, key=score_subset)
        if score_subset(best) < score_subset(selected) + min_gain:
            break
        selected = best
    return np.where(np.isin(np.arange(len(directions)), selected), features, 1.0)


def _compute_weights(surgeons: Sequence[str], classes: NDArray[np.bool_]) -> FloatArray:
    """Return sample weights that balance the classes, and the surgeons within each class."""
    groups = list(zip(classes.tolist(), surgeons, strict=True))
    group_sizes = Counter(groups)
    class_sizes = Counter(label for label, _ in group_sizes)
    weights = np.array([1 / (group_sizes[group] * class_sizes[group[0]]) for group in groups])
    return weights / weights.mean()


def fit_forest(
    features: FloatArray,
    target: NDArray[Any],
    surgeons: Sequence[str],
    directions: Sequence[int],
    seed: int,
    tree_count: int,
) -> RandomForestClassifier | RandomForestRegressor:
    """Fit a classifier to a boolean `target`, or else a regressor, monotonic in `directions`."""
    is_binary = target.dtype == bool
    estimator = (RandomForestClassifier if is_binary else RandomForestRegressor)(
        n_estimators=tree_count,
        max_features="sqrt",
        min_samples_leaf=max(len(features) // 12, 1),
        monotonic_cst=list(directions),
        random_state=seed,
    )
    classes = target if is_binary else np.ones(len(target), bool)
    return estimator.fit(features, target, _compute_weights(surgeons, classes))


def fit_logit_scale(
    features: FloatArray,
    is_proficient: NDArray[np.bool_],
    surgeons: Sequence[str],
    directions: Sequence[int],
    seed: int,
    selector: FeatureSelector = lambda features, _target: features,
) -> float:
    """Return the MAP scale of the vote's logit, from cross-validation grouped by surgeon.

    No bias is fitted: with few surgeons it would only learn that holding one out shifts the class
    balance of the rest.
    """
    ordered = sorted(set(surgeons), key=lambda s: (is_proficient[surgeons.index(s)], s))
    folds = np.array([ordered.index(surgeon) % 5 for surgeon in surgeons])
    votes = np.full(len(features), 0.5)
    for fold in np.unique(folds):
        is_train = folds != fold
        if len(set(is_proficient[is_train])) == 2:
            names, labels = list(compress(surgeons, is_train)), is_proficient[is_train]
            selected = selector(features[is_train], labels)
            forest = fit_forest(selected, labels, names, directions, seed, QUICK_TREE_COUNT)
            votes[~is_train] = forest.predict_proba(features[~is_train])[:, 1]
    scales = np.geomspace(0.05, 3, 60)
    margins = np.where(is_proficient, 1, -1) * compute_vote_logit(votes)
    # A surgeon, not a recording, is one observation; a Gaussian prior regularizes the scale.
    weights = _compute_weights(surgeons, is_proficient) * len(ordered) / len(surgeons)
    log_likelihood = log_expit(scales[:, None] * margins) @ weights
    return float(scales[np.argmax(log_likelihood - scales**2 / 4)])


def export_forest(estimator: RandomForestClassifier | RandomForestRegressor) -> Forest:
    """Return a `Forest` that predicts exactly as `estimator` does."""
    trees = [tree.tree_ for tree in estimator.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    left, right, feature, threshold, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold", "value")
    )
    offsets = np.repeat(roots, [tree.node_count for tree in trees])
    left, right = (np.where(child == LEAF, LEAF, child + offsets) for child in (left, right))
    roots, left, right, feature = (a.astype(np.int64) for a in (roots, left, right, feature))
    return Forest(roots, left, right, feature, threshold, value[:, 0, -1].copy())
