"""Marking instrument tips, and choosing between the built-in and the fine-tuned tracker."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import Field

from substitch.core.errors import InputError
from substitch.core.timeline import format_timestamp
from substitch.lab.lab import TRACKER_JOB_KINDS, Lab, list_pending
from substitch.lab.tip_jobs import BATCH_FRAME_COUNT
from substitch.lab.tip_marking import MarkableFrame, list_markable_frames
from substitch.motion.adaptation import compute_marks_key
from substitch.study.files import get_relative_path
from substitch.study.tips import get_writable_table, read_tips
from substitch.web.context import Context

type _Fraction = Annotated[float, Field(ge=0, le=1)]

_MAX_SNAPSHOT_AGE_S = 60
"""Each mark changes tips.csv, after which a current snapshot would load the whole study again."""

router = APIRouter()


@router.get("/tips")
def show_marking(context: Context, video: str | None = None) -> HTMLResponse:
    """Show the proposed frames and the tracker. New frames are mainly from any `video`."""
    lab, repository = context.lab, context.lab.repository
    focus = None if video is None else context.get_attempt(video)
    # Jobs are read first, so that the page has the results of one that has ended.
    jobs = {kind: lab.find_tracker_job(context.snapshot, kind) for kind in TRACKER_JOB_KINDS}
    snapshot = lab.watcher.get_snapshot()
    frames, tips = list_markable_frames(repository, snapshot), read_tips(repository)
    last_run = repository.tracker.read_last_run()
    marks = tips.group_by_video(snapshot.report_crop)
    try:
        marks_file = get_relative_path(snapshot.directory, get_writable_table(repository))
    except InputError:  # it is among `tips.problems`
        marks_file = ""
    stale_ids = list_pending(snapshot, repository.results.read_summaries(), "old")
    active_ids = {j.video for j in lab.queue.list_jobs() if j.kind == "assess" and j.is_active}
    return replace(context, snapshot=snapshot).render_page(
        "tips.html",
        jobs=jobs,
        focus=focus,
        has_frames=bool(frames),
        has_focus_frames=any(frame.attempt == focus for frame in frames),
        batch_frame_count=BATCH_FRAME_COUNT,
        marks_file=marks_file,
        problems=tips.problems,
        last_run=last_run,
        has_newer_marks=last_run and last_run.marks_key != compute_marks_key(marks),
        stale_count=len(set(stale_ids) - active_ids),
        assessing_count=len(active_ids.intersection(stale_ids)),
    )


@router.get("/api/tips")
def list_frames(context: Context) -> dict[str, Any]:
    """Return the proposed frames with their marks, and the number of other marked frames."""
    tips = read_tips(context.lab.repository)
    frames = list_markable_frames(context.lab.repository, context.snapshot)
    marked = {(path, time_s) for path, times_s in tips.marks.items() for time_s in times_s}
    return {
        "other_marked_count": len(marked - {(f.attempt.path, f.proposal.time_s) for f in frames}),
        "frames": [
            {
                "id": frame.proposal.id,
                "video": frame.attempt.id,
                "caption": f"{frame.attempt.name} at {format_timestamp(frame.proposal.time_s)}",
                "marks": frame.get_marks(tips),
            }
            for frame in frames
        ],
    }


def _get_frame(lab: Lab, frame_id: str) -> MarkableFrame:
    snapshot = lab.watcher.get_snapshot(max_age_s=_MAX_SNAPSHOT_AGE_S)
    for frame in list_markable_frames(lab.repository, snapshot):
        if frame.proposal.id == frame_id:
            return frame
    raise HTTPException(404, "This frame's video is no longer in the study. Reload the page.")


@router.get("/tips/{frame_id}.jpg")
def send_image(request: Request, frame_id: str) -> FileResponse:
    """Send the image of a proposed frame."""
    lab: Lab = request.app.state.lab
    if (path := lab.repository.tracker.find_image(_get_frame(lab, frame_id).proposal)) is None:
        raise HTTPException(404, "This frame's image has been deleted.")
    return FileResponse(path, media_type="image/jpeg")


@router.put("/api/tips/{frame_id}")
def save_marks(
    request: Request,
    frame_id: str,
    marks: dict[Literal["left", "right"], tuple[_Fraction, _Fraction] | None],
) -> None:
    """Replace the marks of a proposed frame. A hand that is not in view is null."""
    lab: Lab = request.app.state.lab
    _get_frame(lab, frame_id).save_marks(lab.repository, {str(k): v for k, v in marks.items()})


@router.post("/api/tracker/{source}")
def select_tracker(context: Context, source: Literal["built-in", "fine-tuned"]) -> None:
    """Choose the weights that the page tracks with."""
    context.lab.repository.tracker.write_selection(is_built_in=source == "built-in")
