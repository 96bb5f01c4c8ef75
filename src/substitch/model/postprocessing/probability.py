"""Conventions for probabilities, shared by the technical score and proficiency."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.special import logit

_UNSURE_MARGIN = 0.1


def compute_clipped_logit(probability: ArrayLike, epsilon: float = 1e-3) -> NDArray[np.float64]:
    """Return the log-odds of `probability`, clipped to [`epsilon`, 1 - `epsilon`]."""
    return logit(np.clip(np.asarray(probability, np.float64), epsilon, 1 - epsilon))


def compute_vote_logit(vote: ArrayLike) -> NDArray[np.float64]:
    """Return the log-odds of a forest's `vote`. Even a unanimous one counts as 98%."""
    return compute_clipped_logit(vote, 0.02)


def is_unsure(probability: float) -> bool:
    """Return whether a calibrated `probability` is too close to 0.5 to report a class."""
    return abs(probability - 0.5) < _UNSURE_MARGIN
