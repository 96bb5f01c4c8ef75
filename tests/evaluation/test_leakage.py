"""With shuffled scores and levels, nothing can be learnt, and the metrics must be at chance level.

The engine here memorizes its training videos' labels, so any leak would show.
"""

from dataclasses import replace

import numpy as np
import pytest

from substitch.core.frame_scores import FrameScores
from substitch.core.settings import Settings
from substitch.core.timeline import (
    compute_ideal_targets,
    compute_phase_targets,
    compute_sample_times,
)
from substitch.evaluation import cross_validation
from substitch.evaluation.assembly import build_evaluation
from substitch.evaluation.splits import choose_folds
from substitch.jobs import executor
from substitch.model import ensemble, training
from substitch.model.postprocessing import forest_training
from substitch.simulator.cohort import write_study
from substitch.study.load import load_study

FPS = 4.0
SETTINGS = Settings(inner_folds=2)


class MemorizingEngine:
    """Returns training videos' scores exactly, and a weak signal of the truth for others."""

    is_single_threaded = True

    def __init__(self, study):
        self.vocabulary = study.vocabulary
        self.true_timelines = {r.video.digest: r.timeline for r in study.recordings}

    def compute_training_key(self):
        return "memoriser"

    def get_pretrained_weights(self):
        return {}

    def estimate_cost(self, fits):
        return None

    def prepare(self, video):
        pass

    def fit(self, examples, seed, scratch):
        return {
            e.video.digest: compute_ideal_targets(
                e.timeline, compute_sample_times(e.video.info.duration_s, FPS)
            )
            for e in examples
        }

    def predict(self, members, video):
        duration_s, timeline = video.info.duration_s, self.true_timelines[video.digest]
        times_s = compute_sample_times(duration_s, FPS)
        memorized = members[0].get(video.digest)
        ideal = 0.3 + 0.4 * (compute_ideal_targets(timeline, times_s) == 1)
        if memorized is not None:
            ideal = 0.01 + 0.98 * (memorized == 1)
        phase = np.eye(5, dtype=np.float32)[
            compute_phase_targets(timeline, self.vocabulary, times_s)
        ]
        return FrameScores(FPS, duration_s, phase, ideal.astype(np.float32), np.ones(8, np.float32))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_study(
        directory, surgeon_count=24, recordings_per_surgeon=1, stitch_count=3, size=(64, 48), fps=1
    )
    study = load_study(directory)
    with pytest.MonkeyPatch.context() as patch:
        for module in (training, ensemble):
            patch.setattr(module, "create_engine", lambda *_: MemorizingEngine(study))
        patch.setattr(executor, "get_worker_environments", lambda **_: [{}])
        patch.setattr(forest_training, "TREE_COUNT", 25)
        patch.setattr(forest_training, "QUICK_TREE_COUNT", 10)
        yield study


def shuffle_labels(study, seed):
    rng, recordings = np.random.default_rng(seed), study.recordings
    scores = iter(rng.permutation([s.score for r in recordings for s in r.timeline if s.is_scored]))
    sources = (recordings[i] for i in rng.permutation(len(recordings)))
    permuted = (
        replace(
            r,
            timeline=tuple(
                replace(s, score=str(next(scores))) if s.is_scored else s for s in r.timeline
            ),
            level=source.level,
            rating=source.rating,
        )
        for r, source in zip(recordings, sources, strict=True)
    )
    return replace(study, recordings=tuple(permuted))


def compute_metrics(study):
    """Return the AUC of scores and of proficiency, and the rating's Spearman, with the findings."""
    folds = choose_folds(study, 3, 0, frozen=False)
    predictions, models = cross_validation.cross_validate(study, folds, SETTINGS)
    evaluation = build_evaluation(study, predictions, SETTINGS, models)
    results = evaluation.overall
    values = (
        results.scores_on_true_boundaries.model["auc"].value,
        results.proficiency_per_video.model["auc"].value,
        results.rating.model["spearman"].value,
    )
    return values, [finding.outcome for finding in evaluation.findings[1:]]


def test_true_scores_and_levels_are_learnt(study):
    values, _ = compute_metrics(study)
    assert min(values) > 0.7


def test_shuffled_scores_and_levels_fall_to_chance(study):
    values, outcomes = zip(
        *(compute_metrics(shuffle_labels(study, seed)) for seed in range(6)), strict=True
    )
    scores, levels, ratings = np.mean(values, axis=0)
    assert scores == pytest.approx(0.5, abs=0.05)
    assert levels == pytest.approx(0.5, abs=0.12)
    assert ratings == pytest.approx(0, abs=0.2)
    assert np.sum(np.array(outcomes) == "better") <= 1


def test_a_leak_would_be_caught(study, monkeypatch):
    def fit_on_all_recordings(study, groups, settings, slurm):
        return training.fit_models(study, [study.recordings], settings) * len(groups)

    monkeypatch.setattr(cross_validation, "fit_models", fit_on_all_recordings)
    scores, *_ = compute_metrics(shuffle_labels(study, 0))[0]
    assert abs(scores - 0.5) > 0.2
