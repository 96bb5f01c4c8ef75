"""The FastAPI application: routes, static files, error responses and middleware."""

import math
from dataclasses import replace
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from substitch.core.errors import InputError, SubstitchError
from substitch.lab.lab import Lab
from substitch.report.environment import STATIC_DIRECTORY
from substitch.study.annotation import ConflictError
from substitch.web.context import render_template
from substitch.web.files import BufferedRangeMiddleware, StaticAssets
from substitch.web.routes import attempts, labelling, residents, study, tips, uploads
from substitch.web.security import SecurityMiddleware, Tokens

_HANDLED_ERRORS = (HTTPException, RequestValidationError, SubstitchError, ClientDisconnect, OSError)


def create_app(lab: Lab, tokens: Tokens) -> FastAPI:
    """Return the application for one study."""
    # The OpenAPI pages load scripts from the internet, and traces would record names and tokens.
    app = FastAPI(
        openapi_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.lab, app.state.tokens = lab, tokens
    for module in (attempts, uploads, residents, study, tips):
        app.include_router(module.router)
    for prefix in ("/label", "/blind"):
        app.include_router(labelling.router, prefix=prefix)
    app.mount("/static/report", StaticAssets(directory=STATIC_DIRECTORY))
    app.mount("/static", StaticAssets(directory=Path(__file__).parent / "static"))
    for error_type in _HANDLED_ERRORS:
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(BufferedRangeMiddleware)
    app.add_middleware(SecurityMiddleware, tokens=tokens)
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    """Respond with an error page to a navigation, and with plain text to a script."""
    blind = request.state.is_blind_path
    status, message = _describe_error(error, blind)
    if not blind:
        snapshot = request.app.state.lab.watcher.get_snapshot(max_age_s=math.inf)
        message = snapshot.replace_upload_paths(message)
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(message, status)
    variables = {"message": message, "blind": blind, "can_leave": False}
    return render_template(request, "error.html", variables, status)


def _describe_error(error: Exception, blind: bool) -> tuple[int, str]:
    """Return the HTTP status and message. With `blind`, the message has no file name."""
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 400, "\n".join(f"{e['loc'][-1]}: {e['msg']}." for e in error.errors()[:10])
        case InputError():
            problems = (replace(p, file="") if blind else p for p in error.problems[:10])
            return 400, "\n".join(map(str, problems))
        case SubstitchError():
            return 409 if isinstance(error, ConflictError) else 500, str(error)
        case OSError():
            cause = error.strerror if blind else error
            return 500, f"A file could not be read or written: {cause}."
    return 400, "The client disconnected before the request was complete."
