"""Choosing the store for a table's path or URL."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ctingest import UsageError
from ctingest_delta_sink import KIND
from ctingest_delta_sink.storage.base import Store, checked_path
from ctingest_delta_sink.storage.local import LocalStore


def locate(url: str, retry_for: float = 60.0) -> Store:
    """The store for a path, a URI or a `delta:` URL. Symbolic links are resolved.

    A remote store repeats a request that fails temporarily for `retry_for` seconds.
    """
    text = url.removeprefix(KIND)
    if re.match("s3a?://", text, re.IGNORECASE):
        try:
            from ctingest_delta_sink.storage.s3 import S3Store
        except ImportError:
            raise UsageError(
                f"{text} needs obstore and botocore", remedy="install ctingest with its `s3` extra"
            ) from None
        return S3Store.at(text, retry_for)
    if text.lower().startswith("file:"):
        parts = urlsplit(text, allow_fragments=False)
        if parts.netloc.lower() not in ("", "localhost"):
            raise UsageError(
                f"{text} names a host", remedy="write file:///absolute/path, or a plain path"
            )
        text = unquote(parts.path)
    elif re.match(r"[A-Za-z][\w+.-]+://", text):
        raise UsageError(f"cannot keep a table at {text}", remedy="give a path, file:// or s3://")
    if not text:
        raise UsageError(f"{url} names no folder", remedy="add the table's path")
    return LocalStore(Path(checked_path(os.path.realpath(os.path.expanduser(text)))))
