"""The `delta-merge` plugin: the merger between two Delta tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ctingest
from ctingest_delta_sink import KIND

if TYPE_CHECKING:
    import pyarrow as pa


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    return [
        ctingest.Option(
            "strategy",
            "auto links staged files that overlap nothing; merge-into uses MERGE INTO for all",
            "auto|merge-into",
            default="auto",
            choices=("auto", "merge-into"),
            topic="merging",
        )
    ]


@ctingest.hookimpl
def ctingest_merger(
    route: ctingest.Route, schema: pa.Schema, settings: ctingest.Settings, plugins: ctingest.Plugins
) -> ctingest.Merger | None:
    if not (route.main.startswith(KIND) and route.staging and route.staging.startswith(KIND)):
        return None
    from ctingest_delta_sink.merge.merger import DeltaMerger
    from ctingest_delta_sink.txlog.base import find_catalog

    return DeltaMerger(route, schema, settings, find_catalog(plugins, settings))
