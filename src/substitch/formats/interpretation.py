"""Maps raw annotations to phases and scores, independently of the format."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import accumulate
from typing import Literal, NamedTuple

from substitch.core.errors import Problem
from substitch.core.timeline import UNLABELLED, Score, Segment, format_timestamp
from substitch.formats.label_set import Label, LabelSet, RawAnnotation, TierValue
from substitch.formats.names import (
    IGNORED,
    UNKNOWN,
    NameMapping,
    format_list,
    format_toml_string,
    normalize_name,
    quote_text,
)
from substitch.formats.tiers import TierRoles, extract_question_phase, infer_tier_roles

_TRUE_VALUES = frozenset({"", "yes", "true", "present", "x"})
_FALSE_VALUES = frozenset({"no", "false", "absent"})
_MIN_OVERLAP_FRACTION = 0.25
"""A score applies if it covers more than this fraction of a phase, or lies mostly inside it."""


class _ScoreInterval(NamedTuple):
    """A score that was annotated separately from any phase."""

    start: float
    end: float
    score: Score


def interpret_annotations(label_sets: Sequence[LabelSet], names: NameMapping) -> None:
    """Set `labels` on the label sets of one file. Times stay in the unit of each timebase."""
    interpreter = _Interpreter(names, infer_tier_roles(label_sets, names))
    results = [(label_set, interpreter.assign_labels(label_set)) for label_set in label_sets]
    # One rater may annotate the phases of a video, and another only the scores.
    labelled_videos = {label_set.video for label_set in label_sets if label_set.labels}
    shared_scores: dict[str, list[_ScoreInterval]] = defaultdict(list)
    for label_set, scores in results:
        shared_scores[label_set.video] += [] if label_set.labels else scores
    for label_set, scores in results:
        _assign_scores(label_set, scores or shared_scores[label_set.video])
        interpreter.add_unanswered_intervals(label_set)
        if scores and label_set.video not in labelled_videos:
            message = f"{label_set.quoted_video} has scores here, but no phases to score."
            label_set.add_warning(message, "Export both in one file.")
    if label_sets:
        interpreter.report_file_problems(label_sets[0])


class _Interpreter:
    """Interprets the annotations of one file, and collects the names that it cannot resolve."""

    def __init__(self, names: NameMapping, roles: TierRoles) -> None:
        self._names = names
        self._roles = roles
        self._unmapped: dict[tuple[Literal["phase", "score"], str], list[str]] = defaultdict(list)
        self._default_scores: set[TierValue] = set()

    def assign_labels(self, label_set: LabelSet) -> list[_ScoreInterval]:
        """Set `label_set.labels`, and return the scores of annotations that have no phase."""
        score_intervals = []
        for annotation in label_set.annotations:
            start, end, location = annotation.start, annotation.end, annotation.location
            phases, scores = self._resolve_values(annotation, label_set)
            included = {phase: tier for phase, tier in phases.items() if phase != IGNORED}
            if annotation.timing_problem:
                if included or (scores and not phases):
                    label_set.problems.append(annotation.timing_problem)
                continue
            if not phases:
                score_intervals += [_ScoreInterval(start, end, score) for score in scores]
            if len(scores) > 1 and included:
                _report_conflict(label_set, start, location, None)
            score = next(iter(scores)) if len(scores) == 1 else None
            for phase, tier in included.items():
                segment = Segment(start, end, phase, score)
                is_frame = label_set.timebase.unit != "seconds" and end - start == 1
                is_marker = annotation.is_marker or is_frame
                label_set.labels.append(Label(segment, location, tier, is_marker))
        label_set.labels = _merge_labels(label_set.labels)
        _join_jobs(label_set)
        return score_intervals

    def add_unanswered_intervals(self, label_set: LabelSet) -> None:
        """Mark as unlabelled the time that has an unanswered phase question and no label."""
        phase_tiers = self._roles.phases | self._roles.questions
        for annotation in label_set.unanswered if label_set.labels else ():
            tiers = {value.tier for value in annotation.tier_values}
            if tiers and not tiers & phase_tiers:
                continue
            cursor, end, gaps = annotation.start, annotation.end, []
            for segment in (*(label.segment for label in label_set.labels), Segment(end, end, "")):
                if cursor < (gap_end := min(segment.start_s, end)):
                    gaps.append(Label(Segment(cursor, gap_end, UNLABELLED), annotation.location))
                cursor = max(cursor, segment.end_s)
            label_set.labels = _merge_labels(label_set.labels + gaps)

    def _resolve_values(
        self, annotation: RawAnnotation, label_set: LabelSet
    ) -> tuple[dict[str, str], set[Score]]:
        """Return the phases of `annotation`, each mapped to its tier, and its scores."""
        phases: dict[str, str] = {}
        scores: set[Score] = set()
        entries = [(v, *self._extract_names(v, label_set)) for v in annotation.tier_values]
        # A multiple-choice answer may hold other values, such as a fault, beside its score.
        scored_tiers = {value.tier for value, _, name in entries if self._names.is_score(name)}
        for value, phase_name, score_name in entries:
            if phase_name:
                phase = self._names.resolve_phase(phase_name)
                if phase is None and self._names.phases is not None:
                    self._unmapped["phase", phase_name].append(annotation.location)
                is_question = value.tier in self._roles.questions
                phases[phase or phase_name] = "" if is_question else value.tier
            score = self._names.resolve_score(score_name)
            if score is None and value.tier not in scored_tiers:
                self._unmapped["score", score_name].append(annotation.location)
            elif score is not None and score != UNKNOWN:
                scores.add(score)
                self._default_scores |= label_set.defaults & {value}
        if len(phases) > 1:
            phases.pop(UNLABELLED, None)
        return phases, scores

    def _extract_names(self, value: TierValue, label_set: LabelSet) -> tuple[str, str]:
        """Return the phase name and the score name in `value`. Either may be empty."""
        tier, text = value
        names, key = self._names, normalize_name(text)
        if tier in self._roles.phases:
            if label_set.is_native_table:
                return text, ""
            # An interval with an empty name is not known to be background.
            return names.split_label(text) if text else (UNLABELLED, "")
        if tier in self._roles.questions:
            if key in _FALSE_VALUES and not names.is_score(text):
                return "", ""
            is_true = key in _TRUE_VALUES and not names.is_score(text)
            return extract_question_phase(tier), "" if is_true or names.resolve_phase(
                text
            ) else text
        if tier not in self._roles.scores:
            return "", ""
        if names.is_score(tier) and key in _TRUE_VALUES | _FALSE_VALUES:
            is_ideal = (names.resolve_score(tier) == "ideal") == (key in _TRUE_VALUES)
            return "", "ideal" if is_ideal else "non-ideal"
        return "", text

    def report_file_problems(self, label_set: LabelSet) -> None:
        """Add the problems and warnings that concern the whole file to `label_set`."""
        for (kind, name), locations in self._unmapped.items():
            choices = (self._names.phases or ()) if kind == "phase" else ("ideal", "non-ideal")
            reserved = ("background", IGNORED) if kind == "phase" else (UNKNOWN,)
            closest = (get_close_matches(name.casefold(), choices, 1, 0.5) or choices)[0]
            targets = format_list((*choices, *reserved), "or")
            problem = Problem(
                f"{quote_text(name)} is not a known {kind}.",
                f"Correct it, or say in study.toml if it is {targets}: under [{kind}_names], "
                f"add a line such as {quote_text(name)} = {format_toml_string(closest)}",
                label_set.file,
                format_list(list(dict.fromkeys(locations)), max_items=6),
            )
            is_error = self._names.phases is not None or label_set.is_native_table
            (label_set.problems if is_error else label_set.warnings).append(problem)
        for tier, text in sorted(self._default_scores):
            label_set.add_warning(
                f"The tool fills in {quote_text(text)} for {quote_text(tier)}, so a sub-stitch "
                "that nobody scored looks scored.",
                "Check that each was scored, and make the default an empty answer.",
            )
        if unused := [quote_text(tier) for tier in self._roles.unused]:
            remedy = "If phases or scores are there, name it in tiers or score_tiers in study.toml."
            label_set.add_warning(f"Nothing was read from {format_list(unused)}.", remedy)


def _merge_labels(labels: list[Label]) -> list[Label]:
    """Sort `labels`, drop duplicates, and merge adjacent equal labels that share a location."""
    merged: list[Label] = []
    for label in sorted(labels, key=lambda item: (item.segment.start_s, item.segment.end_s)):
        last = merged[-1] if merged else None
        if last and last.segment == label.segment and last.tier == label.tier:
            continue
        if last and last.location == label.location and last.segment.end_s == label.segment.start_s:
            extended = last.replace_times(last.segment.start_s, label.segment.end_s)
            if extended.segment == replace(label.segment, start_s=last.segment.start_s):
                merged[-1] = replace(extended, is_marker=False)
                continue
        merged.append(label)
    return merged


def _join_jobs(label_set: LabelSet) -> None:
    """Join a sub-stitch that continues from one job into the next, and trim what both labelled."""
    starts, max_overlap = label_set.timebase.job_starts, label_set.timebase.job_overlap
    if not (starts or max_overlap):
        return
    joined: list[Label] = []
    for label in label_set.labels:
        if joined:
            earlier, later = joined[-1].segment, label.segment
            first, last = later.start_s, min(earlier.end_s, later.end_s)
            is_shared = (
                any(start <= first <= last <= start + max_overlap for start in starts)
                if starts
                else 0 < last - first <= max_overlap
            ) and (first < last or not max_overlap)
            if is_shared and earlier.phase == later.phase:
                scores = {earlier.score, later.score} - {None}
                if len(scores) > 1:
                    _report_conflict(label_set, earlier.start_s, label.location, None)
                score = scores.pop() if len(scores) == 1 else None
                segment = replace(earlier, end_s=max(earlier.end_s, later.end_s), score=score)
                joined[-1] = replace(joined[-1], segment=segment, is_marker=False)
                continue
            if is_shared and earlier.start_s < later.start_s and earlier.end_s <= later.end_s:
                joined[-1] = joined[-1].replace_times(earlier.start_s, later.start_s)
        joined.append(label)
    label_set.labels = joined


def _assign_scores(label_set: LabelSet, intervals: list[_ScoreInterval]) -> None:
    """Give each unscored sub-stitch the score in `intervals` that overlaps it most."""
    intervals = sorted(intervals)
    starts = [interval.start for interval in intervals]
    max_ends = list(accumulate((interval.end for interval in intervals), max))
    for index, label in enumerate(label_set.labels):
        segment, score = label.segment, label.segment.score
        window = slice(bisect_right(max_ends, segment.start_s), bisect_left(starts, segment.end_s))
        overlaps: dict[Score, float] = defaultdict(float)
        for start, end, interval_score in intervals[window]:
            overlap = min(end, segment.end_s) - max(start, segment.start_s)
            if overlap > min(_MIN_OVERLAP_FRACTION * segment.duration_s, (end - start) / 2):
                overlaps[interval_score] += overlap
        if not segment.is_action:
            score = None
        elif len({*overlaps, score} - {None}) > 1:
            if score is None and overlaps["ideal"] != overlaps["non-ideal"]:
                score = max(overlaps, key=overlaps.__getitem__)
            _report_conflict(label_set, segment.start_s, label.location, score)
        elif overlaps:
            score = next(iter(overlaps))
        if score != segment.score:
            label_set.labels[index] = replace(label, segment=replace(segment, score=score))


def _report_conflict(label_set: LabelSet, start: float, location: str, score: Score | None) -> None:
    fps = 1 if label_set.timebase.unit == "seconds" else label_set.timebase.fps
    timestamp = format_timestamp(start / fps) if fps else f"frame {start:.0f}"
    outcome = f"It counts as {score}." if score else "It is unscored."
    subject = f"The sub-stitch of {label_set.quoted_video} at {timestamp}"
    message = f"{subject} is scored both ideal and non-ideal. {outcome}"
    label_set.add_warning(message, "Give it one score.", location)
