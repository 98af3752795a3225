"""Sending an alert by mail, to Teams, or to any other service that Apprise knows."""

import logging
from contextvars import ContextVar
from functools import partial

import apprise
import trio

from ctingest_watch.delivery.channel import NotSent
from ctingest_watch.messages.alert import Alert, text_within

_TITLES = {
    "match": "Certificate found",
    "lookalike": "Lookalike certificate found",
    "unparsed": "Unreadable log entry",
    "log_trouble": "Trouble with a log",
    "log_recovered": "A log has recovered",
    "test": "Test",
    "digest": "Several alerts",
    "summary": "Earlier certificates",
    "expiring": "Certificate expiring",
    "report": "Report",
}
_ROOM_FOR_TITLE, _SHORTEST_DIGEST = 50, 100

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
        # By default, Apprise sends a text that is too long as it is, and the service refuses it.
        for server in self._service:
            if server.overflow_mode == apprise.OverflowMode.UPSTREAM:
                server.overflow_mode = apprise.OverflowMode.SPLIT

    async def send(self, alert: Alert) -> None:
        # A title becomes a mail header, so it has none of the certificate's text.
        items = ", ".join(alert.get("watch_items", ())[:3])
        title = f"ctingest: {_subject(alert)}" + (f" for {items}" if items else "")
        text = alert["text"]
        if "alerts" in alert:  # a digest is meant to be one message
            limit = min(server.body_maxlen for server in self._service) - _ROOM_FOR_TITLE
            text = text_within(alert, max(limit, _SHORTEST_DIGEST))
        notify = partial(self._notify, title, text)
        if not await trio.to_thread.run_sync(notify, abandon_on_cancel=True):
            advice = "with the URL in $APPRISE_URLS, `apprise -vv -b test` says why"
            raise NotSent(f"Apprise could not send it; {advice}")

    def _notify(self, title: str, text: str) -> bool:
        _is_ours.set(True)  # the thread has a copy of the context
        return bool(self._service.notify(text, title, body_format=apprise.NotifyFormat.TEXT))


def _subject(alert: Alert) -> str:
    if alert["reason"] == "match" and (alert.get("new_names") or alert.get("earlier_issuers")):
        return "New name found" if alert["new_names"] else "New CA found"
    return _TITLES[alert["reason"]]
