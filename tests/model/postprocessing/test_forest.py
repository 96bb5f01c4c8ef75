import numpy as np
import pytest

from substitch.model.postprocessing.forest import Forest
from substitch.model.postprocessing.forest_training import (
    export_forest,
    fit_forest,
    fit_logit_scale,
    select_features,
)

RNG = np.random.default_rng(0)
FEATURES, TEST_FEATURES = RNG.normal(size=(60, 3)), RNG.normal(size=(30, 3))
SKILL = FEATURES[:, 0] - FEATURES[:, 1] + RNG.normal(size=60) / 2
SURGEONS = [f"S{i // 2}" for i in range(60)]
DIRECTIONS = [1, -1, 0]


@pytest.fixture(scope="module")
def classifier():
    return fit_forest(FEATURES, SKILL > 0, SURGEONS, DIRECTIONS, 0, 30)


def test_stored_forests_predict_as_scikit_learn_does(classifier):
    regressor = fit_forest(FEATURES, SKILL, SURGEONS, DIRECTIONS, 0, 30)
    for fitted, expected in (
        (classifier, classifier.predict_proba(TEST_FEATURES)[:, 1]),
        (regressor, regressor.predict(TEST_FEATURES)),
    ):
        forest = Forest.from_arrays(export_forest(fitted).to_arrays(), 3)
        assert [forest.predict(row)[0] for row in TEST_FEATURES] == pytest.approx(
            expected, abs=1e-12
        )


def test_feature_contributions_sum_to_the_vote(classifier):
    forest = export_forest(classifier)
    vote, effects = forest.predict(np.array([2.0, -2.0, 0.0]))
    assert forest.value[forest.roots].mean() + effects.sum() == pytest.approx(vote)
    assert min(effects[:2]) > abs(effects[2])


def test_the_vote_is_monotonic_in_a_decreasing_feature(classifier):
    forest = export_forest(classifier)
    for first, _, third in TEST_FEATURES[:5]:
        votes = [forest.predict(np.array([first, x, third]))[0] for x in np.linspace(-3, 3, 25)]
        assert (np.diff(votes) <= 1e-12).all()


def test_the_logit_scale_is_small_unless_votes_generalize_to_held_out_surgeons():
    noise = np.repeat(np.random.default_rng(1).random(30) > 0.5, 2)
    assert fit_logit_scale(FEATURES, noise, SURGEONS, DIRECTIONS, 0) < 0.4
    assert fit_logit_scale(FEATURES, SKILL > 0, SURGEONS, DIRECTIONS, 0) > 0.9


@pytest.mark.parametrize(
    ("name", "value"), [("left", 0), ("right", 10**6), ("feature", 3), ("roots", -2)]
)
def test_trees_that_loop_or_point_outside_are_refused(classifier, name, value):
    arrays = export_forest(classifier).to_arrays()
    arrays[name][0] = value
    with pytest.raises(ValueError, match="malformed"):
        Forest.from_arrays(arrays, 3)


@pytest.mark.parametrize(
    ("directions", "initial_index", "min_gain", "expected"),
    [
        ([1, -1, 1], 0, 0.01, [True, True, False]),
        ([1, 1, 1], 0, 0.01, [True, False, False]),
        ([1, -1, 1], 2, 0.01, [True, True, True]),
        ([1, -1, 1], 0, 1.5, [True, False, False]),
    ],
    ids=["noise", "the wrong direction", "the first is always kept", "too small a gain"],
)
def test_only_informative_features_are_selected(directions, initial_index, min_gain, expected):
    selected = select_features(FEATURES, SKILL, directions, initial_index, min_gain)
    assert (selected.std(axis=0) > 0).tolist() == expected


def test_a_much_better_feature_can_replace_the_initial_one():
    selected = select_features(FEATURES, FEATURES[:, 0], [1, 1, 1], 2, 0.5, can_replace=True)
    assert (selected.std(axis=0) > 0).tolist() == [True, False, False]
