"""The study page, and submitting and cancelling jobs."""

from dataclasses import replace
from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, HTMLResponse

from substitch.lab.active_model import ModelSource
from substitch.lab.lab import STUDY_JOB_KINDS, JobKind, PendingScope
from substitch.web.context import Context, RequestContext

# The report's own Content-Security-Policy further restricts it to its embedded styles.
_REPORT_POLICY = "default-src data: 'unsafe-inline'; script-src 'none'; frame-ancestors 'none'"

router = APIRouter()


def _find_evaluation_report(context: RequestContext) -> Path | None:
    paths = (
        directory / "report.html"
        for directory in context.lab.repository.models.list_evaluations()[::-1]
    )
    return next((path for path in paths if path.is_file(follow_symlinks=False)), None)


@router.get("/study")
def show_study(context: Context) -> HTMLResponse:
    """Show the study's contents, its model, and the last check, evaluation and training."""
    lab = context.lab
    # Jobs are read first, so that the snapshot has the model of a training that has ended.
    jobs = {kind: lab.get_job(context.snapshot, kind) for kind in STUDY_JOB_KINDS}
    return replace(context, snapshot=lab.watcher.get_snapshot(reload_labels=True)).render_page(
        "study.html",
        jobs=jobs,
        model_directories=lab.watcher.models.list_directories(),
        has_evaluation=bool(_find_evaluation_report(context)),
    )


@router.get("/study/evaluation")
def show_evaluation(context: Context) -> FileResponse:
    """Send the report of the last evaluation."""
    if (path := _find_evaluation_report(context)) is None:
        raise HTTPException(404, "The study has not been evaluated yet.")
    return FileResponse(
        path, headers={"content-security-policy": _REPORT_POLICY}, media_type="text/html"
    )


@router.post("/api/model/{source}")
def select_model(context: Context, source: ModelSource) -> None:
    """Use the model given with `--model`, or the one trained in the page."""
    context.lab.watcher.models.select_source(source)


@router.post("/api/jobs/{kind}")
def submit_job(context: Context, kind: JobKind, video: str | None = None) -> None:
    """Queue a job on one video, or on the whole study."""
    context.lab.submit_job(kind, None if video is None else context.get_attempt(video))


@router.delete("/api/jobs/{kind}")
def cancel_jobs(
    context: Context, kind: JobKind, video: str | None = None, name: str | None = None
) -> None:
    """Cancel the jobs of one kind: on one video, on those of the surgeon `name`, or all."""
    attempt_ids = {attempt.id for attempt in context.snapshot.list_attempts(name)}
    for job in reversed(context.lab.queue.list_jobs()):
        if (
            job.kind == kind
            and video in (None, job.video)
            and (name is None or job.video in attempt_ids)
        ):
            context.lab.queue.cancel(job.kind, job.video)


@router.post("/api/assess/{scope}")
def assess_pending(context: Context, scope: PendingScope, name: str | None = None) -> None:
    """Queue the attempts with no result or a stale one: of the surgeon `name`, or else all."""
    context.lab.assess_pending(context.snapshot, scope, name)
