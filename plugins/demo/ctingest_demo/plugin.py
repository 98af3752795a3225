"""The `demo` plugin."""

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    text = "keep the demo's tables in this folder (default: a temporary one)"
    serving = "instead, run growing logs, a follower and the web pages until interrupted"
    return [
        ctingest.Option("dir", text, "DIR", topic="demo"),
        ctingest.Option("serve", serving, topic="demo", is_flag_only=True),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    text = "Show the whole workflow against built-in logs on loopback"
    topics = ("demo", "--listen")
    return [ctingest.Command("demo", text, "ctingest_demo.tour", topics, cli_only=True)]
