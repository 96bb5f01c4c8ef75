"""Proficiency level and rating: forests over attempt metrics, normalized by task medians."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import expit

from substitch.analysis.metrics import AttemptMetrics
from substitch.core.assessment import (
    FeatureContribution,
    OptionalStage,
    Proficiency,
    ReferenceRange,
)
from substitch.core.record import Record
from substitch.core.timeline import Level
from substitch.model.postprocessing.forest import Forest
from substitch.model.postprocessing.probability import compute_vote_logit, is_unsure
lazy from substitch.model.postprocessing import forest_training

ANY_TASK = ""
_MIN_SURGEONS_PER_LEVEL = 2
_MIN_RATED_SURGEONS = 3
_CANDIDATE_FEATURES = ("time_s", "moves", "ideal_rate", "speed", "path", "unclear_s")
"""The metrics that feature selection chooses from, with the setting `forest_inputs="few"`."""


@dataclass(frozen=True)
class ProficiencySample:
    """A training recording's metrics, with its targets."""

    metrics: AttemptMetrics
    surgeon: str
    task: str | None = None
    level: Level | None = None
    rating: float | None = None


class ProficiencyParameters(Record):
    """The parameters of a `ProficiencyModel`, besides its trees.

    Attributes:
        feature_names: The metrics that the forests read, in column order.
        task_medians: Each task's median of each feature, by which that feature is divided.
        logit_scale: The calibration factor (inverse temperature) on the logit of the forest's vote.
        probability_floor: The minimum distance of a probability from 0 and 1. A few surgeons
            cannot show that a forest is almost never wrong.
    """

    feature_names: tuple[str, ...]
    task_medians: dict[str, tuple[float, ...]]
    logit_scale: float = 1.0
    probability_floor: float = 0.0

    def calibrate_vote(self, vote: float) -> float:
        """Return the calibrated probability of the level "proficient"."""
        probability = float(expit(self.logit_scale * compute_vote_logit(vote)))
        return round(self.probability_floor + (1 - 2 * self.probability_floor) * probability, 4)

    def build_features(self, metrics: AttemptMetrics, task: str | None) -> NDArray[np.float64]:
        """Return the normalized feature vector. A missing metric is imputed as the median."""
        medians = self.task_medians.get(ANY_TASK) or self.task_medians[task or ANY_TASK]
        pairs = zip(self.feature_names, medians, strict=True)
        return np.array([metrics[k].value / median if k in metrics else 1.0 for k, median in pairs])


@dataclass(frozen=True)
class ProficiencyModel:
    """The forests, under "level" and "rating", that a study had enough surgeons to train."""

    parameters: ProficiencyParameters
    forests: Mapping[str, Forest]

    def predict_proficiency(
        self,
        metrics: AttemptMetrics,
        task: str | None,
        reference_ranges: Mapping[str, ReferenceRange] | None = None,
    ) -> Proficiency:
        """Return the level, the rating and the five largest feature contributions."""
        features = self.parameters.build_features(metrics, task)
        regressor = self.forests.get("rating")
        rating = round(regressor.predict(features)[0], 2) if regressor else None
        if "level" not in self.forests:
            return Proficiency(level=None, p_proficient=None, rating=rating)
        vote, effects = self.forests["level"].predict(features)
        p = self.parameters.calibrate_vote(vote)
        contributions = (
            FeatureContribution(
                label=metrics[name].label,
                unit=metrics[name].unit,
                value=round(metrics[name].value, 4),
                proficient=(reference_ranges or {}).get(name),
                effect=round(effect, 4),
            )
            for name, effect in zip(self.parameters.feature_names, effects.tolist(), strict=True)
            if name in metrics and effect
        )
        return Proficiency(
            level="unsure" if is_unsure(p) else "proficient" if p > 0.5 else "trainee",
            p_proficient=p,
            rating=rating,
            reasons=tuple(sorted(contributions, key=lambda item: -abs(item.effect))[:5]),
        )


def find_untrainable_stages(samples: Sequence[ProficiencySample]) -> dict[OptionalStage, str]:
    """Return a message for "level" and for "rating", if `samples` have too few surgeons for it."""
    proficient = len({sample.surgeon for sample in samples if sample.level == "proficient"})
    trainees = len({sample.surgeon for sample in samples if sample.level == "trainee"})
    rated = len({sample.surgeon for sample in samples if sample.rating is not None})
    messages: dict[OptionalStage, str] = {}
    if min(proficient, trainees) < _MIN_SURGEONS_PER_LEVEL:
        messages["level"] = (
            f"The proficiency verdict was left out: it needs at least {_MIN_SURGEONS_PER_LEVEL} "
            f"surgeons at each level, and there are {proficient} proficient and {trainees} trainee."
        )
    if rated < _MIN_RATED_SURGEONS:
        messages["rating"] = (
            f"The rating was left out: it needs at least {_MIN_RATED_SURGEONS} surgeons with "
            f"ratings, and there are {rated}."
        )
    return messages


def mark_used_samples(samples: Sequence[ProficiencySample]) -> list[bool]:
    """Return whether a forest or a reference range would be fitted to each sample's targets."""
    untrainable = find_untrainable_stages(samples)
    proficient = {sample.surgeon for sample in samples if sample.level == "proficient"}
    return [
        (sample.level is not None and "level" not in untrainable)
        or (sample.rating is not None and "rating" not in untrainable)
        or (sample.level == "proficient" and len(proficient) >= _MIN_SURGEONS_PER_LEVEL)
        for sample in samples
    ]


def fit_proficiency_model(
    samples: Sequence[ProficiencySample],
    seed: int,
    feature_set: Literal["few", "all"] = "few",
    *,
    by_task: bool = False,
    quick: bool = False,
) -> ProficiencyModel | None:
    """Fit the forests that there are enough surgeons for, or return None if there are neither.

    With `by_task`, each sample must have a task, and is normalized by that task's medians.
    With `quick`, the forests have fewer trees and their votes are not calibrated.
    """
    if len(untrainable := find_untrainable_stages(samples)) == 2:
        return None
    metrics = {name: metric for sample in samples for name, metric in sample.metrics.items()}
    names = [k for k in sorted(metrics) if feature_set == "all" or k in _CANDIDATE_FEATURES]
    directions = [metrics[name].direction for name in names]
    tasks = sorted({sample.task or ANY_TASK for sample in samples}) if by_task else [ANY_TASK]
    medians = {task: tuple(_compute_median(samples, task, k) for k in names) for task in tasks}
    parameters = ProficiencyParameters(feature_names=tuple(names), task_medians=medians)
    tree_count = forest_training.QUICK_TREE_COUNT if quick else forest_training.TREE_COUNT
    forests = {}
    for stage in ("level", "rating"):
        if stage in untrainable:
            continue
        labelled = [sample for sample in samples if getattr(sample, stage) is not None]
        features = np.array([parameters.build_features(s.metrics, s.task) for s in labelled])
        surgeons = [sample.surgeon for sample in labelled]
        if stage == "level":  # always includes the time, which is the baseline's only input
            target = np.array([sample.level == "proficient" for sample in labelled])
            initial, min_gain = "time_s", 0.02
        else:  # a change must gain one standard error of Fisher's z
            target = np.array([sample.rating for sample in labelled], np.float64)
            initial = "unclear_s" if "unclear_s" in names else "time_s"
            min_gain = max(len(set(surgeons)) - 3, 1) ** -0.5
        selector = partial(
            forest_training.select_features,
            directions=directions,
            initial_index=None if feature_set == "all" else names.index(initial),
            min_gain=min_gain,
            can_replace=stage == "rating",
        )
        arguments = target, surgeons, directions, seed
        estimator = forest_training.fit_forest(selector(features, target), *arguments, tree_count)
        forests[stage] = forest_training.export_forest(estimator)
        if stage == "level" and not quick:
            scale = forest_training.fit_logit_scale(features, *arguments, selector)
            floor = 0.5 / (len(set(surgeons)) + 1)  # Jeffreys' error rate, given no errors
            calibration = {"logit_scale": scale, "probability_floor": floor}
            parameters = parameters.model_copy(update=calibration)
    return ProficiencyModel(parameters, forests)


def _compute_median(samples: Sequence[ProficiencySample], task: str, name: str) -> float:
    """Return the median of metric `name` within `task`, or 1 where that is undefined or 0."""
    group = [s for s in samples if task in (ANY_TASK, s.task) and name in s.metrics]
    return float(np.median([sample.metrics[name].value for sample in group] or [1.0])) or 1.0


def compute_reference_ranges(
    samples: Sequence[ProficiencySample],
) -> dict[str, dict[str, ReferenceRange]]:
    """Return the proficient group's range of each metric, for each task and for `ANY_TASK`."""
    return compute_ranges_by_task(
        [
            RangeSample(s.surgeon, s.task, {name: [m.value] for name, m in s.metrics.items()})
            for s in samples
            if s.level == "proficient"
        ]
    )


@dataclass(frozen=True)
class RangeSample:
    """One proficient recording, with one or more `values` of each metric."""

    surgeon: str
    task: str | None
    values: Mapping[str, Sequence[float]]


def compute_ranges_by_task(samples: Sequence[RangeSample]) -> dict[str, dict[str, ReferenceRange]]:
    """Return the range of each metric over `samples`, for each task and for `ANY_TASK`.

    A range needs several surgeons, so that it discloses no individual's data.
    """
    ranges: dict[str, dict[str, ReferenceRange]] = {}
    for task in sorted({ANY_TASK, *(sample.task or ANY_TASK for sample in samples)}):
        group = [sample for sample in samples if task in (ANY_TASK, sample.task)]
        for name in sorted({name for sample in group for name in sample.values}):
            measured = [sample for sample in group if name in sample.values]
            if len({sample.surgeon for sample in measured}) >= _MIN_SURGEONS_PER_LEVEL:
                values = [*sample.values[name] for sample in measured]
                low, high = np.percentile(values, [10, 90]).round(4).tolist()
                ranges.setdefault(task, {})[name] = ReferenceRange(low=low, high=high)
    return ranges
