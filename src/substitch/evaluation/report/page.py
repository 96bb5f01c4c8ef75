"""The evaluation report: one HTML file that opens offline."""

import base64
from collections.abc import Mapping, Sequence
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from substitch.core.timeline import UNLABELLED, find_segment_indices
from substitch.evaluation import terms
from substitch.evaluation.findings import MIN_SURGEON_COUNTS
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.schema import Evaluation
from substitch.report.environment import create_environment, render_offline
from substitch.report.palette import FILL_COLOURS, build_phase_legend

_DIRECTORY = Path(__file__).parent
_TIMELINES_IN_REPORT = 120
_TIMELINES_IN_FIGURE = 12


def render_evaluation(
    evaluation: Evaluation, predictions: Sequence[HeldOutPrediction], charts: Mapping[str, str]
) -> str:
    """Return the report, given the SVG text of its charts."""
    chart_urls = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        for name, svg in charts.items()
    }
    surgeons: dict[int, dict[str, None]] = {}
    for p in sorted(predictions, key=lambda p: (p.fold, p.surgeon)):
        name = f"{p.surgeon} ({p.level})" if p.level else p.surgeon
        surgeons.setdefault(p.fold, {})[name] = None
    return render_offline(
        "evaluation/report.html",
        _DIRECTORY / "templates",
        styles=[_DIRECTORY / "static/evaluation.css"],
        chart_urls=chart_urls,
        min_surgeon_count=min(MIN_SURGEON_COUNTS.values()),
        surgeons_by_fold=surgeons,
        best_baselines={finding.stage: finding.baseline for finding in evaluation.findings},
        **_build_context(evaluation, predictions, _TIMELINES_IN_REPORT),
    )


def render_timelines(evaluation: Evaluation, predictions: Sequence[HeldOutPrediction]) -> str:
    """Return the worst videos' timelines as one SVG figure."""
    template = create_environment(_DIRECTORY / "templates").get_template("evaluation/timelines.svg")
    return template.render(_build_context(evaluation, predictions, _TIMELINES_IN_FIGURE))


def _build_context(
    evaluation: Evaluation, predictions: Sequence[HeldOutPrediction], video_count: int
) -> dict[str, Any]:
    by_name = {prediction.video: prediction for prediction in predictions}
    rows = ((by_name[result.video], result) for result in evaluation.videos[:video_count])
    return {
        "evaluation": evaluation,
        "terms": terms,
        "keys": build_phase_legend(evaluation.phases),
        "colours": FILL_COLOURS,  # SVG editors do not support CSS variables
        "timelines": [{"prediction": p, "result": r, "errors": _find_errors(p)} for p, r in rows],
    }


def _find_errors(prediction: HeldOutPrediction) -> list[tuple[float, float]]:
    """Return the (start_s, end_s) of each labelled interval with a wrong predicted phase."""
    timelines = (prediction.truth, prediction.predicted)
    edges = np.unique([(s.start_s, s.end_s) for timeline in timelines for s in timeline])
    midpoints = (edges[1:] + edges[:-1]) / 2
    true, predicted = (
        np.array([*(s.phase for s in t), UNLABELLED])[find_segment_indices(t, midpoints)]
        for t in timelines
    )
    return list(compress(pairwise(edges.tolist()), (true != predicted) & (true != UNLABELLED)))
