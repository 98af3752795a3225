"""The `postgresql` plugin."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ctingest

if TYPE_CHECKING:
    import pyarrow as pa


@ctingest.hookimpl
def ctingest_sink(url: str, schema: pa.Schema) -> ctingest.Sink | None:
    if not url.startswith(("postgresql://", "postgres://")):
        return None
    try:
        from ctingest_sinks.postgres import PostgresSink
    except ImportError:
        raise ctingest.UsageError(
            "this sink needs psycopg", remedy="install the `postgres` extra"
        ) from None
    return PostgresSink(url, schema)
