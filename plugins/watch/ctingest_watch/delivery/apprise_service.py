"""Sending an alert by mail, to Teams, or to any other service that Apprise knows."""

import logging
from contextvars import ContextVar
from functools import partial

import apprise
import trio

from ctingest_watch.alert import Alert
from ctingest_watch.delivery.channel import NotSent

_TITLES = {
    "match": "Certificate found",
    "lookalike": "Lookalike certificate found",
    "unparsed": "Unreadable log entry",
    "log_trouble": "Trouble with a log",
    "log_recovered": "A log has recovered",
    "test": "Test",
    "digest": "Several alerts",
}

_is_ours = ContextVar("is_ours", default=False)
# Its messages, and those of the library that it sends with, quote the URL.
for _name in ("apprise", "urllib3.connectionpool"):
    logging.getLogger(_name).addFilter(lambda record: not _is_ours.get())


class AppriseService:
    def __init__(self, url: str) -> None:
        """Raises `ValueError` for a URL that Apprise does not take."""
        self._service, token = apprise.Apprise(), _is_ours.set(True)
        try:
            if not self._service.add([url]):
                raise ValueError
        finally:
            _is_ours.reset(token)

    async def send(self, alert: Alert) -> None:
        # A title becomes a mail header, so it has none of the certificate's text.
        items = ", ".join(alert.body.get("watch_items", ())[:3])
        title = f"ctingest: {_TITLES[alert.body['reason']]}" + (f" for {items}" if items else "")
        notify = partial(self._notify, title, alert.body["text"])
        if not await trio.to_thread.run_sync(notify, abandon_on_cancel=True):
            raise NotSent("Apprise could not send it; `apprise -vv -b test URL` says why")

    def _notify(self, title: str, text: str) -> bool:
        _is_ours.set(True)  # the thread has a copy of the context
        return bool(self._service.notify(text, title, body_format=apprise.NotifyFormat.TEXT))
