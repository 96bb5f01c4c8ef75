"""The technical score of each sub-stitch, from its mean frame logit and its duration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import expit
lazy from sklearn.linear_model import LogisticRegression

from substitch.core.frame_scores import FrameScores, get_frame_slice
from substitch.core.record import Record
from substitch.core.timeline import Score, Segment, Timeline, Vocabulary, find_scorable_phases
from substitch.model.postprocessing.probability import compute_clipped_logit, is_unsure


class TechnicalScorer(Record):
    """Logistic regression, with (intercept, mean logit, log duration) `weights` for each phase.

    A phase whose weights are None was not trained, and gets no score.
    """

    weights: tuple[tuple[float, ...] | None, ...]

    def remove_calibration(self) -> Self:
        """Return a scorer of the same phases that passes the engine's mean logit through."""
        return type(self)(weights=tuple(row and (0.0, 1.0, 0.0) for row in self.weights))

    def score_segments(
        self, scores: FrameScores, timeline: Timeline, vocabulary: Vocabulary
    ) -> Timeline:
        """Return `timeline` with its scores replaced by predicted ones."""
        phases, features = _compute_features(scores, timeline, vocabulary)
        weights = np.array([row or (np.nan,) * 3 for row in self.weights])[phases]
        p_ideal = iter(expit(weights[:, 0] + (weights[:, 1:] * features).sum(axis=1)).tolist())
        return tuple(_set_score(s, next(p_ideal) if s.is_action else np.nan) for s in timeline)


def _set_score(segment: Segment, p_ideal: float) -> Segment:
    """Return `segment` with the score of `p_ideal`, or with none if that is NaN."""
    if np.isnan(p_ideal):
        return replace(segment, score=None, p_ideal=None)
    p_ideal = round(p_ideal, 4)
    score: Score = "unsure" if is_unsure(p_ideal) else "ideal" if p_ideal > 0.5 else "non-ideal"
    return replace(segment, score=score, p_ideal=p_ideal)


def _compute_features(
    scores: FrameScores, timeline: Timeline, vocabulary: Vocabulary
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return each sub-stitch's phase index, and its (mean logit, log duration) row."""
    assert scores.ideal is not None
    actions = [segment for segment in timeline if segment.is_action]
    logits = compute_clipped_logit(scores.ideal)
    rows = [(logits[get_frame_slice(s, scores)].mean(), np.log(s.duration_s)) for s in actions]
    phases = np.array([vocabulary.phases.index(segment.phase) for segment in actions], np.int64)
    return phases, np.array(rows).reshape(len(actions), 2)


def fit_scorer(
    scores: Sequence[FrameScores], labels: Sequence[Timeline], vocabulary: Vocabulary
) -> TechnicalScorer | None:
    """Fit each phase whose scores have both classes. Return None if there is no such phase."""
    samples = [pair for pair in zip(scores, labels, strict=True) if pair[0].ideal is not None]
    actions = [segment for _, timeline in samples for segment in timeline if segment.is_action]
    if not (scorable := find_scorable_phases(actions)):
        return None
    is_scored = np.array([s.is_scored and s.phase in scorable for s in actions], bool)
    is_ideal = np.array([segment.score == "ideal" for segment in actions], bool)[is_scored]
    per_sample = [_compute_features(*sample, vocabulary) for sample in samples]
    phases, features = (np.concatenate(part)[is_scored] for part in zip(*per_sample, strict=True))
    one_hot = np.eye(len(vocabulary.phases))[phases]
    means = (one_hot.T @ features + features.mean(axis=0)) / (one_hot.sum(axis=0)[:, None] + 1)
    std = (features - means[phases]).std(axis=0) + 1e-6
    standardized = (features - means[phases]) / std
    # Partial pooling: scaling the phase interactions down penalizes them more than shared slopes.
    shrinkage = 0.3
    interactions = shrinkage * (one_hot[:, :, None] * standardized[:, None]).reshape(
        len(phases), -1
    )
    design = np.hstack([3 * one_hot, standardized, interactions])
    regression = LogisticRegression(alpha=1 / 0.3, max_iter=1000).fit(design, is_ideal)
    offsets, shared, deviations = np.split(regression.coef_[0], np.cumsum([len(means), len(std)]))
    slopes = (shared + shrinkage * deviations.reshape(means.shape)) / std
    intercepts = regression.intercept_[0] + 3 * offsets - (slopes * means).sum(axis=1)
    rows = zip(vocabulary.phases, np.column_stack([intercepts, slopes]).tolist(), strict=True)
    return TechnicalScorer(weights=tuple(row if phase in scorable else None for phase, row in rows))
