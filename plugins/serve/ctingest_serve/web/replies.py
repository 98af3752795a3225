"""Replies that are not pages."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import IO

import msgspec
import trio
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ctingest_search.search import SearchScope

JSON, PEM = "application/json", "application/x-pem-file"
COMPLETE, COVERS_SINCE = "X-Ctingest-Complete", "X-Ctingest-Covers-Since"
NOTE = "X-Ctingest-Note"
_BLOCK = 1 << 18


def json_reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


def note_header(note: str | None) -> dict[str, str]:
    """A header is ASCII, so any other character is escaped."""
    return {NOTE: note.encode("ascii", "backslashreplace").decode()} if note else {}


def covers_headers(complete: bool, since: str | None) -> dict[str, str]:
    return {COMPLETE: str(complete).lower()} | ({COVERS_SINCE: since} if since else {})


def download_reply(
    scope: SearchScope, note: str | None, file: IO[bytes], kind: str, filename: str | None = None
) -> Response:
    """It closes the file. By the length, a client can tell if the reply is cut off."""
    length = str(file.seek(0, os.SEEK_END))
    headers = {"Content-Length": length} | covers_headers(scope.complete, scope.covers_since)
    headers |= note_header(note)
    if filename:
        headers["Content-Disposition"] = f'attachment; filename="{filename}"'
    return _FileReply(file, headers, kind)


class _FileReply(StreamingResponse):
    """It closes the file even if the client leaves early."""

    def __init__(self, file: IO[bytes], headers: dict[str, str], kind: str) -> None:
        self._file, self._blocks = file, _blocks(file)
        super().__init__(self._blocks, 200, headers, kind)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            async with aclosing(self._blocks):
                await super().__call__(scope, receive, send)


async def _blocks(file: IO[bytes]) -> AsyncGenerator[bytes, None]:
    file.seek(0)
    while block := await trio.to_thread.run_sync(file.read, _BLOCK):
        yield block
