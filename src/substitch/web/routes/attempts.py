"""The list of attempts, each attempt's report, and the side-by-side comparison."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import anyio
from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse, Response
from starlette.requests import ClientDisconnect

from substitch.core.assessment import Assessment
from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.core.tracks import Tracks
from substitch.formats.tracks_csv import format_tracks
from substitch.lab.handlers import get_preview_path
from substitch.lab.lab import list_pending
from substitch.report.assessment import build_view, render_assessment
from substitch.web.context import Context, RequestContext
from substitch.web.routes.uploads import MAX_UPLOAD_BYTES

_PAGE_SIZE = 50
_PREVIEW_POLL_INTERVAL_S = 0.5

router = APIRouter()


@router.get("/")
def list_attempts(context: Context, q: str = "", everything: bool = False) -> HTMLResponse:
    """Show the upload form, and the newest attempts that match the search text `q`."""
    lab, snapshot = context.lab, context.snapshot
    jobs = {job.video: job for job in lab.queue.list_jobs() if job.kind == "assess"}
    active = {key for key in snapshot.attempts if key in jobs and jobs[key].is_active}
    results = lab.repository.results.read_summaries()
    matches = [
        attempt
        for attempt in reversed(list(snapshot.attempts.values()))
        if q.strip().casefold() in f"{attempt.surgeon} {attempt.task} {attempt.name}".casefold()
    ]
    return context.render_page(
        "attempts.html",
        max_bytes=MAX_UPLOAD_BYTES,
        q=q,
        attempts=matches if everything else matches[:_PAGE_SIZE],
        match_count=len(matches),
        results=results,
        jobs=jobs,
        active_count=len(active),
        new_count=len(set(list_pending(snapshot, results, "new")) - active),
        stale_count=len(set(list_pending(snapshot, results, "old")) - active),
    )


@router.get("/attempts/{attempt_id}")
def show_report(context: Context, attempt_id: str) -> HTMLResponse:
    """Show an attempt's report, or the progress of its job."""
    lab, snapshot, attempt = context.lab, context.snapshot, context.get_attempt(attempt_id)
    job = lab.get_job(snapshot, "assess", attempt)  # read first: it ends after storing its result
    assessment = lab.repository.results.read_result(attempt)
    if assessment and not (job and job.is_active):
        job = lab.request_preview(snapshot, attempt, "footage") or job
    preview_path = lab.find_preview(snapshot, attempt, "footage")
    return context.render_page(
        "attempt.html",
        attempt=attempt,
        job=job,
        stale_reason=snapshot.get_stale_reason(
            attempt, lab.repository.results.read_summary(attempt)
        ),
        view=assessment and build_view(assessment, _read_tracks(context, attempt, preview_path)),
        video_url=preview_path and f"attempts/{attempt.id}/footage.mp4",
    )


@router.get("/attempts/{attempt_id}/footage.mp4")
def send_preview(context: Context, attempt_id: str) -> FileResponse:
    """Send the video of a report."""
    return context.send_preview(context.get_attempt(attempt_id), "footage")


@router.get("/attempts/{attempt_id}/report.html")
async def download_report(context: Context, attempt_id: str, video: bool = True) -> HTMLResponse:
    """Send the report as one self-contained file. With `video`, wait until that is prepared."""
    while not (response := await run_in_threadpool(_build_download, context, attempt_id, video)):
        await anyio.sleep(_PREVIEW_POLL_INTERVAL_S)
        if await context.request.is_disconnected():
            raise ClientDisconnect
    return response


def _build_download(context: RequestContext, attempt_id: str, video: bool) -> HTMLResponse | None:
    """Return the offline report, or None while its preview is being prepared."""
    context = replace(context, snapshot=context.lab.watcher.get_snapshot())
    attempt, assessment = _get_assessed_attempt(context, attempt_id)
    preview = context.lab.find_preview(context.snapshot, attempt, "footage") if video else None
    if video and preview is None:
        job = context.lab.request_preview(context.snapshot, attempt, "footage")
        if job and job.state == "failed":
            raise InputError(" ".join(job.problems), "Open the report to try again.")
        return None
    return HTMLResponse(
        render_assessment(assessment, preview, _read_tracks(context, attempt, preview)),
        headers=_build_download_headers(attempt, "report.html"),
    )


@router.get("/attempts/{attempt_id}/tracks.csv")
def download_tracks(context: Context, attempt_id: str) -> Response:
    """Send the tracks of an attempt's result, as `assess` writes them."""
    attempt = context.get_attempt(attempt_id)
    if (stored := context.lab.repository.results.read_tracks(attempt)) is None:
        raise HTTPException(404, "This video has no tracks yet. Assess it to compute them.")
    headers = _build_download_headers(attempt, "tracks.csv")
    return Response(format_tracks(*stored), headers=headers, media_type="text/csv")


def _build_download_headers(attempt: AttemptRecord, name_suffix: str) -> dict[str, str]:
    name = quote(f"{Path(attempt.name).stem} {name_suffix}", safe="")
    return {"content-disposition": f"attachment; filename*=UTF-8''{name}"}


def _read_tracks(
    context: RequestContext, attempt: AttemptRecord, preview_path: Path | None
) -> Tracks | None:
    """Return the stored tracks, unless the preview has another crop and would misalign them."""
    if (stored := context.lab.repository.results.read_tracks(attempt)) is None:
        return None
    tracks, crop = stored
    return tracks if preview_path in (None, get_preview_path(attempt.digest, crop)) else None


@router.get("/compare")
def compare_attempts(context: Context, a: str, b: str) -> HTMLResponse:
    """Show two attempts side by side, aligned by stitch."""
    pairs = [_get_assessed_attempt(context, attempt_id) for attempt_id in (a, b)]
    jobs = [
        context.lab.request_preview(context.snapshot, attempt, "footage") for attempt, _ in pairs
    ]
    sides = [(attempt, build_view(assessment)) for attempt, assessment in pairs]
    is_one_model = len({assessment.model_id for _, assessment in pairs}) == 1
    return context.render_page(
        "compare.html", sides=sides, jobs=[*filter(None, jobs)], is_one_model=is_one_model
    )


def _get_assessed_attempt(
    context: RequestContext, attempt_id: str
) -> tuple[AttemptRecord, Assessment]:
    attempt = context.get_attempt(attempt_id)
    if (assessment := context.lab.repository.results.read_result(attempt)) is None:
        raise HTTPException(404, "This video has not been assessed yet.")
    return attempt, assessment
