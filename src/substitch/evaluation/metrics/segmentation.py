"""Metrics of a predicted timeline against the labelled one.

They follow the action segmentation literature (Lea et al., CVPR 2017): only labelled frames count,
consecutive frames of one class are a segment, and background is a class like any other. `true` and
`predicted` are (frames,) indices into `Vocabulary.classes`, with `IGNORE_INDEX` where unlabelled.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from substitch.analysis.stitches import STITCH_RULE, StitchRule, count_stitches, number_stitches
from substitch.core.timeline import (
    IGNORE_INDEX,
    UNLABELLED,
    Segment,
    Timeline,
    Vocabulary,
    compute_phase_targets,
    compute_sample_times,
)
from substitch.evaluation.metrics.bootstrap import Ints

GRID_FPS = 30.0
"""Timelines are compared at this rate, so that results do not depend on an engine's own."""
_IOU_PERCENTAGES = (10, 25, 50)


def sample_classes(timeline: Timeline, vocabulary: Vocabulary, duration_s: float) -> Ints:
    """Return the (frames,) class indices of `timeline`, sampled at `GRID_FPS`."""
    return compute_phase_targets(timeline, vocabulary, compute_sample_times(duration_s, GRID_FPS))


def compute_accuracy(true: Ints, predicted: Ints) -> float:
    """Return the fraction of labelled frames that have the correct class."""
    return float(np.mean((true == predicted)[true != IGNORE_INDEX]))


def compute_confusion(true: Ints, predicted: Ints, class_count: int) -> Ints:
    """Return (true class, predicted class) counts of the frames that are labelled in both."""
    cells = (true * class_count + predicted)[(true != IGNORE_INDEX) & (predicted != IGNORE_INDEX)]
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


class _Runs(NamedTuple):
    """A run-length encoding: each segment's class, and its half-open range of frames."""

    label: Ints
    start: Ints
    end: Ints


def _encode_runs(classes: Ints, true: Ints) -> _Runs:
    """Return the segments of `classes`, after removing the frames that are unlabelled in `true`."""
    classes = classes[true != IGNORE_INDEX]
    starts = np.append(0, np.flatnonzero(classes[1:] != classes[:-1]) + 1)
    return _Runs(classes[starts], starts, np.append(starts[1:], len(classes)))


def compute_edit_score(true: Ints, predicted: Ints) -> float:
    """Return 1 minus the Levenshtein distance of the segment sequences over the longer's length."""
    shorter, longer = sorted((_encode_runs(c, true).label for c in (true, predicted)), key=len)
    row = steps = np.arange(len(longer) + 1)
    for row_index, differs in enumerate(shorter[:, None] != longer, start=1):
        best = np.concatenate(([row_index], np.minimum(row[1:] + 1, row[:-1] + differs)))
        row = np.minimum.accumulate(best - steps) + steps  # insertions, vectorized along the row
    return float(1 - row[-1] / len(longer))


def compute_segmental_f1(true: Ints, predicted: Ints) -> dict[int, float]:
    """Return the F1 of segments, for each IoU threshold in `_IOU_PERCENTAGES`.

    A predicted segment matches the true one of its class with the highest IoU, if that reaches the
    threshold. Each true segment is matched once; further matches are false positives.
    """
    truth, runs = _encode_runs(true, true), _encode_runs(predicted, true)
    start, end = runs.start[:, None], runs.end[:, None]
    intersection = np.minimum(end, truth.end) - np.maximum(start, truth.start)
    union = np.maximum(end, truth.end) - np.minimum(start, truth.start)
    iou = np.where(runs.label[:, None] == truth.label, 100 * intersection / union, 0)
    matches, best_iou = iou.argmax(axis=1), iou.max(axis=1)
    segment_count = len(truth.label) + len(runs.label)
    return {k: 2 * len(set(matches[best_iou >= k])) / segment_count for k in _IOU_PERCENTAGES}


def compute_boundary_error_s(true: Ints, predicted: Ints) -> float:
    """Return the mean time from a phase boundary to the nearest one in the other timeline.

    Both directions count equally, to penalize extra and missing boundaries. A prediction with none
    uses the ends of the labelled time instead. NaN if `true` has none.
    """
    labelled = true != IGNORE_INDEX
    valid = labelled[1:] & labelled[:-1]
    expected, actual = (np.flatnonzero(valid & (c[1:] != c[:-1])) + 1 for c in (true, predicted))
    if not len(expected):
        return np.nan
    if not len(actual):
        actual = np.flatnonzero(labelled)[[0, -1]] + np.arange(2)
    distances = np.abs(expected[:, None] - actual)
    return float((distances.min(axis=0).mean() + distances.min(axis=1).mean()) / 2 / GRID_FPS)


def compute_stitch_counts(
    truth: Timeline, predicted: Ints, vocabulary: Vocabulary, rule: StitchRule = STITCH_RULE
) -> tuple[int, int]:
    """Return the stitch counts of `truth` and, by `rule`, of `predicted` where labelled."""
    true = compute_phase_targets(truth, vocabulary, np.arange(len(predicted)) / GRID_FPS)
    classes = np.where(true == IGNORE_INDEX, len(vocabulary.classes), predicted)
    names = (*vocabulary.classes, UNLABELLED)
    timeline = tuple(
        Segment(start / GRID_FPS, stop / GRID_FPS, names[classes[start]])
        for start, stop in pairwise([*np.flatnonzero(np.diff(classes, prepend=-1)), len(classes)])
    )
    return (
        count_stitches(number_stitches(truth, vocabulary)),
        count_stitches(number_stitches(timeline, vocabulary, rule)),
    )


class SegmentationResult(NamedTuple):
    """One recording's metrics, with the counts that are pooled over recordings."""

    metrics: dict[str, float]
    confusion: Ints
    stitch_counts: tuple[int, ...]


def evaluate_segments(
    truth: Timeline, predicted: Ints, vocabulary: Vocabulary, rule: StitchRule = STITCH_RULE
) -> SegmentationResult:
    """Return every metric of one recording, which must have a labelled frame."""
    true = compute_phase_targets(truth, vocabulary, np.arange(len(predicted)) / GRID_FPS)
    stitch_counts = compute_stitch_counts(truth, predicted, vocabulary, rule)
    metrics = {
        "accuracy": compute_accuracy(true, predicted),
        "edit_score": compute_edit_score(true, predicted),
        **{f"f1_at_{iou}": f1 for iou, f1 in compute_segmental_f1(true, predicted).items()},
        "boundary_error_s": compute_boundary_error_s(true, predicted),
        "stitch_count_error": abs(stitch_counts[0] - stitch_counts[1]),
    }
    confusion = compute_confusion(true, predicted, len(vocabulary.classes))
    return SegmentationResult(metrics, confusion, stitch_counts)
