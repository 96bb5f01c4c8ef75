"""The layout of a resident's learning curves. Coordinates are percentages of the plot area."""

import math
from dataclasses import dataclass

from substitch.analysis.residents import History
from substitch.core.attempt import AttemptRecord

_METRICS = (
    ("p_proficient", "Chance of proficient", "share"),
    ("ideal_rate", "Chance of ideal", "share"),
    ("time_per_stitch_s", "Time for each stitch", "s"),
)


@dataclass(frozen=True)
class CurvePoint:
    """One attempt on a curve. `y` increases downward, and `number` counts from 1."""

    x: float
    y: float
    value: float
    number: int
    attempt: AttemptRecord
    seen_in_training: bool


@dataclass(frozen=True)
class LearningCurve:
    """One metric on an axis from 0 to `axis_max`, with a line for each task and model id."""

    title: str
    unit: str
    axis_max: float
    lines: dict[tuple[str | None, str | None], list[CurvePoint]]


def build_learning_curves(attempts: History) -> list[LearningCurve]:
    """Return a curve for each metric that has values, with attempts evenly spaced."""
    curves = []
    results = [
        (index, attempt, result)
        for index, (attempt, result) in enumerate(attempts)
        if result and result.matches_task(attempt)
    ]
    for name, title, unit in _METRICS:
        rows = [
            (index, attempt, value, result)
            for index, attempt, result in results
            if (value := getattr(result, name)) is not None
        ]
        if not rows:
            continue
        axis_max = 1 if unit == "share" else 20 * math.ceil(max(row[2] for row in rows) / 20)
        curve = LearningCurve(
            title, unit, axis_max, {(a.task, r.model_id): [] for _, a, r in results}
        )
        for index, attempt, value, result in rows:
            x, y = (
                round(100 * (index + 0.5) / len(attempts), 2),
                round(100 * (1 - value / axis_max), 2),
            )
            point = CurvePoint(x, y, value, index + 1, attempt, bool(result.seen_in_training))
            curve.lines[attempt.task, result.model_id].append(point)
        curves.append(curve)
    return curves
