"""The `staging` plugin. It only routes: write to staging, plan against main and staging."""

from dataclasses import replace

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    return [
        ctingest.Option(
            "staging-path", "the staging table: run writes it, merge empties it", "URI"
        ),
        ctingest.Option("force", "go on with a pair of tables, or a detach, that is refused"),
    ]


@ctingest.hookimpl
def ctingest_route(route: ctingest.Route, settings: ctingest.Settings) -> ctingest.Route | None:
    path = settings["staging-path"]
    if path is None:
        if {"staging", __name__} & set(settings["plugin"]):
            raise ctingest.UsageError(
                "--plugin staging needs a place to write; add --staging-path URI"
            )
        return None
    # Staging is a sink of main's own kind, which the user need not repeat.
    kind = route.main.partition(":")[0] + ":"
    return replace(route, staging=kind + path.removeprefix(kind))
