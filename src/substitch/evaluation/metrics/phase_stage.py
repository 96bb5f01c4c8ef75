"""Phase segmentation, compared with the majority-class baseline."""

from collections.abc import Sequence

import numpy as np

from substitch.core.timeline import IGNORE_INDEX, Vocabulary
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.metrics.bootstrap import Bootstrap, Ints, Mask, Metrics, divide
from substitch.evaluation.metrics.segmentation import GRID_FPS, evaluate_segments, sample_classes
from substitch.evaluation.schema import Comparison, VideoResult


class PhaseEvaluator:
    """Evaluates each labelled recording once, and aggregates over any (recordings,) `mask`."""

    def __init__(
        self, predictions: Sequence[HeldOutPrediction], vocabulary: Vocabulary, seed: int
    ) -> None:
        self._predictions, self._classes, self._seed = predictions, vocabulary.classes, seed
        self._model, truths = {}, {}
        for index, prediction in enumerate(predictions):
            true = sample_classes(prediction.truth, vocabulary, prediction.duration_s)
            if np.any(true != IGNORE_INDEX):
                predicted = sample_classes(prediction.predicted, vocabulary, prediction.duration_s)
                self._model[index] = evaluate_segments(
                    prediction.truth, predicted, vocabulary, prediction.stitch_rule
                )
                truths[index] = true
        folds = np.array([predictions[i].fold for i in truths])
        frame_counts = np.array([result.confusion.sum(axis=1) for result in self._model.values()])
        majority = {k: frame_counts[folds != k].sum(axis=0).argmax() for k in set(folds)}
        self._baseline = {
            index: evaluate_segments(
                predictions[index].truth, np.full_like(true, majority[fold]), vocabulary
            )
            for (index, true), fold in zip(truths.items(), folds, strict=True)
            if len(majority) > 1
        }

    def compare_phases(self, mask: Mask) -> Comparison | None:
        """Return the metrics of the selected recordings, or None if none is labelled."""
        if not (indices := [i for i in self._model if mask[i]]):
            return None
        bootstrap = Bootstrap([self._predictions[i].surgeon for i in indices], self._seed)
        model = _average_metrics([self._model[i].metrics for i in indices], bootstrap)
        baselines = {}
        if self._baseline:
            rows = [self._baseline[i].metrics for i in indices]
            baselines["commonest_class"] = _average_metrics(rows, bootstrap)
        confusions = np.array([self._model[i].confusion for i in indices])
        by_phase = {
            name: bootstrap.compare_methods(_evaluate_class(confusions, k, bootstrap), {}, count)
            for k, name in enumerate(self._classes)
            if (count := int(confusions[:, k].sum()))
        }
        return bootstrap.compare_methods(model, baselines).model_copy(update={"by_phase": by_phase})

    def compute_confusion_s(self, mask: Mask) -> dict[str, dict[str, float]] | None:
        """Return the confusion matrix in seconds, by true class and then predicted class."""
        if not (counts := [result.confusion for i, result in self._model.items() if mask[i]]):
            return None
        seconds = np.round(np.sum(counts, axis=0) / GRID_FPS, 2).tolist()
        rows = (dict(zip(self._classes, row, strict=True)) for row in seconds)
        return dict(zip(self._classes, rows, strict=True))

    def list_video_results(self) -> tuple[VideoResult, ...]:
        """Return each labelled recording's result, in ascending order of accuracy."""
        results = (
            VideoResult(
                video=self._predictions[index].video,
                accuracy=round(result.metrics["accuracy"], 6),
                edit_score=round(result.metrics["edit_score"], 6),
                n_stitches=result.stitch_counts[0],
                predicted_stitches=result.stitch_counts[1],
            )
            for index, result in self._model.items()
        )
        return tuple(sorted(results, key=lambda result: result.accuracy))


def _average_metrics(rows: Sequence[dict[str, float]], bootstrap: Bootstrap) -> Metrics:
    return {name: bootstrap.compute_mean([row[name] for row in rows]) for name in rows[0]}


def _evaluate_class(confusions: Ints, index: int, bootstrap: Bootstrap) -> Metrics:
    """Return one class's metrics over all frames, from (recordings, true, predicted) counts."""
    true_positives = bootstrap.sum_samples(confusions[:, index, index])
    true, predicted = (bootstrap.sum_samples(confusions.sum(axis)[:, index]) for axis in (2, 1))
    return {
        "precision": divide(true_positives, predicted),
        "recall": divide(true_positives, true),
        "f1": divide(2 * true_positives, true + predicted),
    }
