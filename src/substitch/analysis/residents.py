"""Each resident's status, trend and weakest phase: the rules of the director's table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Literal, Self

lazy from scipy.stats import theilslopes

from substitch.analysis.motion_summary import MotionValues, flatten_motion
from substitch.analysis.stitches import compute_time_per_stitch
from substitch.core.assessment import Assessment, MetricValue, PhaseSummary
from substitch.core.attempt import AttemptRecord
from substitch.core.record import Record

type Status = Literal["needs a human look", "needs practice", "on track", "not assessed"]
type Trend = Literal["improving", "steady", "declining"]
type History = Sequence[tuple[AttemptRecord, AssessmentSummary | None]]
"""One surgeon's attempts, oldest first, each with its result if it has one."""

STATUSES: tuple[Status, ...] = ("needs a human look", "needs practice", "on track", "not assessed")
INPUTS_FORMAT_VERSION = 1
_TREND_WINDOW = 5
_MIN_TREND_CHANGE = 0.1
_WEAKEST_PHASE_WINDOW = 3


class AssessmentInputs(Record):
    """What an assessment depends on besides its video and model.

    Attributes:
        operator_key: A digest that changes when the video is attributed to another person.
        is_operator_seen: Whether the study knows that the model was trained on that person.
    """

    format_version: int = INPUTS_FORMAT_VERSION
    task: str | None
    operator_key: str
    is_operator_seen: bool


@dataclass(frozen=True)
class AssessmentSummary:
    """The fields of an `Assessment` that tables and learning curves use, and its `inputs`."""

    video: str
    model_id: str | None
    simulated: bool
    seen_in_training: str | None
    withheld: str | None
    level: str | None
    p_proficient: float | None
    rating: float | None
    ideal_rate: float | None
    time_per_stitch_s: float | None
    n_stitches: int | None
    certainty: float | None
    phases: tuple[PhaseSummary, ...]
    reference_task: str | None = None
    inputs: AssessmentInputs | None = None
    motion: MotionValues | None = None
    tracker_id: str | None = None

    def matches_task(self, attempt: AttemptRecord) -> bool:
        """Return whether `attempt` still has the task that it was assessed under."""
        return self.inputs is None or self.inputs.task == attempt.task

    @classmethod
    def from_assessment(cls, assessment: Assessment) -> Self:
        """Summarize an assessment. If its verdict is withheld, so are its phase metrics."""
        proficiency = assessment.proficiency
        phases = () if assessment.withheld else tuple(p for p in assessment.phases if p.count)
        rates = [(phase.ideal_rate.value, phase.count) for phase in phases if phase.ideal_rate]
        return cls(
            video=assessment.video,
            model_id=assessment.model_id,
            simulated=bool(assessment.model and assessment.model.simulated),
            seen_in_training=assessment.seen_in_training,
            withheld=assessment.withheld,
            level=proficiency.level if proficiency else None,
            p_proficient=proficiency.p_proficient if proficiency else None,
            rating=proficiency.rating if proficiency else None,
            ideal_rate=fmean(*zip(*rates, strict=True)) if rates else None,
            time_per_stitch_s=compute_time_per_stitch(assessment.segments) if phases else None,
            n_stitches=assessment.n_stitches,
            certainty=assessment.certainty,
            phases=phases,
            reference_task=assessment.task,
            motion=flatten_motion(assessment.motion.attempt) if assessment.motion else None,
            tracker_id=assessment.motion.tracker_id if assessment.motion else None,
        )


@dataclass(frozen=True)
class ResidentProgress:
    """One row of the director's table.

    The trend and the weakest phase come from the results that are comparable with `latest`:
    those of the same model, on the same task.

    Attributes:
        latest_attempt: The attempt of `latest`, or the last one if none is assessed.
        trend_values: The series, from 0 to 1, to whose last values the trend is fitted.
    """

    surgeon: str
    attempts: History
    latest_attempt: AttemptRecord
    latest: AssessmentSummary | None
    status: Status
    status_reason: str
    trend_values: tuple[float, ...]
    trend: Trend | None
    weakest_phase: str | None

    @property
    def newer_attempt_count(self) -> int:
        """The number of attempts after `latest_attempt`, none of which is assessed."""
        attempts = [attempt for attempt, _ in reversed(self.attempts)]
        return attempts.index(self.latest_attempt)

    @property
    def seen_in_training(self) -> bool:
        """Whether any result came from a model that was trained on this surgeon."""
        return any(result.seen_in_training for _, result in self.attempts if result)


def compute_cohort_progress(
    attempts: Iterable[AttemptRecord], results: Mapping[str, AssessmentSummary]
) -> list[ResidentProgress]:
    """Return each surgeon's progress, in the order of `STATUSES` and then by name."""
    histories = defaultdict(list)
    for attempt in attempts:
        histories[attempt.surgeon].append((attempt, results.get(attempt.id)))
    rows = (compute_resident_progress(surgeon, history) for surgeon, history in histories.items())
    return sorted(rows, key=lambda row: (STATUSES.index(row.status), row.surgeon.casefold()))


def compute_resident_progress(surgeon: str, attempts: History) -> ResidentProgress:
    """Return one surgeon's status, trend and weakest phase."""
    assessed = [(attempt, result) for attempt, result in attempts if result]
    latest_attempt, latest = (assessed or attempts)[-1]
    same_task = [pair for pair in assessed if pair[0].task == latest_attempt.task]
    is_comparable = [
        result.model_id == assessed[-1][1].model_id and result.matches_task(attempt)
        for attempt, result in same_task
    ]
    results = list(compress((result for _, result in same_task), is_comparable))
    values = [r.p_proficient for r in results if r.p_proficient is not None] or [
        r.ideal_rate for r in results if r.ideal_rate is not None
    ]
    previous = same_task[-2][1] if is_comparable[-2:] == [True, True] else None
    return ResidentProgress(
        surgeon,
        tuple(attempts),
        latest_attempt,
        latest,
        *_classify_status(latest, previous),
        tuple(values),
        _classify_trend(values[-_TREND_WINDOW:]),
        _find_weakest_phase([r for r in results if r.phases][-_WEAKEST_PHASE_WINDOW:]),
    )


def _classify_status(
    latest: AssessmentSummary | None, previous: AssessmentSummary | None
) -> tuple[Status, str]:
    """Return the status and its reason. `previous` precedes `latest`, and is comparable."""
    if latest is None:
        return "not assessed", "No attempt has been assessed yet."
    if latest.withheld:
        return "needs a human look", "The latest video got no verdict."
    if latest.level is None:
        return "needs a human look", "This model gives no verdicts."
    if latest.level == "unsure":
        return "needs a human look", "The model is unsure of the latest attempt."
    if latest.level == "proficient":
        return "on track", "The latest attempt looks proficient."
    if previous and previous.level == "proficient":
        return "needs a human look", "Trainee level, straight after a proficient attempt."
    return "needs practice", "The latest attempt is at trainee level."


def _classify_trend(values: Sequence[float]) -> Trend | None:
    """Classify the Theil-Sen slope of `values`, which is robust to one outlier."""
    if len(values) < 3:
        return None
    change = theilslopes(values).slope * (len(values) - 1)
    if abs(change) < _MIN_TREND_CHANGE:
        return "steady"
    return "improving" if change > 0 else "declining"


def _find_weakest_phase(results: Sequence[AssessmentSummary]) -> str | None:
    """Return the phase furthest behind the proficient group: in ideal rate, or else in time.

    Some phases are hard for everybody, so the lowest absolute rate would name one phase for all.
    """
    rate_deficits, time_excesses = defaultdict(list), defaultdict(list)
    for phase in (*result.phases for result in results):
        if rate := phase.ideal_rate:
            rate_deficits[phase.phase].append(_get_reference(rate, default=1) - rate.value)
        if reference_s := _get_reference(phase.time_s, default=0):
            time_excesses[phase.phase].append(phase.time_s.value / reference_s - 1)
    gaps = {name: fmean(values) for name, values in (rate_deficits or time_excesses).items()}
    return max((name for name in gaps if gaps[name] > 0), key=gaps.__getitem__, default=None)


def _get_reference(metric: MetricValue, default: float) -> float:
    """Return the midpoint of the proficient group's range, or `default` if there is none."""
    return (metric.proficient.low + metric.proficient.high) / 2 if metric.proficient else default
