"""The `demo` plugin."""

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    text = "keep the demo's tables in this folder (default: a temporary one)"
    return [ctingest.Option("dir", text, "DIR", topic="demo")]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    text = "Show the whole workflow against built-in logs on loopback"
    return [ctingest.Command("demo", text, _run, ("demo",))]


def _run(context: ctingest.Context) -> ctingest.Report:
    from ctingest_demo.tour import run

    return run(context.settings)
