"""Grouping sub-stitches into stitches, and timing them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise
from typing import Final, Literal

from substitch.core.timeline import MARGIN_S, UNLABELLED, Segment, Timeline, Vocabulary

type StitchRule = Literal[1, 2]
"""The version of `number_stitches`. It changes the forests' features, so a model records it."""

STITCH_RULE: Final = 2
_MIN_MISSED_PHASE_S = 1.0


def number_stitches(
    timeline: Timeline, vocabulary: Vocabulary, rule: StitchRule = STITCH_RULE
) -> Timeline:
    """Return `timeline` with the `stitch` number of each sub-stitch set.

    A stitch holds the stitch phase, what leads up to it and what follows it, in the order of the
    study's phases. Under `rule` 1 it ends only after the stitch phase and a later phase. `rule` 2
    also ends it where one of those two was missed, or at a long unlabelled interval. Trailing
    sub-stitches that complete no stitch have no number.
    """
    order = {phase: i for i, phase in enumerate(vocabulary.phases)}
    pivot = order[vocabulary.stitch_phase]
    other_phases = [i for i in order.values() if i != pivot]
    actions = [segment for segment in timeline if segment.is_action]
    indices = [order[segment.phase] for segment in actions]
    skips_s = [s.start_s for s in timeline if s.phase == UNLABELLED and s.duration_s >= MARGIN_S]

    def is_pivot_missed(start: int, stop: int) -> bool:
        """Return whether `actions[start:stop]` end with every other phase, in order."""
        if rule == 1 or not 0 < pivot < len(order) - 1:
            return False
        return [k for k, _ in groupby(indices[start:stop])][-len(other_phases) :] == other_phases

    def is_end_missed(position: int) -> bool:
        """Return whether a stitch starts at `position`, though no later phase ended the last."""
        previous, current = actions[position - 1 : position + 1]
        if any(previous.start_s < skip_s < current.start_s for skip_s in skips_s):
            return True
        is_restart = indices[position - 1] == pivot and _has_lead_up(indices[position:], pivot)
        return is_restart and not _is_labelled_retry(previous, current)

    numbers: list[int | None] = []
    stitch, start, has_pivot, is_complete = 1, 0, False, False
    for position, index in enumerate(indices):
        if has_pivot:
            is_new = (is_complete and index <= pivot) or (rule > 1 and is_end_missed(position))
        else:
            is_new = index == 0 and is_pivot_missed(start, position)
        if is_new:
            stitch, start, has_pivot, is_complete = stitch + 1, position, False, False
        has_pivot |= index == pivot
        is_complete |= has_pivot and (index > pivot or index == len(order) - 1)
        numbers.append(stitch)
    if not has_pivot and not is_pivot_missed(start, len(actions)):
        numbers[start:] = [None] * (len(actions) - start)
    remaining = iter(numbers)
    return tuple(replace(s, stitch=next(remaining) if s.is_action else None) for s in timeline)


def _has_lead_up(indices: Sequence[int], pivot: int) -> bool:
    """Return whether `indices` start with each phase before `pivot` in order, then go on."""
    runs = [index for index, _ in islice(groupby(indices), pivot + 1)]
    return 0 < pivot < len(runs) and runs[:-1] == list(range(pivot)) and runs[-1] >= pivot


def _is_labelled_retry(previous: Segment, current: Segment) -> bool:
    """Return whether a rater scored `previous` non-ideal, and left no time for a phase after it.

    A predicted score is no evidence: a missed phase lengthens its neighbour and lowers `p_ideal`.
    """
    has_failed = previous.score == "non-ideal" and previous.p_ideal is None
    return has_failed and current.start_s - previous.end_s < _MIN_MISSED_PHASE_S


def count_stitches(timeline: Timeline) -> int:
    """Return the number of stitches in a timeline that `number_stitches` has numbered."""
    return max((segment.stitch or 0 for segment in timeline), default=0)


def find_stitch_intervals(timeline: Timeline) -> list[tuple[float, float]]:
    """Return (start_s, end_s) of each stitch in a numbered timeline.

    A stitch lasts until the next one starts, and the last until the last sub-stitch ends. Pauses
    therefore count, and the intervals add up to the attempt's working time.
    """
    actions = [segment for segment in timeline if segment.is_action]
    starts_s = {s.stitch: s.start_s for s in reversed(actions) if s.stitch}
    return list(pairwise([*sorted(starts_s.values()), actions[-1].end_s])) if actions else []


def compute_labelled_time(timeline: Timeline, start_s: float, end_s: float) -> float:
    """Return the seconds from `start_s` to `end_s`, two segment boundaries, that are labelled."""
    skipped = (s for s in timeline if s.phase == UNLABELLED and start_s <= s.start_s < end_s)
    return end_s - start_s - sum(segment.duration_s for segment in skipped)


def compute_time_per_stitch(timeline: Timeline) -> float | None:
    """Return the mean labelled time of `find_stitch_intervals`, or None if there is no stitch."""
    if not (intervals := find_stitch_intervals(timeline)):
        return None
    return compute_labelled_time(timeline, intervals[0][0], intervals[-1][1]) / len(intervals)
