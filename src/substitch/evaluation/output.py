"""The output directory that `evaluate` writes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from substitch.core.errors import InputError
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.report.charts import CHARTS, draw_charts
from substitch.evaluation.report.page import render_evaluation, render_timelines
from substitch.evaluation.report.tables import CSV_PATHS, format_csv_files
from substitch.evaluation.schema import Evaluation
from substitch.evaluation.splits import SavedFolds
from substitch.storage.legacy_output import has_text, infer_record
from substitch.storage.output import (
    OutputRecord,
    check_writable,
    lock_directory,
    read_record,
    replace_files,
)
from substitch.storage.output_registry import register_output

_MARKER_FILE = "evaluation-record.json"
"""Written first, so that it identifies even an unfinished evaluation's directory."""
_WRITE_ORDER = (
    *([name] for name in (_MARKER_FILE, "folds.json", "methods.txt")),
    CSV_PATHS,
    [f"figures/{name}.svg" for name in (*CHARTS, "timelines")],
    ["report.html"],
    ["evaluation.json"],
)


def check_evaluation_directory(directory: Path, study_directory: Path) -> None:
    """Reject a `directory` where results would replace a user's files, or be read as labels."""
    target, source = directory.resolve(), study_directory.resolve()
    remedy = "Choose a separate directory for --out."
    if target == source or target.is_relative_to(source / "labels"):
        raise InputError("The results would be mixed with the study's tables.", remedy, directory)
    check_writable(directory)
    names = (name for group in _WRITE_ORDER for name in group)
    existing = ", ".join(name for name in names if (directory / name).exists())
    record = read_record(directory) or OutputRecord()
    if existing and not (_MARKER_FILE in record.files or (directory / _MARKER_FILE).is_file()):
        message = f"This directory is not an evaluation, and its {existing} would be replaced."
        raise InputError(message, remedy, directory)


def write_evaluation(
    evaluation: Evaluation, predictions: Sequence[HeldOutPrediction], directory: Path
) -> None:
    """Write `evaluation`, and then replace the unchanged files of any earlier one."""
    charts = draw_charts(evaluation, predictions)
    timeline = {"timelines": render_timelines(evaluation, predictions)} if evaluation.videos else {}
    folds = SavedFolds(simulated=evaluation.simulated, folds=evaluation.folds)
    files = {
        _MARKER_FILE: evaluation.provenance.model_dump_json(indent=1),
        "folds.json": folds.model_dump_json(indent=1),
        "methods.txt": _format_methods(evaluation.methods),
        **format_csv_files(evaluation, predictions),
        **{f"figures/{name}.svg": svg for name, svg in (charts | timeline).items()},
        "report.html": render_evaluation(evaluation, predictions, charts),
        "evaluation.json": evaluation.model_dump_json(indent=1),
    }
    digests = evaluation.provenance.inputs.values()
    with lock_directory(directory):
        register_output(directory, digests)
        replace_files(directory, files, digests, read_record(directory) or _infer_record(directory))


def _infer_record(directory: Path) -> OutputRecord:
    """Return the ownership of a directory with no record."""
    if not (directory / _MARKER_FILE).is_file():
        return OutputRecord()
    checks, digests = {}, list[str]()
    with suppress(OSError, ValueError, KeyError, TypeError):
        old = json.loads((directory / "evaluation.json").read_bytes())
        checks["methods.txt"] = has_text(directory / "methods.txt", _format_methods(old["methods"]))
        digests += old["provenance"]["inputs"].values()
    return infer_record(directory, _WRITE_ORDER, checks, digests)


def _format_methods(paragraphs: Sequence[str]) -> str:
    return "\n\n".join(paragraphs) + "\n"
