"""Confidence intervals from a cluster bootstrap over surgeons.

Frames and videos of one surgeon are correlated, so the surgeon is the sampling unit. A resample is
a weight for each surgeon: the number of times that they were drawn.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from substitch.evaluation.schema import Comparison, Estimate

RESAMPLE_COUNT = 2000

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]
type Metrics = dict[str, Replicates]


@dataclass(frozen=True)
class Replicates:
    """One metric, (1 + RESAMPLE_COUNT,): on the study, then on each resample. NaN is undefined.

    For a proportion, the study has `count` of `total` samples, from `surgeon_count` surgeons.
    """

    values: Floats
    count: int | None = None
    total: int | None = None
    surgeon_count: int | None = None

    def __sub__(self, other: Replicates) -> Replicates:
        return Replicates(self.values - other.values)


def divide(numerator: Floats, denominator: Floats | float) -> Replicates:
    """Return the quotient in each resample, with NaN where `denominator` is 0."""
    return Replicates(numerator / np.where(denominator == 0, np.nan, denominator))


@lru_cache(maxsize=8)
def _draw_weights(surgeon_count: int, seed: int) -> Floats:
    probabilities = np.full(surgeon_count, 1 / surgeon_count)
    draws = np.random.default_rng(seed).multinomial(surgeon_count, probabilities, RESAMPLE_COUNT)
    return np.vstack([np.ones(surgeon_count), draws])


class Bootstrap:
    """Resamples of the surgeons that a set of samples belongs to.

    Attributes:
        surgeon_indices: (samples,) each sample's surgeon, as a column of `weights`.
        weights: (1 + RESAMPLE_COUNT, surgeons). The first row is the study itself.
        membership: (surgeons, samples) sparse; 1 where the sample is the surgeon's.
    """

    def __init__(self, surgeons: ArrayLike, seed: int) -> None:
        names, self.surgeon_indices = np.unique(surgeons, return_inverse=True)
        self.surgeon_count, self.sample_count = len(names), len(self.surgeon_indices)
        self.weights = _draw_weights(self.surgeon_count, seed)
        coordinates = (self.surgeon_indices, np.arange(self.sample_count))
        self.membership = sparse.csr_array((np.ones(self.sample_count), coordinates))

    def sum_samples(self, values: ArrayLike) -> Floats:
        """Return each resample's sum of (samples,) or (samples, k) `values`."""
        return self.weights @ (self.membership @ np.asarray(values, dtype=np.float64))

    def sum_pairs(self, counts: Floats) -> Floats:
        """Return each resample's sum of (surgeons, surgeons) `counts` of sample pairs."""
        return np.einsum("rs,rs->r", self.weights @ counts, self.weights)

    def compute_mean(self, values: ArrayLike) -> Replicates:
        """Return the mean over the samples whose value is not NaN."""
        array = np.asarray(values, dtype=np.float64)
        total = self.sum_samples(np.nan_to_num(array))
        return divide(total, self.sum_samples(~np.isnan(array)))

    def compute_proportion(self, successes: ArrayLike, trials: ArrayLike) -> Replicates:
        """Return the sum of (samples,) `successes` over the sum of (samples,) `trials`."""
        surgeon_trials = self.membership @ np.asarray(trials, dtype=np.float64)
        count, total = self.sum_samples(successes), self.weights @ surgeon_trials
        values = divide(count, total).values
        return Replicates(values, round(count[0]), round(total[0]), int(np.sum(surgeon_trials > 0)))

    def estimate_metric(self, replicates: Replicates) -> Estimate:
        """Return a metric with its 95% interval.

        Where all resamples are equal, the percentile interval has zero width. A proportion of 0 or
        1 then gets the exact binomial interval, with each surgeon as one trial. Others get none.
        """
        estimate = self.compute_percentile_interval(replicates)
        if estimate.low != estimate.high:
            return estimate
        low = high = None
        if replicates.surgeon_count and replicates.count in (0, replicates.total):
            bound = _round_value(0.025 ** (1 / replicates.surgeon_count))
            low, high = (bound, 1.0) if replicates.count else (0.0, _round_value(1 - bound))
        return estimate.model_copy(update={"low": low, "high": high})

    def compute_percentile_interval(self, replicates: Replicates) -> Estimate:
        """Return a value with its expanded percentile interval, even if that has zero width.

        The plain percentile interval is too narrow for few surgeons, so its quantiles are widened
        to those of Student's t (Hesterberg, The American Statistician, 2015).
        """
        value, resampled = _round_value(replicates.values[0]), replicates.values[1:]
        if np.isnan(value):
            return Estimate(value=None)
        resampled, dof = np.sort(resampled[~np.isnan(resampled)]), self.surgeon_count - 1
        low = high = None
        if dof and len(resampled):
            tail = special.ndtr(np.sqrt((dof + 1) / dof) * special.stdtrit(dof, 0.025))
            index = int(tail * len(resampled))
            low, high = _round_value(resampled[index]), _round_value(resampled[-1 - index])
        count, total = replicates.count, replicates.total
        return Estimate(value=value, low=low, high=high, count=count, total=total)

    def compare_methods(
        self, model: Metrics, baselines: Mapping[str, Metrics], sample_count: int | None = None
    ) -> Comparison:
        """Return the estimates of `model` and `baselines`, with their paired differences."""

        def estimate_metrics(metrics: Metrics) -> dict[str, Estimate]:
            return {name: self.estimate_metric(values) for name, values in metrics.items()}

        def estimate_differences(metrics: Metrics) -> dict[str, Estimate]:
            return {k: self.compute_percentile_interval(model[k] - metrics[k]) for k in metrics}

        return Comparison(
            n=self.sample_count if sample_count is None else sample_count,
            n_surgeons=self.surgeon_count,
            model=estimate_metrics(model),
            baselines={name: estimate_metrics(value) for name, value in baselines.items()},
            differences={name: estimate_differences(value) for name, value in baselines.items()},
        )


def _round_value(value: float) -> float:
    return round(float(value), 6) + 0.0  # adding zero turns -0.0 into 0.0
