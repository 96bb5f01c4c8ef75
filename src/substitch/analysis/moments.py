"""Selection of the sub-stitches that a resident should replay."""

from dataclasses import dataclass
from statistics import median

from substitch.core.timeline import Segment, Timeline

_MIN_WEAK_COUNT, _MAX_WEAK_COUNT = 2, 3
_MIN_DURATION_S = 1.0  # a shorter clip shows too little to learn from
_SLOW_RATIO = 1.3


@dataclass(frozen=True)
class Moment:
    """A sub-stitch to replay. If it was selected as slow, `median_s` is its phase's median."""

    segment: Segment
    median_s: float | None = None


def select_weak_moments(timeline: Timeline) -> list[Moment]:
    """Return up to three moments, from different phases where possible.

    Non-ideal sub-stitches come first, by ascending `p_ideal`, and unsure ones fill the list up to
    two. If `timeline` has no scores, the sub-stitches that most exceed their phase's median
    duration are selected instead.
    """
    actions = [segment for segment in timeline if segment.is_action]
    if not any(segment.score for segment in actions):
        return _diversify_phases(_rank_slow_substitches(actions))
    ranked = sorted(actions, key=lambda s: (s.duration_s < _MIN_DURATION_S, s.p_ideal or 0))
    non_ideal = _diversify_phases([Moment(s) for s in ranked if s.score == "non-ideal"])
    unsure = _diversify_phases([Moment(s) for s in ranked if s.score == "unsure"])
    return non_ideal + unsure[: max(_MIN_WEAK_COUNT - len(non_ideal), 0)]


def select_best_moment(timeline: Timeline, weak_moments: list[Moment]) -> Moment | None:
    """Return the most probably ideal sub-stitch, preferring a weak moment's phase for contrast."""
    phases = {moment.segment.phase for moment in weak_moments}
    best = max(
        (segment for segment in timeline if segment.is_action and segment.score == "ideal"),
        key=lambda s: (s.duration_s >= _MIN_DURATION_S, s.phase in phases, s.p_ideal or 0),
        default=None,
    )
    return Moment(best) if best else None


def _rank_slow_substitches(actions: list[Segment]) -> list[Moment]:
    phases = {segment.phase for segment in actions}
    median_s = {p: median(s.duration_s for s in actions if s.phase == p) for p in phases}
    slow = [s for s in actions if s.duration_s > _SLOW_RATIO * median_s[s.phase]]
    slow.sort(key=lambda segment: median_s[segment.phase] - segment.duration_s)
    return [Moment(segment, median_s[segment.phase]) for segment in slow]


def _diversify_phases(ranked: list[Moment]) -> list[Moment]:
    """Return the top of `ranked`, with the first moment of each phase before any second one."""
    first_by_phase: dict[str, Moment] = {}
    for moment in ranked:
        first_by_phase.setdefault(moment.segment.phase, moment)
    return list(dict.fromkeys([*first_by_phase.values(), *ranked]))[:_MAX_WEAK_COUNT]
