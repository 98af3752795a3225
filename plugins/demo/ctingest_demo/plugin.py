"""The `demo` plugin."""

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    text = "keep the demo's tables in this folder (default: a temporary one)"
    return [ctingest.Option("dir", text, "DIR", topic="demo")]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    text = "Show the whole workflow against built-in logs on loopback"
    return [ctingest.Command("demo", text, "ctingest_demo.tour", ("demo",), cli_only=True)]
