"""The `staging` plugin. It only routes: write to staging, plan against main and staging."""

from dataclasses import replace

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    return [
        ctingest.Option(
            "staging-path",
            "a staging table: new rows go there until they are merged",
            "URI",
            help_topic="staging",
        ),
        ctingest.Option(
            "force",
            "go ahead even if staging is another table's, two histories of a log cannot be "
            "compared, or a replica lacks rows to be deleted",
            help_topic="staging",
        ),
    ]


@ctingest.hookimpl
def ctingest_route(route: ctingest.Route, settings: ctingest.Settings) -> ctingest.Route | None:
    path = settings["staging-path"]
    if path is None:
        if {"staging", __name__} & set(settings["plugin"]):
            raise ctingest.UsageError(
                "--plugin staging needs a place to write", remedy="add --staging-path URI"
            )
        return None
    # Staging has the same URL scheme as main, so the user need not repeat it.
    scheme = route.main.partition(":")[0] + ":"
    return replace(route, staging=scheme + path.removeprefix(scheme))
