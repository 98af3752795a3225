"""The `webhook` plugin."""

import ctingest


@ctingest.hookimpl
def ctingest_channel(url: str, settings: ctingest.Settings) -> ctingest.Channel | None:
    if not url.startswith(("http://", "https://")):
        return None
    from ctingest_watch.channels.webhook import Webhook

    try:
        return Webhook(url, settings["notify-secret"])
    except ValueError:
        raise ctingest.UsageError("it is not usable", remedy="check its form") from None
