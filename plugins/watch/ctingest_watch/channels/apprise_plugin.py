"""The `apprise` plugin."""

from contextlib import suppress

import ctingest


@ctingest.hookimpl
def ctingest_channel(url: str) -> ctingest.Channel | None:
    """It declines a URL that Apprise does not take, which may be another plugin's."""
    scheme, has_slashes, _ = url.partition("://")
    if has_slashes and scheme not in ("http", "https"):
        with suppress(ImportError, ValueError):
            from ctingest_watch.channels.apprise_service import AppriseService

            return AppriseService(url)
    return None
