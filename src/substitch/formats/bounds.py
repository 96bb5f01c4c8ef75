"""Validates labels, in seconds, against the video's duration and against each other."""

from substitch.core.errors import Problem
from substitch.core.timeline import Segment, format_timestamp
from substitch.formats.label_set import Label, LabelSet
from substitch.formats.names import format_count, quote_text

_ROUNDING_TOLERANCE_S = 0.0021
_OVERLAP_TOLERANCE_S = 0.07  # one frame at 15 fps: a rater's off-by-one error
_END_TOLERANCE_S = 0.25
_MAX_START_S = 24 * 3600


def check_bounds(label_set: LabelSet, duration_s: float | None) -> None:
    """Clip labels to [0, `duration_s`]. Move reversed and out-of-range ones to `problems`."""
    valid_labels = []
    duration_s = duration_s or label_set.timebase.duration_s
    for label in label_set.labels:
        segment = label.segment
        if segment.end_s <= segment.start_s:
            reason, remedy = "does not end after it starts.", "Correct its times."
        elif segment.start_s < -_ROUNDING_TOLERANCE_S:
            reason, remedy = "starts before the video does.", "Count from the video's first frame."
        elif segment.start_s > _MAX_START_S:
            reason = "starts more than a day into the video."
            remedy = "Give seconds from the video's first frame, not milliseconds or a clock time."
        elif duration_s and segment.end_s > duration_s + _END_TOLERANCE_S:
            reason = f"runs past the end of the video, at {format_timestamp(duration_s)}."
            remedy = "Check the unit of its times, and that this is the copy that was labelled."
        else:
            start_s, end_s = max(segment.start_s, 0.0), min(segment.end_s, duration_s or 1e99)
            if end_s > start_s:
                valid_labels.append(label.replace_times(start_s, end_s))
            continue
        message = f"In {label_set.quoted_video}, {_format_segment(segment)} {reason}"
        label_set.problems.append(Problem(message, remedy, label_set.file, label.location))
    label_set.labels = valid_labels


def resolve_overlaps(label_set: LabelSet) -> list[Problem]:
    """Snap boundaries of sorted labels that are within tolerance. Return the other overlaps."""
    problems: list[Problem] = []
    labels, latest_end_index, trimmed_count = label_set.labels, 0, 0
    for index in range(1, len(labels)):
        earlier, later = labels[latest_end_index], labels[index]
        overlap_s = earlier.segment.end_s - later.segment.start_s
        shorter_s = min(earlier.segment.duration_s, later.segment.duration_s)
        if overlap_s > min(_OVERLAP_TOLERANCE_S, shorter_s * 0.51):
            problems.append(_build_overlap_problem(label_set, earlier, later))
        elif overlap_s > -_ROUNDING_TOLERANCE_S:
            trimmed_count += overlap_s > _ROUNDING_TOLERANCE_S
            snapped = earlier.replace_times(earlier.segment.start_s, later.segment.start_s)
            labels[latest_end_index] = snapped
        if later.segment.end_s >= labels[latest_end_index].segment.end_s:
            latest_end_index = index
    if trimmed_count:
        label_set.add_warning(
            f"In {label_set.quoted_video}, {format_count(trimmed_count, 'label')} ran about a "
            "frame into the next, and now end where it starts."
        )
    return problems


def _build_overlap_problem(label_set: LabelSet, earlier: Label, later: Label) -> Problem:
    if earlier.tier != later.tier:
        first, second = sorted(map(quote_text, (earlier.tier, later.tier)))
        message = f"In {label_set.quoted_video}, the tiers {first} and {second} overlap."
        remedy = f"Choose one with --tier, or in study.toml with a line such as tiers = [{first}]"
        return Problem(message, remedy, label_set.file)
    first, second = _format_segment(earlier.segment), _format_segment(later.segment)
    message = f"In {label_set.quoted_video}, {second} overlaps {first} ({earlier.location})."
    remedy = "Correct their times or, if two people made them, name each as the rater."
    return Problem(message, remedy, label_set.file, later.location)


def _format_segment(segment: Segment) -> str:
    times_s = (segment.start_s, segment.end_s)
    start, end = (("-" if t < 0 else "") + format_timestamp(abs(t)) for t in times_s)
    return f"{quote_text(segment.phase)} from {start} to {end}"
