"""The labelling routes, mounted at /label and, for blind labelling, at /blind.

Blind pages never receive the lab's snapshot, so a template cannot leak a name, a level or a
prediction.
"""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

from fastapi import APIRouter, Depends
from fastapi.responses import FileResponse, HTMLResponse

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.core.timeline import MARGIN_S
from substitch.jobs.queue import JobRecord
from substitch.lab.upload_details import Name
from substitch.report.palette import build_phase_legend
from substitch.storage.digest import compute_cache_key
from substitch.study.annotation import AnnotationSession, AnnotationState, build_suggestions
from substitch.study.annotation_summary import FinishSummary
from substitch.web.context import Context, RequestContext, render_template

_RATER_COOKIE = "substitch-rater-name"

router = APIRouter()


@dataclass(frozen=True)
class RaterContext(RequestContext):
    """The context of a request by one rater, in blind or unblinded mode."""

    rater: str
    blind: bool

    @property
    def mode_path(self) -> str:
        """The first path segment of this mode's URLs."""
        return "blind" if self.blind else "label"

    @property
    def rater_query(self) -> str:
        """The query of links that keep the rater, so that tabs do not share one by the cookie."""
        return f"?{urlencode({'rater': self.rater})}" if self.rater else ""

    def get_code(self, attempt: AttemptRecord) -> str:
        """Return a video's identifier in URLs. Sorting by blind code shuffles the videos."""
        return compute_cache_key("blind", attempt.digest)[:10] if self.blind else attempt.id

    def find_attempt(self, code: str) -> AttemptRecord:
        """Return the attempt that has a code."""
        attempts = self.snapshot.attempts.values()
        return self.get_attempt(next((a.id for a in attempts if self.get_code(a) == code), None))

    def open_session(self, attempt: AttemptRecord) -> AnnotationSession:
        """Return this rater's session on a video. It needs the phases of a valid study."""
        if (study := self.snapshot.study) is None:
            raise InputError("The study has errors.", "Labelling can start once they are mended.")
        recordings = () if self.blind else study.recordings
        imported = (r.imported_timeline for r in recordings if r.video.path == attempt.path)
        return AnnotationSession(
            self.lab.repository,
            study.vocabulary,
            attempt,
            self.rater,
            self.blind,
            imported_timeline=next(imported, ()),
            names=study.names,
        )

    def render_page(self, template: str, **variables: Any) -> HTMLResponse:
        """Render a page in this mode, and store the rater's name in a cookie for this mode."""
        variables |= {"rater": self.rater, "rater_query": self.rater_query}
        if self.blind:
            variables |= {"blind": True, "read_only": self.lab.repository.is_read_only}
            variables["can_leave"] = not self.request.state.blind_only
            response = render_template(self.request, template, variables)
        else:
            response = super().render_page(template, **variables)
        cookie_path = f"{self.request.scope['root_path']}/{self.mode_path}"
        response.set_cookie(_RATER_COOKIE, quote(self.rater), path=cookie_path, httponly=True)
        return response


def _create_rater_context(context: Context, rater: Name | None = None) -> RaterContext:
    request = context.request
    blind = request.state.is_blind_path
    if rater is None:
        # The next user of a shared browser enters by the blind list, so that page clears the name.
        is_entry = blind and "code" not in request.path_params
        rater = "" if is_entry else unquote(request.cookies.get(_RATER_COOKIE, ""))
    return RaterContext(context.request, context.lab, context.snapshot, rater, blind)


Rater = Annotated[RaterContext, Depends(_create_rater_context)]


def _open_session(context: Rater, code: str) -> AnnotationSession:
    return context.open_session(context.find_attempt(code))


Session = Annotated[AnnotationSession, Depends(_open_session)]


@router.get("")
def list_videos(context: Rater) -> HTMLResponse:
    """List the videos to label: least certain first or, in blind mode, by code."""
    snapshot, store = context.snapshot, context.lab.repository.labels
    draft_digests, labelled_digests = store.list_draft_digests(), store.list_labelled_digests()

    def get_blind_status(attempt: AttemptRecord) -> str:
        session = context.open_session(attempt)
        if attempt.digest in draft_digests and session.read_draft():
            return "draft"
        is_finished = attempt.digest in labelled_digests and session.read_base_version()
        return "finished" if is_finished else "not started"

    if context.blind:
        attempts = snapshot.attempts.values() if snapshot.study else ()
        videos = sorted((context.get_code(a), get_blind_status(a)) for a in attempts)
        return context.render_page("blind.html", videos=videos, is_valid=bool(snapshot.study))
    results = context.lab.repository.results.read_summaries()
    return context.render_page(
        "label.html",
        attempts=snapshot.rank_for_labelling(results),
        results=results,
        draft_digests=draft_digests,
        blind_url=f"{context.request.base_url}blind?token={context.request.app.state.tokens.blind}",
    )


@router.get("/{code}")
def show_editor(context: Rater, session: Session, code: str) -> HTMLResponse:
    """Show the editor, once the rater has a name and the preview is ready."""
    attempt, phases = session.attempt, session.vocabulary.phases
    job = context.lab.request_preview(context.snapshot, attempt, "detail")
    if job and context.blind:  # its digest and messages would identify the video
        problems = ("This video cannot be read. Tell whoever runs the study.",)
        job = JobRecord(kind=job.kind, state=job.state, progress=job.progress, problems=problems)
    result = None if context.blind else context.lab.repository.results.read_result(attempt)
    predicted = (
        result.segments if result and {p.phase for p in result.phases} <= set(phases) else ()
    )
    return context.render_page(
        "editor.html",
        title=f"Video {code}" if context.blind else attempt.name,
        attempt=None if context.blind else attempt,
        job=job,
        versions=session.list_versions(),
        data={
            "url": f"{context.mode_path}/{code}",
            "list_url": context.mode_path + (context.rater_query if context.blind else ""),
            "margin_s": MARGIN_S,
            "rater": context.rater,
            "duration_s": session.duration_s,
            "phases": list(build_phase_legend(phases).items()),
            "sheet": session.load_state().model_dump(),
            "prediction": [segment.model_dump() for segment in build_suggestions(predicted)],
        },
    )


@router.get("/{code}/footage.mp4")
def send_preview(context: Rater, code: str) -> FileResponse:
    """Send the video to label, which has no audio and no metadata."""
    return context.send_preview(context.find_attempt(code), "detail")


@router.get("/{code}/sheet")
def load_state(session: Session, seen_revision: str | None = None) -> AnnotationState:
    """Send the stored annotation state."""
    return session.load_state(seen_revision)


@router.put("/{code}/sheet")
def save_draft(session: Session, state: AnnotationState) -> dict[str, Any]:
    """Store a draft."""
    return session.save_draft(state).model_dump(exclude={"marks", "from_prediction"})


@router.post("/{code}/summary")
def summarize_state(session: Session, state: AnnotationState) -> FinishSummary:
    """Send the text of the finish dialog."""
    return session.summarize_state(state)


@router.post("/{code}/finish")
def finish_labels(
    session: Session,
    state: AnnotationState,
    for_training: bool = True,
    fill_background: bool = False,
) -> AnnotationState:
    """Store a label version."""
    return session.finish_labels(state, for_training=for_training, fill_background=fill_background)


@router.post("/{code}/restore")
def restore_version(session: Session, state: AnnotationState, index: int) -> AnnotationState:
    """Store a copy of an earlier version."""
    return session.restore_version(index, state)


@router.post("/{code}/discard")
def discard_draft(session: Session, state: AnnotationState) -> AnnotationState:
    """Delete the draft."""
    return session.discard_draft(state)
