"""An evaluation's tables and held-out predictions, as CSV."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.schema import Comparison, Estimate, Evaluation, Results
from substitch.formats.csv_writer import format_csv

type Row = tuple[object, ...]
type Table = tuple[str, Sequence[Row]]
"""The space-separated column names, and the rows."""

CSV_PATHS = (
    "segments.csv",
    "substitches.csv",
    "recordings.csv",
    *(f"tables/{name}.csv" for name in "measures confusion reliability agreement videos".split()),
)
_get_label = attrgetter("start_s", "end_s", "phase", "score")
_get_verdict = attrgetter("p_proficient", "rating", "level")
_get_interval = attrgetter("value", "low", "high")


def format_csv_files(
    evaluation: Evaluation, predictions: Sequence[HeldOutPrediction]
) -> dict[str, str]:
    """Return each CSV file's text by its path, with a `simulated` column for a simulated study."""
    tables = _tabulate_predictions(predictions, frozen=evaluation.frozen_model is not None)
    tables |= _tabulate_results(evaluation)
    column, cell = (("simulated",), ("yes",)) if evaluation.simulated else ((), ())
    return {
        path: format_csv((*header.split(), *column), ((*row, *cell) for row in rows))
        for path, (header, rows) in tables.items()
    }


def _tabulate_predictions(
    predictions: Sequence[HeldOutPrediction], *, frozen: bool
) -> dict[str, Table]:
    segments: list[Row] = []
    substitches: list[Row] = []
    recordings: list[Row] = []
    for p in predictions:
        segments += [(p.video, *_get_label(s), s.p_ideal) for s in p.predicted]
        substitches += [(p.video, *_get_label(true), s.p_ideal) for true, s in p.scored_pairs]
        p_proficient, rating, level = _get_verdict(p.proficiency) if p.proficiency else [None] * 3
        verdict = "withheld" if level and p.withheld else level
        row = (p.video, p.surgeon, p.fold, p.level, p.rating, p_proficient, rating, verdict)
        recordings.append((*row, p.withheld, p.task, *([p.seen] if frozen else [])))
    header = "video surgeon fold level rating p_proficient predicted_rating verdict withheld task"
    segment_header = "video start_s end_s phase score p_ideal"
    return {
        "segments.csv": (segment_header, segments),
        "substitches.csv": (segment_header, substitches),
        "recordings.csv": (header + (" seen_in_training" if frozen else ""), recordings),
    }


def _tabulate_results(evaluation: Evaluation) -> dict[str, Table]:
    metrics: list[Row] = []
    confusion: list[Row] = []
    reliability: list[Row] = []
    for group, results in _iterate_subsets(evaluation):
        for true, row in (results.confusion_s or {}).items():
            confusion += [(*group, true, predicted, time_s) for predicted, time_s in row.items()]
        for name, overall in results.comparisons.items():
            for phase, comparison in [(None, overall), *overall.by_phase.items()]:
                metrics += [(*group, name, phase, *row) for row in _iterate_metrics(comparison)]
            reliability += [
                (*group, name, point.n, point.predicted, *_get_interval(point.observed))
                for point in overall.reliability
            ]
    agreement = [
        (name, result.n_recordings, between, *_get_interval(getattr(result, between)))
        for name, result in evaluation.agreement.items()
        for between in ("raters", "model", "difference")
    ]
    videos = [tuple(video.model_dump().values()) for video in evaluation.videos]
    return {
        "tables/measures.csv": (
            "group task comparison phase n n_surgeons measure method value low high count total "
            "difference difference_low difference_high",
            metrics,
        ),
        "tables/confusion.csv": ("group task true predicted seconds", confusion),
        "tables/reliability.csv": (
            "group task comparison n predicted observed low high",
            reliability,
        ),
        "tables/agreement.csv": ("labels n_recordings between kappa low high", agreement),
        "tables/videos.csv": ("video accuracy edit_score n_stitches predicted_stitches", videos),
    }


def _iterate_subsets(evaluation: Evaluation) -> Iterator[tuple[Row, Results]]:
    if evaluation.overall:
        yield ("held out", None), evaluation.overall
    for task, results in evaluation.by_task.items():
        yield ("held out", task), results
    for seen, results in evaluation.seen_in_training.items():
        yield (f"{seen} seen in training", None), results


def _iterate_metrics(comparison: Comparison) -> Iterator[Row]:
    for metric in comparison.model:
        for method, estimates in {"model": comparison.model, **comparison.baselines}.items():
            if estimate := estimates.get(metric):
                difference = comparison.differences.get(method, {}).get(metric)
                row: Row = (comparison.n, comparison.n_surgeons, metric, method)
                row += (*_get_interval(estimate), estimate.count, estimate.total)
                yield (*row, *_get_interval(difference or Estimate(value=None)))
