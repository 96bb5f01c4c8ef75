import numpy as np
import pytest
from scipy.stats import binomtest

from substitch.evaluation.metrics.bootstrap import Bootstrap


def compute_interval(surgeons, values, seed=0):
    bootstrap = Bootstrap(surgeons, seed)
    estimate = bootstrap.estimate_metric(bootstrap.compute_mean(values))
    return estimate.low, estimate.high


def test_more_samples_of_the_same_surgeons_do_not_narrow_an_interval():
    surgeons, values = np.arange(8), np.random.default_rng(0).random(8)
    assert compute_interval(surgeons.repeat(500), values.repeat(500)) == compute_interval(
        surgeons, values
    )


def test_intervals_approach_nominal_coverage_with_only_eight_surgeons():
    rng, surgeons = np.random.default_rng(0), np.arange(8).repeat(5)
    studies = rng.normal(size=(1000, 8))[:, surgeons] + rng.normal(size=(1000, 40))
    covered = [
        low < 0 < high for low, high in (compute_interval(surgeons, study) for study in studies)
    ]
    assert 0.92 < np.mean(covered) < 0.97  # plain percentile intervals reach 0.89


def test_differences_are_paired():
    bootstrap, values = Bootstrap(np.arange(8), 0), np.arange(8.0)
    result = bootstrap.compare_methods(
        {"m": bootstrap.compute_mean(values + 0.1)}, {"b": {"m": bootstrap.compute_mean(values)}}
    )
    assert result.model["m"].high - result.model["m"].low > 2
    difference = result.differences["b"]["m"]
    assert (difference.low, difference.high) == pytest.approx((0.1, 0.1))


def test_the_seed_determines_the_resamples():
    surgeons, values = np.arange(20), np.random.default_rng(0).random(20)
    assert compute_interval(surgeons, values, 1) == compute_interval(surgeons, values, 1)
    assert compute_interval(surgeons, values, 1) != compute_interval(surgeons, values, 2)


def test_a_perfect_result_gets_the_exact_binomial_interval():
    bootstrap, proficient = Bootstrap(np.arange(8).repeat(5), 0), np.arange(40) < 20
    perfect = bootstrap.estimate_metric(bootstrap.compute_proportion(proficient, proficient))
    assert (perfect.low, perfect.high) == pytest.approx(binomtest(4, 4).proportion_ci(), abs=1e-6)
    assert compute_interval(np.arange(8), np.ones(8)) == (None, None)


def test_one_surgeon_has_no_interval_and_all_nan_has_no_value():
    assert compute_interval(["S01"] * 3, [1, 2, 3]) == (None, None)
    bootstrap = Bootstrap(["S01", "S02"], 0)
    assert bootstrap.estimate_metric(bootstrap.compute_mean([np.nan, np.nan])).value is None
