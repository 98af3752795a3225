"""All access to the network: a GET that returns bytes, or raises a classified `FetchError`."""

import os
import ssl
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import Enum
from functools import cache

import httpx
import trio
from isal import isal_zlib

from ctingest import UsageError, __version__

MAX_REPLY = 32 << 20
MAX_INFLATED = 64 << 20
MAX_REDIRECTS = 5
_READ_BYTES = 1 << 20


class FetchErrorKind(Enum):
    """The values are the labels of the metric `requests_total`."""

    UNREACHABLE = "unreachable"  # no connection, a timeout or a server error
    THROTTLED = "throttled"
    ABSENT = "absent"
    REJECTED = "rejected"  # any other 4xx
    MALFORMED = "garbled"  # a body that is cut short, too large, or not what was asked for


class FetchError(Exception):
    def __init__(self, kind: FetchErrorKind, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.kind, self.retry_after = kind, retry_after


class Timeout(FetchError):
    """A failure that takes too long to be retried many times."""


class Http:
    """Keeps a client for each connection, which costs httpx less than one pool of many."""

    transport: httpx.AsyncBaseTransport | None = None
    """Replaces the network, in tests of the defaults."""

    def __init__(self, contact: str | None) -> None:
        self._idle: dict[str, list[httpx.AsyncClient]] = {}
        agent = f"ctingest/{__version__}" + (f" ({contact})" if contact else "")
        self._headers = {"User-Agent": agent, "Accept-Encoding": "gzip"}

    async def get(self, url: str, seconds: float = 10, keep_alive: bool = True) -> bytes:
        idle = self._idle.setdefault(url.split("/", 3)[2], [])
        client = idle.pop() if idle else self._new_client()
        try:
            # httpx's own timeouts are for each read, so a very slow reply would never trigger them.
            with trio.move_on_after(seconds):
                return inflate(await _get_with_redirects(client, url, keep_alive))
            raise Timeout(FetchErrorKind.UNREACHABLE, f"no whole reply within {seconds:g} s")
        except (httpx.RemoteProtocolError, httpx.ReadError) as error:
            raise FetchError(
                FetchErrorKind.MALFORMED, f"the reply was cut short ({_cause(error)})"
            ) from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            raise FetchError(
                FetchErrorKind.UNREACHABLE, f"cannot connect ({_cause(error)})"
            ) from error
        finally:
            idle.append(client)

    async def aclose(self) -> None:
        with trio.move_on_after(2, shield=True):
            for clients in self._idle.values():
                for client in clients:
                    await client.aclose()

    def _new_client(self) -> httpx.AsyncClient:
        tls = _tls(_fingerprint_of("SSL_CERT_FILE"), _fingerprint_of("SSL_CERT_DIR"))
        try:
            return httpx.AsyncClient(
                headers=self._headers, timeout=None, verify=tls, transport=self.transport
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            raise UsageError(
                f"cannot use the proxy: {error}", remedy="check HTTPS_PROXY and HTTP_PROXY"
            ) from None


def _fingerprint_of(variable: str) -> object:
    """Changes when the variable does, or the file that it names."""
    path = os.environ.get(variable, "")
    try:
        return os.path.abspath(path), os.stat(path).st_mtime_ns
    except OSError:
        return path


@cache
def _tls(*fingerprints: object) -> ssl.SSLContext:
    """Loading the CAs is slow, so it is done again only when they may have changed."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise UsageError(
            f"cannot load the trusted CAs: {error}", remedy="check SSL_CERT_FILE"
        ) from None


async def _get_with_redirects(client: httpx.AsyncClient, url: str, keep_alive: bool) -> bytes:
    request = client.build_request(
        "GET", url, headers={} if keep_alive else {"Connection": "close"}
    )
    for _ in range(MAX_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        try:
            if response.next_request is None:
                return await _body(response)
        finally:
            await response.aclose()
        if response.next_request.url.scheme not in ("https", request.url.scheme):
            raise FetchError(
                FetchErrorKind.REJECTED, f"it redirects to the insecure {response.next_request.url}"
            )
        request = response.next_request
    raise FetchError(FetchErrorKind.REJECTED, f"it redirects more than {MAX_REDIRECTS} times")


async def _body(response: httpx.Response) -> bytes:
    # The status comes first: an error page need not be what its headers say.
    if response.status_code != 200:
        raise _refusal(response)
    _use_large_reads(response)
    chunks, size = [], 0
    async for chunk in response.aiter_raw():
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_REPLY:
            raise FetchError(FetchErrorKind.MALFORMED, f"the reply is over {MAX_REPLY >> 20} MiB")
    return b"".join(chunks)


def _use_large_reads(response: httpx.Response) -> None:
    """A page is megabytes long, and each of httpcore's reads of 64 KiB costs an event loop cycle.

    Only our own connection is changed, since the host program may use httpcore too.
    """
    if stream := response.extensions.get("network_stream"):
        read = type(stream).read
        stream.read = lambda max_bytes, timeout=None: read(stream, _READ_BYTES, timeout)


def _refusal(response: httpx.Response) -> FetchError:
    status, wait = response.status_code, retry_after(response.headers.get("Retry-After", ""))
    if status == 429 or (status == 503 and wait is not None):
        kind = FetchErrorKind.THROTTLED
    elif status in (403, 404, 410):
        kind = FetchErrorKind.ABSENT
    else:
        kind = (
            FetchErrorKind.UNREACHABLE
            if status >= 500 or status == 408
            else FetchErrorKind.REJECTED
        )
    return FetchError(kind, f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip(), wait)


def retry_after(header: str) -> float | None:
    """The seconds in a Retry-After header, which is a number or a date. None if it is invalid."""
    try:
        wait = float(header)
    except ValueError:
        try:
            date = parsedate_to_datetime(header)
            wait = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(0.0, wait)


def inflate(body: bytes) -> bytes:
    """Decompress if the magic bytes say gzip, since logs often label it wrongly."""
    parts, room = [], MAX_INFLATED
    while body.startswith(b"\x1f\x8b\x08"):
        stream = isal_zlib.decompressobj(wbits=31)
        try:
            parts.append(stream.decompress(body, room + 1))
        except isal_zlib.error as error:  # type: ignore[misc]  # the stub has it as an instance
            raise FetchError(
                FetchErrorKind.MALFORMED, f"the reply is damaged gzip ({error})"
            ) from None
        room -= max(len(parts[-1]), 1 << 16)  # which also bounds the number of members
        if room < 0:
            raise FetchError(
                FetchErrorKind.MALFORMED, f"the reply inflates to over {MAX_INFLATED >> 20} MiB"
            )
        if not stream.eof:
            raise FetchError(FetchErrorKind.MALFORMED, "the reply is gzip that was cut short")
        body = stream.unused_data
    return b"".join(parts) if parts else body


def _cause(error: BaseException) -> str:
    """The innermost message, which is the one that says what happened."""
    while inner := getattr(error, "exceptions", [error.__cause__ or error.__context__])[0]:
        if isinstance(inner, trio.Cancelled | trio.WouldBlock):
            break
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
