"""Joins labels that are samples of a phase, one for each frame, into whole sub-stitches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from substitch.core.errors import Problem
from substitch.formats.label_set import Label, LabelSet
from substitch.formats.names import format_count

_MAX_INSTANT_S = 0.21
"""One frame at 5 fps. No sub-stitch is this short."""
_MAX_MARKER_S = 0.11
"""One frame at 10 fps: the longest label in seconds that is taken to mark a point in time."""
_MAX_PERIOD_S = 1.05
"""The longest sampling period: one row for each second."""
_MIN_SAMPLE_COUNT = 4
"""The number of evenly spaced labels of one phase that shows a sampling period."""
_ROUNDING_S = 0.011


def join_sampled_labels(label_set: LabelSet) -> None:
    """Join each run of samples in `label_set.labels`, which are sorted and in seconds.

    Isolated frames have no duration. They are a problem if they are most of the sub-stitches.
    """
    by_tier = defaultdict(list)
    for label in label_set.labels:
        by_tier[label.tier].append(label)
    joined = [
        label
        for labels in by_tier.values()
        for run in _split_runs(labels)
        for label in _join_run(run)
    ]
    if len(joined) < len(label_set.labels):
        label_set.add_warning(
            f"In {label_set.quoted_video}, the labels are frames or equal steps of time. "
            "Consecutive ones with the same phase and score were joined, "
            f"{len(label_set.labels):,} into {len(joined):,}."
        )
    label_set.labels = sorted(joined, key=lambda item: (item.segment.start_s, item.segment.end_s))
    if not (label_set.is_correction or label_set.is_unreviewed):
        _check_markers(label_set)


def _is_instant(label: Label) -> bool:
    return label.is_marker or 0 <= label.segment.duration_s <= _MAX_INSTANT_S


def _find_period_s(labels: Sequence[Label]) -> float:
    """Return the period of the first evenly spaced run of one phase, or 0 if there is none."""
    period_s, count = 0.0, 1
    for first, second in pairwise(labels):
        step_s = second.segment.start_s - first.segment.start_s
        is_dense = (
            _is_instant(first) or second.segment.start_s - first.segment.end_s <= _MAX_INSTANT_S / 2
        )
        if first.segment.phase != second.segment.phase or not is_dense or step_s > _MAX_PERIOD_S:
            period_s, count = 0.0, 1
        elif abs(step_s - period_s) > _ROUNDING_S + 0.05 * period_s:
            period_s, count = step_s, 2
        elif (count := count + 1) >= _MIN_SAMPLE_COUNT:
            return period_s
    return 0.0


def _split_runs(labels: Sequence[Label]) -> Iterator[list[Label]]:
    """Yield the runs of consecutive samples of one phase. Any other label is a run by itself."""
    # The margin allows for a variable frame rate, and for times that were rounded.
    period_s = _find_period_s(labels)
    max_step_s = 1.5 * period_s + _ROUNDING_S
    run = [labels[0]]
    for first, second in pairwise(labels):
        a, b = first.segment, second.segment
        are_samples = max(b.start_s - a.start_s, a.duration_s, b.duration_s) <= max_step_s
        are_frames = (
            max(a.duration_s, b.duration_s) <= _MAX_INSTANT_S and b.start_s - a.end_s <= _ROUNDING_S
        )
        is_ordered = a.start_s < b.start_s and min(a.duration_s, b.duration_s) >= 0
        if not (a.phase == b.phase and is_ordered and (are_samples or are_frames)):
            if len(run) > 1 and b.start_s - a.start_s <= max_step_s:
                run[-1] = first.replace_times(a.start_s, b.start_s)  # a sample lasts until the next
            yield run
            run = []
        run.append(second)
    yield run


def _join_run(run: Sequence[Label]) -> Iterator[Label]:
    """Yield a label for each score in `run`. A score on only one sample applies to them all."""
    if len(run) == 1:
        yield run[0]
        return
    scored = [label.segment.score for label in run if label.segment.score]
    shared_score = scored[0] if len(scored) == 1 else None
    groups = [
        (score, next(group))
        for score, group in groupby(run, lambda x: shared_score or x.segment.score)
    ]
    previous, last = (label.segment for label in run[-2:])
    # A row may give its frame's timestamp as both the start and the end.
    last_end_s = last.end_s if last.duration_s else 2 * last.start_s - previous.start_s
    ends_s = [*(label.segment.start_s for _, label in groups[1:]), last_end_s]
    for (score, label), end_s in zip(groups, ends_s, strict=True):
        yield Label(replace(label.segment, end_s=end_s, score=score), label.location, label.tier)


def _check_markers(label_set: LabelSet) -> None:
    """Report the sub-stitches that are points in time, unless the labels leave no gap to fill."""
    actions = [label for label in label_set.labels if label.segment.is_action]
    max_duration_s = _MAX_MARKER_S if label_set.timebase.unit == "seconds" else 0
    markers = [x for x in actions if x.is_marker or 0 < x.segment.duration_s <= max_duration_s]
    gaps_s = [b.segment.start_s - a.segment.end_s for a, b in pairwise(label_set.labels)]
    if not markers or max(gaps_s, default=1) <= 0:
        return
    problem = Problem(
        f"In {label_set.quoted_video}, {len(markers):,} of {format_count(len(actions), 'label')} "
        "cover a single frame. They seem to mark where a phase starts or ends, and do not give "
        "its duration.",
        "Label each phase from its start to its end: with a range, a track or a tag on each frame.",
        label_set.file,
        markers[0].location,
    )
    is_majority = 2 * len(markers) > len(actions)
    (label_set.problems if is_majority else label_set.warnings).append(problem)
