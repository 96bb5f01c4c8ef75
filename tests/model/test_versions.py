from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from substitch.core.assessment import ValidationMetrics
from substitch.core.crop import Crop
from substitch.core.errors import InputError
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.model.engines.base import ENGINE_REVISIONS, FEATURE_VERSIONS
from substitch.model.engines.registry import create_engine
from substitch.model.engines.temporal.engine import TemporalEngine
from substitch.model.engines.temporal.features import extract_features
from substitch.model.serialization import load_model
from substitch.model.training import _plan_training, compute_engine_key
from substitch.model.validation_cache import load_validation_metrics, save_validation_metrics
from substitch.study.load import load_study
from substitch.video.source import Video

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
VIDEO = Video(FORMAT_1 / "simulated.mp4")
VERSION_TABLES = pytest.mark.parametrize(
    "table", [FEATURE_VERSIONS, ENGINE_REVISIONS], ids=["feature version", "revision"]
)

# By feature version. When the features change, add an entry: never edit an existing one.
FEATURE_STATISTICS = {
    2: {
        "mean": [-0.027, 0.028, -0.001, -0.091, 0.077, -0.086, -0.083, 0.077],
        "std": [0.904, 0.677, 0.982, 0.478, 0.698, 0.69, 0.695, 0.697],
        "top_left_std": [1.005, 0.749, 0.945, 0.471, 0.736, 0.82, 0.751, 0.445],
        "early_std": [1.05, 0.819, 0.985, 0.544, 0.825, 0.774, 0.757, 0.735],
        "skew": [-0.377, -0.749, 0.891, -1.018, -0.961, 0.976],
        "speed": [0.37, 0.586, 2.459],
        "appearance": [1.107, 0.464, 0.987],
    }
}


@pytest.fixture
def model(empty_cache):
    return load_model(FORMAT_1 / "model")


def compute_statistics(features):
    """Return statistics that depend on each channel's scale, sign, layout and timing."""
    maps = features.maps.astype(np.float64)
    frame_count, row_count, column_count, _ = maps.shape
    return {
        "mean": maps.mean(axis=(0, 1, 2)),
        "std": maps.std(axis=(0, 1, 2)),
        "top_left_std": maps[:, : row_count // 2, : column_count // 2].std(axis=(0, 1, 2)),
        "early_std": maps[: frame_count // 4].std(axis=(0, 1, 2)),
        "skew": np.cbrt((maps**3).mean(axis=(0, 1, 2)))[2:],
        "speed": 10 * np.percentile(features.speed, [25, 50, 90]),
        "appearance": 5 * np.append(features.appearance[:2], features.appearance[2:].max()),
    }


def test_the_features_do_not_change_without_a_new_version(model):
    actual = compute_statistics(extract_features(VIDEO, 5, model.ensemble.pretrained))
    for name, expected in FEATURE_STATISTICS[FEATURE_VERSIONS["temporal"]].items():
        np.testing.assert_allclose(actual[name], expected, rtol=0.02, atol=0.005, err_msg=name)


@pytest.mark.parametrize("name", FEATURE_VERSIONS)
def test_each_engine_computes_the_version_that_its_models_record(name):
    engine = create_engine(Settings(engine=name), Vocabulary())
    assert engine.feature_version == FEATURE_VERSIONS[name]


def test_a_model_of_another_feature_version_is_refused(monkeypatch):
    monkeypatch.setitem(FEATURE_VERSIONS, "temporal", 99)
    with pytest.raises(InputError, match=r"(?s)feature_version 2.*version 99.*Train it again"):
        load_model(FORMAT_1 / "model")


def test_a_new_feature_version_misses_the_feature_cache(model, monkeypatch):
    first, repeated = (extract_features(VIDEO, 1, model.ensemble.pretrained) for _ in range(2))
    monkeypatch.setitem(FEATURE_VERSIONS, "temporal", 99)
    assert first == repeated != extract_features(VIDEO, 1, model.ensemble.pretrained)


def test_any_upstream_change_misses_the_score_cache(model, monkeypatch):
    ensemble, calls = model.ensemble, []
    scores = ensemble.predict_frame_scores(VIDEO)
    monkeypatch.setattr(TemporalEngine, "predict", lambda *_: calls.append(1) or scores)
    ensemble.predict_frame_scores(VIDEO)
    assert not calls
    changes = {
        "vocabulary": Vocabulary(("a", "b", "c", "driving")),
        "pretrained": {name: array + 1 for name, array in ensemble.pretrained.items()},
        "settings": Settings(temporal={"fps": 2}),
    }
    for name, value in changes.items():
        replace(ensemble, **{name: value}).predict_frame_scores(VIDEO)
    ensemble.predict_frame_scores(replace(VIDEO, crop=Crop(right=0.5)))
    for table in (FEATURE_VERSIONS, ENGINE_REVISIONS):
        monkeypatch.setitem(table, "temporal", 99)
        ensemble.predict_frame_scores(VIDEO)
    assert len(calls) == 6


@VERSION_TABLES
def test_a_new_version_misses_cached_fits_and_validation_metrics(small_study, monkeypatch, table):
    study, settings = load_study(small_study), Settings(rebalance=0.123)

    def compute_fit_key():
        engine_key = compute_engine_key(settings, study.vocabulary)
        plan = _plan_training(study.recordings, settings, study.vocabulary, engine_key)
        return plan.members[0].key

    save_validation_metrics(study, settings, ValidationMetrics(n_folds=3))
    fit_key = compute_fit_key()
    assert load_validation_metrics(study, settings).n_folds == 3
    monkeypatch.setitem(table, "temporal", 99)
    assert load_validation_metrics(study, settings) is None
    assert compute_fit_key() != fit_key
