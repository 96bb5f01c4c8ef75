"""The director's table, its exports, and each resident's learning curves."""

from collections.abc import Sequence
from typing import Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response

from substitch.analysis.motion_summary import MOTION_COLUMNS
from substitch.analysis.residents import (
    STATUSES,
    AssessmentSummary,
    ResidentProgress,
    compute_cohort_progress,
    compute_resident_progress,
)
from substitch.core.attempt import AttemptRecord
from substitch.formats.csv_writer import format_csv
from substitch.formats.xlsx_writer import format_xlsx
from substitch.lab.lab import list_pending
from substitch.web.context import Context, RequestContext
from substitch.web.curves import build_learning_curves

ExportFormat = Literal["csv", "xlsx"]
_XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_RESULT_COLUMNS = (
    "level p_proficient rating ideal_rate stitch_s n_stitches withheld seen_in_training "
    "simulated model_id out_of_date"
).split()

router = APIRouter()


def _compute_progress(context: RequestContext) -> list[ResidentProgress]:
    results = context.lab.repository.results.read_summaries()
    return compute_cohort_progress(context.snapshot.attempts.values(), results)


@router.get("/residents")
def list_residents(context: Context) -> HTMLResponse:
    """Show the director's table."""
    return context.render_page(
        "residents.html", residents=_compute_progress(context), statuses=STATUSES
    )


@router.get("/resident")
def show_resident(context: Context, name: str) -> HTMLResponse:
    """Show one resident's learning curves and attempts."""
    lab, snapshot = context.lab, context.snapshot
    if not (attempts := snapshot.list_attempts(name)):
        raise HTTPException(404, "Nobody of this name is in the study.")
    # Jobs are read first: each ends after storing its result.
    jobs = {a.id: job for a in attempts if (job := lab.get_job(snapshot, "assess", a))}
    results = lab.repository.results.read_summaries()
    history = [(attempt, results.get(attempt.id)) for attempt in attempts]
    return context.render_page(
        "resident.html",
        resident=compute_resident_progress(attempts[0].surgeon, history),
        curves=build_learning_curves(history),
        jobs=jobs,
        stale_count=len(list_pending(snapshot, results, "old", name)),
    )


@router.get("/residents.{suffix}")
def export_residents(context: Context, suffix: ExportFormat) -> Response:
    """Send the director's table, with each resident's latest result and that attempt's date."""
    header = "surgeon status why attempts last_date trend weakest_phase".split()
    rows = [
        (
            *(r.surgeon, r.status, r.status_reason, len(r.attempts), r.latest_attempt.date),
            *(r.trend, r.weakest_phase, *_get_result_cells(context, r.latest_attempt, r.latest)),
            *(r.latest_attempt.task, r.newer_attempt_count, *_get_motion_cells(r.latest)),
        )
        for r in _compute_progress(context)
    ]
    header += [*_RESULT_COLUMNS, "task", "newer_attempts", *MOTION_COLUMNS]
    return _send_table("residents", suffix, header, rows)


@router.get("/attempts.{suffix}")
def export_attempts(context: Context, suffix: ExportFormat) -> Response:
    """Send one row for each attempt."""
    results = context.lab.repository.results.read_summaries()
    rows = [
        (
            *(a.surgeon, a.date, a.task, a.name),
            *_get_result_cells(context, a, results.get(a.id)),
            *_get_motion_cells(results.get(a.id)),
        )
        for a in context.snapshot.attempts.values()
    ]
    header = ["surgeon", "date", "task", "video", *_RESULT_COLUMNS, *MOTION_COLUMNS]
    return _send_table("attempts", suffix, header, rows)


def _get_result_cells(
    context: RequestContext, attempt: AttemptRecord, result: AssessmentSummary | None
) -> list[object]:
    values = vars(result) | {"stitch_s": result.time_per_stitch_s} if result else {}
    values["out_of_date"] = context.snapshot.get_stale_reason(attempt, result)
    return [values.get(column) for column in _RESULT_COLUMNS]


def _get_motion_cells(result: AssessmentSummary | None) -> list[float | None]:
    values = result.motion if result and result.motion else {}
    return [values.get(column) for column in MOTION_COLUMNS]


def _send_table(
    stem: str, suffix: ExportFormat, header: Sequence[str], rows: Sequence[Sequence[object]]
) -> Response:
    headers = {"content-disposition": f'attachment; filename="{stem}.{suffix}"'}
    if suffix == "xlsx":
        return Response(format_xlsx(header, rows), headers=headers, media_type=_XLSX_MEDIA_TYPE)
    # Without the byte order mark, Excel garbles accented names.
    content = format_csv(header, rows).encode("utf-8-sig")
    return Response(content, headers=headers, media_type="text/csv")
