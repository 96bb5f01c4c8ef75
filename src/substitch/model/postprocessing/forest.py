"""A Random Forest as arrays, which load without scikit-learn and without executing code."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from substitch.core.frame_scores import Arrays

LEAF = -1


@dataclass(frozen=True)
class Forest:
    """The concatenated nodes of all trees. Each array but `roots` has shape (node_count,).

    Attributes:
        roots: (tree_count,) the index of each tree's root.
        left: The child for a feature <= `threshold`, or `LEAF`; likewise `right`.
        value: The mean target of the node's samples.
    """

    roots: NDArray[np.int64]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    feature: NDArray[np.int64]
    threshold: NDArray[np.float64]
    value: NDArray[np.float64]

    def predict(self, features: NDArray[np.floating]) -> tuple[float, NDArray[np.float64]]:
        """Return the prediction for (feature_count,) `features`, and each one's contribution."""
        features = features.astype(np.float32)  # as scikit-learn compares them
        nodes, effects = self.roots.copy(), np.zeros(len(features))
        while (is_split := self.left[nodes] != LEAF).any():
            parents = nodes[is_split]
            is_left = features[self.feature[parents]] <= self.threshold[parents]
            nodes[is_split] = np.where(is_left, self.left[parents], self.right[parents])
            changes = self.value[nodes[is_split]] - self.value[parents]
            np.add.at(effects, self.feature[parents], changes)
        return float(self.value[nodes].mean()), effects / len(nodes)

    def to_arrays(self) -> Arrays:
        """Return the forest in the form that `from_arrays` reads."""
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        """Return a stored forest. Raises `ValueError` unless every path ends at a leaf."""
        forest = cls(**{field.name: arrays[field.name] for field in fields(cls)})
        nodes = np.arange(len(forest.left))
        is_split = forest.left != LEAF
        indices = (forest.roots, forest.left, forest.right, forest.feature)
        is_valid = (
            all(array.dtype == np.int64 and array.ndim == 1 for array in indices)
            and all(a.shape == nodes.shape for a in (*indices[1:], forest.threshold, forest.value))
            and len(forest.roots) > 0
            and np.isin(forest.roots, nodes).all()
            and all(((nodes < c) & (c < len(nodes)))[is_split].all() for c in indices[1:3])
            and np.isin(forest.feature[is_split], range(feature_count)).all()
            and np.isfinite(forest.value).all()
        )
        if not is_valid:
            raise ValueError("the forest's trees are malformed")
        return forest
