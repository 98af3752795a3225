"""Sending an alert as a JSON POST."""

import hmac
import json
import logging
import ssl
import time
from contextvars import ContextVar
from functools import cached_property

import httpx

from ctingest import __version__
from ctingest_shared.retry_after import retry_after
from ctingest_watch.channels.chat import format_for, with_confirmation
from ctingest_watch.delivery.channel import NotSent
from ctingest_watch.messages.alert import Alert, Body, abridged

_is_sending = ContextVar("is_sending", default=False)
# httpx logs the URL of each request.
logging.getLogger("httpx").addFilter(lambda record: not _is_sending.get())


class _MayBeTooLarge(NotSent):
    """Some receivers answer 400 to a large body, and not 413."""


class Webhook:
    def __init__(self, url: str, secret: str | None) -> None:
        """Raises `ValueError` for a bad URL."""
        try:
            self._url = with_confirmation(httpx.URL(url))
        except httpx.InvalidURL:
            raise ValueError from None
        if not self._url.host or not 0 < (self._url.port or 1) < 1 << 16:
            raise ValueError
        self._secret, self._format = secret, format_for(self._url)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    async def send(self, alert: Alert) -> None:
        whole = self._format(alert)
        try:
            await self._post(alert, whole)
        except _MayBeTooLarge:
            # The sender splits a digest instead.
            if "alerts" in alert or (short := self._format(abridged(alert))) == whole:
                raise
            await self._post(alert, short)

    async def _post(self, alert: Alert, content: Body) -> None:
        body, token = json.dumps(content).encode(), _is_sending.set(True)
        headers = self._headers(alert, body)
        try:
            # As a stream, so that the reply's body is never read.
            async with (
                httpx.AsyncClient(verify=self._tls, timeout=None) as client,
                client.stream("POST", self._url, content=body, headers=headers) as reply,
            ):
                _check(reply)
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise NotSent(f"the request failed ({type(error).__name__})") from None
        finally:
            _is_sending.reset(token)

    def _headers(self, alert: Alert, body: bytes) -> dict[str, str]:
        headers = {
            "Content-Type": "application/json",
            "User-Agent": f"ctingest/{__version__}",
            "X-Ctingest-Id": alert.id,
        }
        if self._secret:
            key, now = self._secret.encode(errors="surrogateescape"), str(int(time.time()))
            signature = hmac.digest(key, f"{now}.".encode() + body, "sha256").hex()
            headers |= {"X-Ctingest-Timestamp": now, "X-Ctingest-Signature": f"sha256={signature}"}
        return headers


def _check(reply: httpx.Response) -> None:
    if reply.is_success:
        return
    status, headers = reply.status_code, reply.headers
    reason = f"HTTP {status}" + (", and redirects are not followed" if reply.is_redirect else "")
    wait = retry_after(headers.get("Retry-After", ""), headers.get("Date", "")) or 0
    kind = _MayBeTooLarge if status in (400, 413) else NotSent
    raise kind(reason, retry_after=wait, is_refusal=status < 500 and status not in (408, 429))
