"""The technical score, compared with baselines that use only phase and duration."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from substitch.core.timeline import Segment, Timeline, find_segment_indices
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.metrics import binary
from substitch.evaluation.metrics.baselines import predict_score_baselines
from substitch.evaluation.metrics.binary import THRESHOLD, BinarySamples
from substitch.evaluation.metrics.bootstrap import Bootstrap, Floats, Ints, Mask, Metrics
from substitch.evaluation.schema import Comparison


def _match_segment(segment: Segment, predicted: Timeline) -> Segment | None:
    """Return the scored segment of `predicted` that overlaps `segment` longest, if any does."""

    def compute_overlap_s(other: Segment) -> float:
        return min(segment.end_s, other.end_s) - max(segment.start_s, other.start_s)

    candidates = (s for s in predicted if s.p_ideal is not None and compute_overlap_s(s) > 0)
    return max(candidates, key=compute_overlap_s, default=None)


class _ScoreOutputs(NamedTuple):
    """(sub-stitches,) p_ideal of the model and of each baseline, and the model's abstentions."""

    model: Floats
    baselines: dict[str, Floats]
    abstentions: dict[str, Mask]


class ScoreEvaluator:
    """Evaluates the labelled, scored sub-stitches. Their models must predict technical scores."""

    def __init__(
        self, predictions: Sequence[HeldOutPrediction], phases: Sequence[str], seed: int
    ) -> None:
        self._seed, self._phase_names = seed, phases
        rows = [
            (index, true, rescored, _match_segment(true, prediction.predicted))
            for index, prediction in enumerate(predictions)
            for true, rescored in prediction.scored_pairs
        ]
        indices, truths, rescored, matches = zip(*rows, strict=True)
        self._recording_indices = np.array(indices)
        surgeons = np.unique([p.surgeon for p in predictions], return_inverse=True)[1]
        self._surgeons = surgeons[self._recording_indices]
        self._folds = np.array([predictions[index].fold for index in indices])
        self._phases = np.array([true.phase for true in truths])
        self._is_ideal = np.array([true.score == "ideal" for true in truths])

        missed = np.array([match is None for match in matches])
        matched = [match or true for match, true in zip(matches, truths, strict=True)]
        baselines = predict_score_baselines(truths, matched, self._folds, phases)
        self._on_true = _ScoreOutputs(
            np.array([segment.p_ideal for segment in rescored]),
            {name: p_ideal[0] for name, p_ideal in baselines.items()},
            {"unsure": np.array([segment.score == "unsure" for segment in rescored])},
        )
        # A missed sub-stitch still counts, as one that was not classified as non-ideal.
        self._on_predicted = _ScoreOutputs(
            np.array([match.p_ideal if match else THRESHOLD for match in matches]),
            {name: np.where(missed, THRESHOLD, p_ideal[1]) for name, p_ideal in baselines.items()},
            {"unsure": np.array([s.score == "unsure" for s in matched]), "missed": missed},
        )
        self._frame_rows, self._frame_p_ideal = _collect_scored_frames(predictions)

    def compare_scores(self, mask: Mask) -> dict[str, Comparison | None]:
        """Return the technical-score fields of `Results`, for a (recordings,) `mask`."""
        rows = mask[self._recording_indices]

        def compare_by_phase(compare: Callable[[Mask], Comparison | None]) -> Comparison | None:
            parts = {phase: compare(rows & (self._phases == phase)) for phase in self._phase_names}
            by_phase, overall = {k: v for k, v in parts.items() if v}, compare(rows)
            return overall and overall.model_copy(update={"by_phase": by_phase})

        comparators: dict[str, Callable[[Mask], Comparison | None]] = {
            "scores_on_true_boundaries": partial(self._compare_segments, self._on_true),
            "scores_on_predicted_boundaries": partial(self._compare_segments, self._on_predicted),
            "scores_per_frame": self._compare_frames,
        }
        return {name: compare_by_phase(compare) for name, compare in comparators.items()}

    def _compare_segments(self, outputs: _ScoreOutputs, rows: Mask) -> Comparison | None:
        if not rows.any():
            return None
        bootstrap, folds = Bootstrap(self._surgeons[rows], self._seed), self._folds[rows]
        select_samples = partial(BinarySamples.from_labels, self._is_ideal[rows])
        samples = select_samples(outputs.model[rows])
        reasons = {reason: mask[rows] for reason, mask in outputs.abstentions.items()}
        model = _compute_metrics(samples, bootstrap, folds)
        model |= binary.compute_abstention(samples, bootstrap, **reasons)
        baselines = {
            name: _compute_metrics(select_samples(p_ideal[rows]), bootstrap, folds)
            for name, p_ideal in outputs.baselines.items()
        }
        update = {"reliability": binary.compute_reliability(samples, bootstrap)}
        return bootstrap.compare_methods(model, baselines).model_copy(update=update)

    def _compare_frames(self, rows: Mask) -> Comparison | None:
        """Evaluate the engine's uncalibrated output for each frame."""
        frame_mask = rows[self._frame_rows]
        if not len(indices := self._frame_rows[frame_mask]):
            return None
        frames = BinarySamples.from_labels(self._is_ideal[indices], self._frame_p_ideal[frame_mask])
        bootstrap = Bootstrap(self._surgeons[indices], self._seed)
        model = _compute_metrics(frames, bootstrap, self._folds[indices])
        # A baseline is constant over a sub-stitch, so one weighted row replaces all its frames.
        indices, frame_counts = np.unique(indices, return_counts=True)
        ideal, folds = 1.0 * frame_counts * self._is_ideal[indices], self._folds[indices]
        non_ideal, bootstrap = frame_counts - ideal, Bootstrap(self._surgeons[indices], self._seed)
        baselines = {
            name: _compute_metrics(BinarySamples(ideal, non_ideal, p[indices]), bootstrap, folds)
            for name, p in self._on_true.baselines.items()
        }
        return bootstrap.compare_methods(model, baselines, len(frames.p_yes))


def _compute_metrics(samples: BinarySamples, bootstrap: Bootstrap, folds: Ints) -> Metrics:
    aucs = binary.compute_aucs(samples, bootstrap, folds)
    return aucs | binary.compute_classification_metrics(samples, bootstrap, positive_label=False)


def _collect_scored_frames(predictions: Sequence[HeldOutPrediction]) -> tuple[Ints, Floats]:
    """Return each scored frame's sub-stitch index, counted over all recordings, and its p_ideal."""
    rows, probabilities, offset = [], [], 0
    for prediction in predictions:
        scored = tuple(segment for segment in prediction.truth if segment.is_scored)
        if scored and prediction.scores.ideal is not None:
            indices = find_segment_indices(scored, prediction.scores.times_s)
            rows.append(indices[indices >= 0] + offset)
            probabilities.append(prediction.scores.ideal[indices >= 0])
        offset += len(scored)
    # The AUC's cost grows with the count of distinct values. Rounding down moves no frame across
    # `THRESHOLD`.
    rounded = np.floor(np.concatenate(probabilities, dtype=np.float64) * 1e4) / 1e4
    return np.concatenate(rows), rounded
