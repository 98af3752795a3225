"""The `delta` plugin: a two-phase sink for `delta:PATH`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ctingest
from ctingest_delta_sink import KIND

if TYPE_CHECKING:
    import pyarrow as pa


@ctingest.hookimpl
def ctingest_sink(
    url: str,
    schema: pa.Schema,
    staging_for: str | None,
    settings: ctingest.Settings,
    plugins: ctingest.Plugins,
    source_schema: pa.Schema,
) -> ctingest.TwoPhaseSink | None:
    if not url.startswith(KIND):
        return None
    from ctingest_delta_sink.sink import DeltaSink
    from ctingest_delta_sink.storage.factory import locate
    from ctingest_delta_sink.table.open_table import OpenTable
    from ctingest_delta_sink.txlog.base import find_catalog

    catalog, retry_for = find_catalog(plugins, settings), settings["retry-for"]
    main = (
        OpenTable(locate(staging_for, retry_for), source_schema, catalog) if staging_for else None
    )
    table = OpenTable(locate(url, retry_for), source_schema, catalog)
    return DeltaSink(table, main, schema, is_retention_given=settings.get("retention") is not None)
