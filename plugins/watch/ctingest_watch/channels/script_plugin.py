"""The `exec` plugin."""

import ctingest


@ctingest.hookimpl
def ctingest_channel(url: str) -> ctingest.Channel | None:
    if not url.startswith("exec:"):
        return None
    from ctingest_watch.channels.script import Script

    try:
        return Script(url.removeprefix("exec:"))
    except ValueError:
        remedy = "write exec:PATH, with no arguments, for a file that is executable"
        raise ctingest.UsageError("it is not usable", remedy=remedy) from None
