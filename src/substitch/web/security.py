"""Request authorization. Other users of a shared machine can reach a loopback port too."""

import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from substitch.storage import cache
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_cache_key

UPLOAD_PATH = "/api/uploads"
MAX_BODY_BYTES = 8_000_000
"""The body size limit of every request except uploads: about 60,000 sub-stitches."""

# Any port is accepted, since an SSH tunnel may use a different one.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_BLIND_PATH_PREFIXES = ("blind", "static")
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; "
        "base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Tokens:
    """The access tokens of one server run: for everything, and for blind labelling only.

    Attributes:
        path_prefix: The secret first segment of every URL. Browsers send a cookie to every port
            of its host, but only under its path, so the prefix keeps it from other local servers.
    """

    path_prefix: str
    full: str = field(default_factory=secrets.token_urlsafe)
    blind: str = field(default_factory=secrets.token_urlsafe)


def load_path_prefix(study_directory: Path) -> str:
    """Return this user's path prefix for a study. It persists, so open tabs survive a restart."""
    path = cache.get_area_directory("servers") / compute_cache_key(str(study_directory))
    if not path.exists():
        write_file(path, f"/{secrets.token_hex(8)}")
    return path.read_text(encoding="utf-8")


class SecurityMiddleware:
    """Middleware that checks the Host, the Origin, the token and the size of each request."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward an authorized request, and reject any other."""
        prefix = self._tokens.path_prefix
        # Without the prefix, the path stays empty and the request is rejected.
        path = scope["path"].removeprefix(prefix) if scope["path"].startswith(f"{prefix}/") else ""
        request = Request(scope := {**scope, "root_path": prefix})
        cookie_name = f"substitch-{scope['server'][1]}"
        query_token = request.query_params.get("token")
        token = request.cookies.get(cookie_name, "") if query_token is None else query_token
        is_full, is_blind = (
            secrets.compare_digest(token.encode(), expected.encode())
            for expected in (self._tokens.full, self._tokens.blind)
        )
        rejection = _authorize_request(request, path, is_full, is_blind)
        request.state.is_blind_path = path.startswith("/blind")
        request.state.blind_only = is_blind

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                if query_token and not rejection:
                    headers.append(
                        "set-cookie",
                        f"{cookie_name}={token}; Path={prefix}/; HttpOnly; SameSite=Lax",
                    )
            await send(message)

        app = PlainTextResponse(rejection[1], rejection[0]) if rejection else self._app
        await app(scope, receive, send_with_headers)


def _authorize_request(
    request: Request, path: str, is_full: bool, is_blind: bool
) -> tuple[int, str] | None:
    """Return the HTTP status and message with which to reject a request, or None to accept it."""
    host = request.headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        return 403, "Substitch answers only at 127.0.0.1 or localhost."
    if (origin := request.headers.get("origin")) and origin != f"http://{host}":
        return 403, "Substitch takes no requests from other pages."
    if path.startswith("/blind") and not (is_full or is_blind):
        return 403, (
            "Open the address for raters, which changes at each start. Ask whoever runs the "
            "study for it."
        )
    if not (path and (is_full or is_blind)):
        return 403, "Open the address that `substitch serve` printed. It changes at each start."
    if is_blind and path.split("/")[1] not in _BLIND_PATH_PREFIXES:
        return 403, (
            "This browser is set to blind labelling, which has no access to this page. Whoever "
            "runs the study can unlock it with their own address."
        )
    if path != UPLOAD_PATH:
        if "transfer-encoding" in request.headers:
            return 411, "The request must state its length."
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"The request is over the limit of {MAX_BODY_BYTES // 10**6} MB."
    return None
