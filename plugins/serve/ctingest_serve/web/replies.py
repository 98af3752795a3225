"""Replies that are not pages."""

import tempfile
from collections.abc import Iterator
from typing import IO

import msgspec
import trio
from starlette.responses import Response, StreamingResponse

from ctingest_serve.queries.downloads import Download

JSON, PEM = "application/json", "application/x-pem-file"
COMPLETE, COVERS_SINCE = "X-Ctingest-Complete", "X-Ctingest-Covers-Since"
_BLOCK = 1 << 18


def json_reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


async def download_reply(download: Download, kind: str, filename: str | None = None) -> Response:
    """A large one is sent from a temporary file, so that a slow client holds no memory."""
    body = download.body
    headers = {COMPLETE: str(download.complete).lower()}
    if download.covers_since:
        headers[COVERS_SINCE] = download.covers_since
    if filename:
        headers["Content-Disposition"] = f'attachment; filename="{filename}"'
    if len(body) <= _BLOCK:
        return Response(body, headers=headers, media_type=kind)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    await trio.to_thread.run_sync(file.write, body)
    return StreamingResponse(_blocks(file), 200, headers | {"Content-Length": str(len(body))}, kind)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while block := file.read(_BLOCK):
            yield block
