"""An evaluation's plots, as SVG files whose text stays editable."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.schema import Comparison, Estimate, Evaluation, Results
from substitch.evaluation.terms import BASELINE_LABELS, METRICS, PRIMARY_METRICS
from substitch.report.formatting import capitalize_first

_TEXT, _MUTED, _GRID, _ACCENT, _WARNING = "#16242c", "#5a6972", "#dde3e6", "#14576b", "#a1490c"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "substitch",  # makes the SVG's element ids deterministic
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica Neue", "Arial", "DejaVu Sans"],
    "text.color": _TEXT,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _GRID,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "grid.linewidth": 0.6,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "legend.frameon": False,
}
_WIDTH_IN = 4.0
_MAX_SURGEON_TICKS = 30

type Chart = Callable[[Results, Sequence[HeldOutPrediction]], Figure | None]
"""Draws from the held-out results and predictions. Returns None if its stage is missing."""


def _create_axes(height_in: float, width_in: float = _WIDTH_IN) -> tuple[Figure, Axes]:
    figure = Figure((width_in, height_in), layout="constrained")
    return figure, figure.subplots()


def _get_bounds(estimate: Estimate, scale: float = 1) -> list[float]:
    return [bound * scale for bound in (estimate.low, estimate.high) if bound is not None]


def _draw_baselines(
    field: str, metric: str, results: Results, _predictions: Sequence[HeldOutPrediction]
) -> Figure | None:
    comparison: Comparison | None = getattr(results, field)
    if comparison is None or comparison.model[metric].value is None:
        return None
    scale, lower_is_better = METRICS[metric].scale, METRICS[metric].lower_is_better
    baselines = reversed(comparison.baselines.items())
    rows = {"Model": comparison.model[metric]} | {
        BASELINE_LABELS[k]: v[metric] for k, v in baselines
    }
    # Fixed margins align the four stages' plots vertically.
    height_in = 0.6 + 0.24 * len(rows)
    figure = Figure((_WIDTH_IN, height_in))
    axes = figure.add_axes((0.4, 0.42 / height_in, 0.56, 1 - 0.6 / height_in))
    for y, estimate in enumerate(rows.values()):
        if estimate.value is not None:
            colour, fill = (_MUTED, "white") if y else (_ACCENT, _ACCENT)
            bounds, value = _get_bounds(estimate, scale), estimate.value * scale
            axes.plot(bounds, [y] * len(bounds), color=colour, linewidth=1.2, clip_on=False)
            axes.plot(value, y, "o", color=colour, markerfacecolor=fill, clip_on=False)
    axes.set_yticks(range(len(rows)), list(rows), color=_TEXT)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(0, None if lower_is_better else scale))
    suffix = " (%)" if METRICS[metric].unit else ", lower is better" if lower_is_better else ""
    axes.set_xlabel(METRICS[metric].label + suffix)
    axes.tick_params(axis="y", pad=6)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    if metric == "auc":
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "", "0.5", "", "1"])
    return figure


def _draw_confusion(results: Results, _predictions: Sequence[HeldOutPrediction]) -> Figure | None:
    if results.confusion_s is None:
        return None
    names = [capitalize_first(name) for name in results.confusion_s]
    seconds = np.array([list(row.values()) for row in results.confusion_s.values()])
    percentages = 100 * seconds / np.maximum(seconds.sum(axis=1, keepdims=True), 1e-9)
    side_in = max(_WIDTH_IN, 1.2 + 0.3 * len(names))
    figure, axes = _create_axes(0.9 * side_in, side_in)
    cmap = LinearSegmentedColormap.from_list("accent", ["#f3f6f7", _ACCENT])
    axes.pcolormesh(percentages, cmap=cmap, vmin=0, vmax=100, edgecolors="white", linewidth=1)
    for row, column in np.argwhere(percentages >= 0.5):
        value = percentages[row, column]
        colour = "white" if value > 55 else _TEXT
        axes.text(column + 0.5, row + 0.5, f"{value:.0f}", ha="center", va="center", color=colour)
    ticks = np.arange(len(names)) + 0.5
    axes.set_xticks(ticks, names, rotation=35, ha="right", rotation_mode="anchor", color=_TEXT)
    axes.set_yticks(ticks, names, color=_TEXT)
    axes.set(xlabel="Predicted (% of each row)", ylabel="Labelled", ylim=(len(names), 0))
    axes.spines[:].set_visible(False)
    return figure


def _create_diagonal_axes(
    low: float, high: float, x_label: str, y_label: str
) -> tuple[Figure, Axes]:
    """Return axes on which a perfect model would follow the diagonal."""
    figure, axes = _create_axes(3.3)
    margin = 0.04 * (high - low or 1)
    limits = (low - margin, high + margin)
    axes.plot(limits, limits, color=_MUTED, linewidth=0.8, linestyle=(0, (3, 3)))
    axes.set(xlim=limits, ylim=limits, xlabel=x_label, ylabel=y_label)
    axes.grid()
    return figure, axes


def _draw_reliability(
    field: str, label: str, results: Results, _predictions: Sequence[HeldOutPrediction]
) -> Figure | None:
    if (comparison := getattr(results, field)) is None:
        return None
    axis_labels = (f"Predicted probability of {label}", f"Share that were {label}")
    figure, axes = _create_diagonal_axes(0, 1, *axis_labels)
    for point in comparison.reliability:
        bounds, xy = _get_bounds(point.observed), (point.predicted, point.observed.value or 0)
        axes.plot([point.predicted] * len(bounds), bounds, color=_ACCENT, linewidth=1.2)
        axes.plot(*xy, "o", color=_ACCENT)
        axes.annotate(
            f"{point.n:,}", xy, (5, -10), textcoords="offset points", color=_MUTED, size=8
        )
    return figure


def _draw_surgeons(results: Results, predictions: Sequence[HeldOutPrediction]) -> Figure | None:
    if results.proficiency_per_video is None:
        return None
    values: dict[tuple[str, str], list[float]] = {}
    for p in predictions:
        if p.level and p.proficiency and p.proficiency.p_proficient is not None:
            values.setdefault((p.level, p.surgeon), []).append(p.proficiency.p_proficient)
    rows = sorted(values, key=lambda row: (row[0], -np.mean(values[row])))
    figure, axes = _create_axes(1.1 + 0.2 * min(len(rows), _MAX_SURGEON_TICKS))
    for level, marker, colour in (("proficient", "o", _ACCENT), ("trainee", "^", _WARNING)):
        points = [(x, y) for y, row in enumerate(rows) if row[0] == level for x in values[row]]
        xy, label = np.reshape(points, (-1, 2)).T, capitalize_first(level)
        axes.plot(*xy, marker, color=colour, alpha=0.65, markeredgewidth=0, label=label)
    names = [surgeon[:18] for _, surgeon in rows] if len(rows) <= _MAX_SURGEON_TICKS else []
    axes.set_yticks(range(len(names)), names, color=_TEXT)
    axes.axvline(0.5, color=_MUTED, linewidth=0.8, linestyle=(0, (3, 3)))
    axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.5), ylabel="Surgeon")
    axes.set_xlabel("Predicted probability of proficient")
    axes.grid(axis="y")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, handletextpad=0)
    return figure


def _draw_ratings(results: Results, predictions: Sequence[HeldOutPrediction]) -> Figure | None:
    if results.rating is None:
        return None
    rated = (p for p in predictions if p.rating is not None)
    pairs = np.array([(p.rating, p.proficiency.rating) for p in rated if p.proficiency])
    figure, axes = _create_diagonal_axes(
        pairs.min(), pairs.max(), "True rating", "Predicted rating"
    )
    axes.plot(*pairs.T, "o", color=_ACCENT, alpha=0.65, markeredgewidth=0)
    return figure


CHARTS: dict[str, Chart] = {
    **{f"{k}-baselines": partial(_draw_baselines, *v) for k, v in PRIMARY_METRICS.items()},
    "phases-confusion": _draw_confusion,
    "scores-reliability": partial(_draw_reliability, "scores_on_true_boundaries", "ideal"),
    "proficiency-surgeons": _draw_surgeons,
    "proficiency-reliability": partial(_draw_reliability, "proficiency_per_video", "proficient"),
    "rating-predictions": _draw_ratings,
}


def draw_charts(evaluation: Evaluation, predictions: Sequence[HeldOutPrediction]) -> dict[str, str]:
    """Return the SVG text of each chart that the held-out results allow, by name."""
    if evaluation.overall is None:
        return {}
    unseen, svgs = [p for p in predictions if not p.seen], {}
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # The viewer's fonts render the text, so glyphs missing from Matplotlib's are harmless.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for name, chart in CHARTS.items():
            if (figure := chart(evaluation.overall, unseen)) is None:
                continue
            if evaluation.simulated:
                figure.suptitle("Simulated", x=0.99, y=0.995, ha="right", size=8, color=_WARNING)
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
            svgs[name] = text.getvalue()
    return svgs
