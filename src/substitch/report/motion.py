"""The view of an assessment's motion metrics: which a resident sees, and how each is described."""

from dataclasses import dataclass

from substitch.core.assessment import Assessment, IntervalMotion, MetricValue
from substitch.core.tracks import HANDS


@dataclass(frozen=True)
class MetricSpec:
    """The presentation of the field `name` of `HandMotion`, or else of `IntervalMotion`."""

    name: str
    title: str
    meaning: str
    unit: str = ""
    is_per_hand: bool = True
    is_signed: bool = False


_UNSEEN_LENGTH = "unseen_path_length_widths"
_METRIC_SPECS = (
    MetricSpec(
        "path_length_widths",
        "Path length",
        "How far the tip travelled, in widths of the picture.",
        "widths",
    ),
    MetricSpec(
        _UNSEEN_LENGTH,
        "Of which estimated",
        "The part of that length that was off the picture, judged from its duration.",
        "widths",
    ),
    MetricSpec(
        "movement_count", "Movements", "How many times the tip sped up and slowed down.", "count"
    ),
    MetricSpec("idle_time_s", "Idle time", "How long the tip was at rest.", "s"),
    MetricSpec("out_of_view_time_s", "Out of view", "How long the tip was off the picture.", "s"),
    MetricSpec(
        "log_dimensionless_jerk",
        "Smoothness",
        "A score of jerkiness: nearer 0 is smoother. Longer attempts score lower.",
        is_signed=True,
    ),
    MetricSpec(
        "bimanual_coordination",
        "Coordination",
        "1 if the hands move together, and below 0 if they take turns.",
        is_per_hand=False,
        is_signed=True,
    ),
)
_SIGNED_AXIS_MARGIN = 0.25


@dataclass(frozen=True)
class MetricRow:
    """One metric of one interval: a value for each hand, or one for both. None is not measured."""

    spec: MetricSpec
    metrics: list[MetricValue | None]

    @property
    def axis(self) -> tuple[float, float]:
        """The minimum and maximum of a gauge that spans every value and reference range."""
        ends = [metric.value for metric in self.metrics if metric]
        for bounds in (metric.proficient for metric in self.metrics if metric):
            ends += (bounds.low, bounds.high) if bounds else ()
        low, high = min(ends, default=0), max(ends, default=0)
        if not self.spec.is_signed:
            return 0, high or 1
        margin = _SIGNED_AXIS_MARGIN * (high - low) or 1
        return low - margin, high + margin


@dataclass(frozen=True)
class MotionView:
    """The validated metrics of the attempt, of each stitch by number, and of each phase by name."""

    attempt: list[MetricRow]
    stitches: dict[int, list[MetricRow]]
    phases: dict[str, list[MetricRow]]

    @property
    def has_ranges(self) -> bool:
        """Whether any metric of the attempt has a reference range."""
        return any(m and m.proficient for row in self.attempt for m in row.metrics)

    @property
    def has_empty_metrics(self) -> bool:
        """Whether any metric of the attempt was not measured."""
        return any(None in row.metrics for row in self.attempt)


def build_motion_view(assessment: Assessment) -> MotionView | None:
    """Build the view, or return None if no instrument was tracked.

    A withheld verdict hides the stitches, phases and reference ranges, which depend on the model.
    """
    motion, is_withheld = assessment.motion, bool(assessment.withheld)
    if not (motion and motion.has_instruments):
        return None
    names = set(motion.validated_metrics)
    estimates = (getattr(motion.attempt, hand).unseen_path_length_widths for hand in HANDS)
    if "path_length_widths" in names and any(e and e.value for e in estimates):
        names.add(_UNSEEN_LENGTH)
    specs = [spec for spec in _METRIC_SPECS if spec.name in names]

    def build_row(spec: MetricSpec, interval: IntervalMotion) -> MetricRow:
        sources = [getattr(interval, hand) for hand in HANDS] if spec.is_per_hand else [interval]
        metrics = [getattr(source, spec.name) for source in sources]
        if is_withheld:
            metrics = [metric and MetricValue(value=metric.value) for metric in metrics]
        return MetricRow(spec, metrics)

    def build_rows(interval: IntervalMotion) -> list[MetricRow]:
        return [build_row(spec, interval) for spec in specs]

    return MotionView(
        attempt=build_rows(motion.attempt),
        stitches={} if is_withheld else {s.stitch: build_rows(s) for s in motion.stitches},
        phases={} if is_withheld else {p.phase: build_rows(p) for p in motion.phases},
    )
