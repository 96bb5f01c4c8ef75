"""Cohen's kappa between raters, and between the model and the raters."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from substitch.core.identity import normalize_person_name
from substitch.core.timeline import (
    IGNORE_INDEX,
    Timeline,
    Vocabulary,
    compute_ideal_targets,
    compute_phase_targets,
    compute_sample_times,
    find_segment_indices,
)
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.metrics.binary import THRESHOLD
from substitch.evaluation.metrics.bootstrap import Bootstrap, Floats, Ints, Replicates, divide
from substitch.evaluation.metrics.segmentation import GRID_FPS, compute_confusion
from substitch.evaluation.schema import Agreement
from substitch.storage.digest import compute_cache_key

type _Sampler = Callable[[Timeline, Floats], Ints]
"""Returns a timeline's class index at each of (frames,) times in seconds."""


def compute_agreement(
    predictions: Sequence[HeldOutPrediction], vocabulary: Vocabulary, seed: int
) -> dict[str, Agreement]:
    """Return the agreement on "phases" and on "scores", where two raters labelled one frame."""

    def sample_phases(timeline: Timeline, times_s: Floats) -> Ints:
        return compute_phase_targets(timeline, vocabulary, times_s)

    scored = [p for p in predictions if any(s.p_ideal is not None for s in p.predicted)]
    class_count = len(vocabulary.classes)
    results = {
        "phases": _compare_raters(predictions, sample_phases, sample_phases, class_count, seed),
        "scores": _compare_raters(scored, compute_ideal_targets, _sample_scores, 2, seed),
    }
    return {name: result for name, result in results.items() if result}


def _sample_scores(timeline: Timeline, times_s: Floats) -> Ints:
    """Return 0 where the model classifies a sub-stitch as non-ideal, and 1 at all other times."""
    ideal = [s.p_ideal is None or s.p_ideal >= THRESHOLD for s in timeline]
    return np.array([*ideal, True], dtype=np.int64)[find_segment_indices(timeline, times_s)]


def _compute_sort_keys(predictions: Sequence[HeldOutPrediction]) -> dict[str, str]:
    """Return a checksum of each rater's labels, by normalized name.

    Pooled kappa depends on which rater of a pair indexes the confusion matrix's rows. The order
    must therefore be the same in every video, and must not change when a rater is renamed.
    """
    timelines = defaultdict(list)
    for prediction in predictions:
        for name, timeline in prediction.raters.items():
            timelines[normalize_person_name(name)].append(timeline)
    return {name: compute_cache_key(labels) for name, labels in timelines.items()}


def _compare_raters(
    predictions: Sequence[HeldOutPrediction],
    sample_rater: _Sampler,
    sample_model: _Sampler,
    class_count: int,
    seed: int,
) -> Agreement | None:
    surgeons, confusions, sort_keys = [], [], _compute_sort_keys(predictions)
    for prediction in (p for p in predictions if len(p.raters) > 1):
        times_s = compute_sample_times(prediction.duration_s, GRID_FPS)
        predicted = sample_model(prediction.predicted, times_s)
        names = sorted(prediction.raters, key=lambda name: sort_keys[normalize_person_name(name)])
        labels = [sample_rater(prediction.raters[name], times_s) for name in names]
        inter_rater, with_model = np.zeros((2, class_count, class_count))
        for first, second in combinations(labels, 2):
            inter_rater += compute_confusion(first, second, class_count)
            is_shared = (first != IGNORE_INDEX) & (second != IGNORE_INDEX)
            for rater in (first, second):
                with_model += compute_confusion(rater[is_shared], predicted[is_shared], class_count)
        if inter_rater.any():
            surgeons.append(prediction.surgeon)
            confusions.append((inter_rater, with_model))
    if not surgeons:
        return None
    bootstrap = Bootstrap(surgeons, seed)
    raters, model = (_compute_kappa(counts, bootstrap) for counts in np.stack(confusions, axis=1))
    return Agreement(
        n_recordings=len(surgeons),
        raters=bootstrap.estimate_metric(raters),
        model=bootstrap.estimate_metric(model),
        difference=bootstrap.compute_percentile_interval(model - raters),
    )


def _compute_kappa(confusions: Floats, bootstrap: Bootstrap) -> Replicates:
    """Return Cohen's kappa over all frames, from (recordings, classes, classes) counts."""
    observed = bootstrap.sum_samples(np.trace(confusions, axis1=1, axis2=2))
    first, second = (bootstrap.sum_samples(confusions.sum(axis=axis)) for axis in (2, 1))
    frame_count, expected = first.sum(axis=1), (first * second).sum(axis=1)
    return divide(observed * frame_count - expected, frame_count**2 - expected)
