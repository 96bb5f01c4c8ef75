"""The per-request context of every route, and the templates."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse

from substitch.core.attempt import AttemptRecord
from substitch.lab.lab import Lab, PreviewKind
from substitch.lab.snapshot import LabSnapshot
from substitch.report.environment import create_environment


def _format_date(date: datetime.date | None) -> str:
    return f"{date.day} {date:%b %Y}" if date else "\N{EN DASH}"


def _format_datetime(unix_time_s: float) -> str:
    time = datetime.datetime.fromtimestamp(unix_time_s)
    return f"{_format_date(time)}, {time:%H:%M}"


templates = create_environment(Path(__file__).parent / "templates")
templates.filters.update(format_date=_format_date, format_datetime=_format_datetime)


def render_template(
    request: Request, name: str, variables: dict[str, Any], status: int = 200
) -> HTMLResponse:
    """Render a page. Its URLs are relative to `base_path`, the server's secret path prefix."""
    base_path = f"{request.scope['root_path']}/"
    return HTMLResponse(templates.get_template(name).render(variables, base_path=base_path), status)


@dataclass(frozen=True)
class RequestContext:
    """A request, with the lab and one consistent snapshot of it."""

    request: Request
    lab: Lab
    snapshot: LabSnapshot

    def render_page(self, template: str, **variables: Any) -> HTMLResponse:
        """Render a page for a user with full access."""
        shared = {
            "lab": self.snapshot,
            "read_only": self.lab.repository.is_read_only,
            "blind": False,
        }
        return render_template(self.request, template, shared | variables)

    def get_attempt(self, attempt_id: str | None) -> AttemptRecord:
        """Return an attempt of this study. Requests can reach no other file."""
        if attempt_id is None or attempt_id not in self.snapshot.attempts:
            raise HTTPException(404, "This video is not in the study. It may have been removed.")
        return self.snapshot.attempts[attempt_id]

    def send_preview(self, attempt: AttemptRecord, kind: PreviewKind) -> FileResponse:
        """Send a preview video, or the requested byte range of it."""
        if (path := self.lab.find_preview(self.snapshot, attempt, kind)) is None:
            raise HTTPException(404, "This video is not ready yet.")
        return FileResponse(path, media_type="video/mp4")


def _create_context(request: Request) -> RequestContext:
    lab: Lab = request.app.state.lab
    return RequestContext(request, lab, lab.watcher.get_snapshot())


Context = Annotated[RequestContext, Depends(_create_context)]
