"""The baselines that a model is compared with. Each is fitted on the training folds alone.

They are as strong as their inputs allow, since a weak baseline overstates the model's advantage.
"""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from substitch.analysis.metrics import AttemptMetrics
from substitch.core.settings import Settings
from substitch.core.timeline import Segment
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.metrics.bootstrap import Floats, Ints, Mask
from substitch.model.postprocessing.proficiency import ProficiencySample, fit_proficiency_model

LEVEL, RATING = 0, 1
"""The columns of proficiency targets and predictions."""

type Learner = Callable[[Ints, Ints], Floats]
"""Maps training and test indices of recordings to (test, 2) p_proficient and rating, or NaN."""


def predict_score_baselines(
    labelled: Sequence[Segment], matched: Sequence[Segment], folds: Ints, phases: Sequence[str]
) -> dict[str, Floats]:
    """Return each baseline's held-out p_ideal, (2, sub-stitches): for `labelled`, then `matched`.

    Args:
        labelled: The scored sub-stitches.
        matched: For each, the predicted segment that overlaps it most.
        folds: Each one's fold. With a single fold there are no baselines.
        phases: The study's phases.
    """
    if len(set(folds)) < 2:
        return {}
    ideal = np.array([segment.score == "ideal" for segment in labelled])
    inputs = np.stack([_build_features(segments, phases) for segments in (labelled, matched)])
    one_hot = inputs[..., : len(phases)]
    prior, by_phase, with_duration = np.empty((3, 2, len(labelled)))
    for fold in np.unique(folds):
        test, train = folds == fold, folds != fold
        prior[:, test] = with_duration[:, test] = rate = ideal[train].mean()
        # A pseudo-count at the overall rate keeps a rare phase's rate away from 0 and 1.
        rates = (ideal[train] @ one_hot[0, train] + rate) / (one_hot[0, train].sum(axis=0) + 1)
        by_phase[:, test] = one_hot[:, test] @ rates
        if 0 < rate < 1:
            regression = _fit_logistic_regression(inputs[0, train], ideal[train])
            with_duration[:, test] = [regression.predict_proba(x[test])[:, 1] for x in inputs]
    return {"commonest_class": prior, "phase": by_phase, "phase_and_duration": with_duration}


def _build_features(segments: Sequence[Segment], phases: Sequence[str]) -> Floats:
    """Return the one-hot phase, the log duration and their interaction, for each segment."""
    one_hot = np.array([segment.phase for segment in segments])[:, None] == np.array(phases)
    log_duration = np.log([[segment.duration_s] for segment in segments])
    return np.hstack([one_hot, log_duration, one_hot * log_duration])


def _fit_logistic_regression(inputs: Floats, truth: Mask) -> LogisticRegression:
    # There are few inputs, so the penalty only has to keep weights finite for separable classes.
    return LogisticRegression(alpha=0.1, solver="newton-cholesky").fit(inputs, truth)


def build_targets(predictions: Sequence[HeldOutPrediction]) -> Floats:
    """Return (recordings, 2): 1 for proficient or 0 for trainee, and the rating. NaN is unknown."""
    rows = [(p.level and p.level == "proficient", p.rating) for p in predictions]
    return np.array(rows, dtype=np.float64)


def create_constant_learner(predictions: Sequence[HeldOutPrediction]) -> Learner:
    """Return a learner that predicts the fraction of proficient videos and the median rating."""
    targets = build_targets(predictions)

    def fit_predict(train: Ints, test: Ints) -> Floats:
        levels, ratings = (column[~np.isnan(column)] for column in targets[train].T)
        prior = levels.mean() if len(levels) else np.nan
        return np.tile([prior, np.median(ratings) if len(ratings) else np.nan], (len(test), 1))

    return fit_predict


def create_stopwatch_learner(predictions: Sequence[HeldOutPrediction]) -> Learner:
    """Return a learner whose only input is the time to completion.

    That is the video's duration, or the span of its labelled sub-stitches, whichever correlates
    better with the training targets, divided by the task's geometric mean. Logistic regression on
    its logarithm gives the level, and linear regression the rating.
    """
    targets, fallback = build_targets(predictions), create_constant_learner(predictions)
    log_times = np.log([[p.duration_s, _compute_working_time_s(p)] for p in predictions])
    tasks = np.unique([p.task or "" for p in predictions], return_inverse=True)[1]

    def fit_predict(train: Ints, test: Ints) -> Floats:
        means = np.tile(log_times[train].mean(axis=0), (len(predictions), 1))
        for task in np.unique(tasks[train]):
            means[tasks == task] = log_times[train[tasks[train] == task]].mean(axis=0)
        predicted = fallback(train, test)
        for column, target in enumerate(targets.T):
            known = train[~np.isnan(target[train])]
            if (times := _select_feature(log_times - means, target, known)) is None:
                continue
            if column == LEVEL:
                regression = _fit_logistic_regression(times[known, None], target[known] == 1)
                predicted[:, LEVEL] = regression.predict_proba(times[test, None])[:, 1]
            else:
                ratings = np.polyval(np.polyfit(times[known], target[known], 1), times[test])
                predicted[:, RATING] = ratings.clip(target[known].min(), target[known].max())
        return predicted

    return fit_predict


def _compute_working_time_s(prediction: HeldOutPrediction) -> float:
    actions = [segment for segment in prediction.truth if segment.is_action]
    return actions[-1].end_s - actions[0].start_s if actions else prediction.duration_s


def _select_feature(features: Floats, target: Floats, rows: Ints) -> Floats | None:
    """Return the column most correlated with `target` over `rows`, at unit variance, if any."""
    if len(set(target[rows])) < 2:
        return None
    scaled = [column / std for column in features.T if (std := column[rows].std()) > 1e-9]
    return max(scaled, key=lambda x: abs(np.cov(x[rows], target[rows])[0, 1]), default=None)


def create_forest_learner(
    predictions: Sequence[HeldOutPrediction],
    metrics: Sequence[AttemptMetrics],
    settings: Settings,
    *,
    quick: bool = False,
) -> Learner:
    """Return a learner that fits the proficiency model to each recording's `metrics`.

    A recording with empty `metrics` is excluded from training, and predicted as a typical attempt.
    A `quick` forest is smaller and uncalibrated, which is sufficient for ranking.
    """
    samples = [
        ProficiencySample(features, p.surgeon, p.task, p.level, p.rating)
        for features, p in zip(metrics, predictions, strict=True)
    ]

    def fit_predict(train: Ints, test: Ints) -> Floats:
        training_samples = [samples[i] for i in train if metrics[i]]
        tasks = {sample.task for sample in training_samples}
        by_task = len(tasks) > 1 and all(tasks) and all(samples[i].task in tasks for i in test)
        model = fit_proficiency_model(
            training_samples, settings.seed, settings.forest_inputs, by_task=by_task, quick=quick
        )
        if model is None:
            return np.full((len(test), 2), np.nan)
        verdicts = (model.predict_proficiency(metrics[i], samples[i].task) for i in test)
        return np.array([(v.p_proficient, v.rating) for v in verdicts], dtype=np.float64)

    return fit_predict
