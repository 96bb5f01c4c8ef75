"""Serving files in a way that also works on Windows."""

import re
from pathlib import PurePath

from starlette.datastructures import MutableHeaders
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_RANGE_BYTES = 4 * 2**20
_CONTENT_TYPES = {".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8"}


class StaticAssets(StaticFiles):
    """Scripts and styles with fixed content types. The Windows registry may say text/plain."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        """Return the file at `path`."""
        response = await super().get_response(path, scope)
        if content_type := _CONTENT_TYPES.get(PurePath(path).suffix):
            response.headers["content-type"] = content_type
        return response


class BufferedRangeMiddleware:
    """Limits a range response to `MAX_RANGE_BYTES`, and closes its file before sending it.

    A paused video stops reading its response, and Windows cannot delete a file that is open.
    The browser requests the remainder when it needs it.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward a request, with any single byte range shortened."""
        headers = MutableHeaders(scope=scope)
        match = re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", headers.get("range", ""))
        if match is None:
            return await self._app(scope, receive, send)
        last_byte = int(match[1]) + MAX_RANGE_BYTES - 1
        headers["range"] = f"bytes={match[1]}-{min(int(match[2] or last_byte), last_byte)}"
        messages: list[Message] = []

        async def buffer_message(message: Message) -> None:
            messages.append(message)

        await self._app(scope, receive, buffer_message)
        for message in messages:
            await send(message)
        return None
