"""Replies that are not pages."""

import os
from collections.abc import Iterator
from typing import IO

import msgspec
from starlette.responses import Response, StreamingResponse

from ctingest_search.search import SearchScope

JSON, PEM = "application/json", "application/x-pem-file"
COMPLETE, COVERS_SINCE = "X-Ctingest-Complete", "X-Ctingest-Covers-Since"
_BLOCK = 1 << 18


def json_reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


def download_reply(
    scope: SearchScope, file: IO[bytes], kind: str, filename: str | None = None
) -> Response:
    """It closes the file. By the length, a client can tell if the reply is cut off."""
    length = str(file.seek(0, os.SEEK_END))
    headers = {"Content-Length": length, COMPLETE: str(scope.complete).lower()}
    if scope.covers_since:
        headers[COVERS_SINCE] = scope.covers_since
    if filename:
        headers["Content-Disposition"] = f'attachment; filename="{filename}"'
    return StreamingResponse(_blocks(file), 200, headers, kind)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while block := file.read(_BLOCK):
            yield block
