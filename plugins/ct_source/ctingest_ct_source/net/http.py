"""All access to the network: a GET that returns bytes, or raises a classified `FetchError`."""

import errno
import os
import socket
import ssl
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import Enum
from functools import cache

import httpx
import trio
from isal import isal_zlib

from ctingest import Error, UsageError, __version__, disk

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
    status: int | None = None
    """The HTTP status, if that is what failed."""

    def __init__(
        self, kind: FetchErrorKind, reason: str, retry_after: float | None = None, remedy: str = ""
    ) -> None:
        """`remedy` is given only if trying again later is unlikely to help."""
        super().__init__(reason)
        self.kind, self.retry_after, self.remedy = kind, retry_after, remedy

    def as_error(self, log: str, remedy: str) -> Error:
        """The error for a log that has served no head. It blames the log only if that is known."""
        if self.remedy:
            return Error(f"cannot read {log}: {self}", remedy=self.remedy)
        if self.kind is FetchErrorKind.THROTTLED:
            cause = f"{log} keeps refusing our requests ({self})"
            return Error(cause, remedy="pass --contact, lower --rate, or raise --retry-for")
        return Error(f"{log} is down: {self}", remedy=remedy)


def too_large(what: str, limit: int) -> FetchError:
    remedy = "that is past ctingest's limit, so skip it with --from and --to, and report it"
    return FetchError(FetchErrorKind.MALFORMED, f"{what} over {limit >> 20} MiB", remedy=remedy)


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
            reason, remedy = f"cannot connect ({_cause(error)})", _remedy_to_connect(error)
            raise FetchError(FetchErrorKind.UNREACHABLE, reason, remedy=remedy) from error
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
        remedy = disk.remedy_for(error, "check SSL_CERT_FILE")
        raise UsageError(f"cannot load the trusted CAs: {error}", remedy=remedy) from None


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
            raise too_large("the reply is", MAX_REPLY)
    return b"".join(chunks)


def _use_large_reads(response: httpx.Response) -> None:
    """A page is megabytes long, and each of httpcore's reads of 64 KiB costs an event loop cycle.

    Only our own connection is changed, since the host program may use httpcore too.
    """
    if stream := response.extensions.get("network_stream"):
        read = type(stream).read
        stream.read = lambda max_bytes, timeout=None: read(stream, _READ_BYTES, timeout)


def _refusal(response: httpx.Response) -> FetchError:
    status, headers = response.status_code, response.headers
    wait = retry_after(headers.get("Retry-After", ""), headers.get("Date", ""))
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
    error = FetchError(kind, f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip(), wait)
    error.status = status
    return error


def retry_after(header: str, date: str = "") -> float | None:
    """The seconds in a Retry-After header, which is a number or a date. None if it is invalid.

    A date is counted from the reply's own `date`, since the server's clock may differ from ours.
    """
    with suppress(ValueError):
        return max(0.0, float(header))
    if (until := _unix_time(header)) is None:
        return None
    return max(0.0, until - (_unix_time(date) or time.time()))


def _unix_time(date: str) -> float | None:
    try:
        parsed = parsedate_to_datetime(date)
        # The parser drops a zone that it does not know. HTTP's one form with no zone is in UTC.
        if parsed.tzinfo is None and date.split()[-1].isalpha():
            return None
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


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
            raise too_large("the reply inflates to", MAX_INFLATED)
        if not stream.eof:
            raise FetchError(FetchErrorKind.MALFORMED, "the reply is gzip that was cut short")
        body = stream.unused_data
    return b"".join(parts) if parts else body


def _remedy_to_connect(error: BaseException) -> str:
    """For a failure that is on our side, or may be."""
    error = _innermost(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return "check the URL and this machine's clock, or name the log's CA in SSL_CERT_FILE"
    if isinstance(error, socket.gaierror):
        return "check the URL and this machine's DNS"
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        return disk.remedy_for(error)
    return ""


def _cause(error: BaseException) -> str:
    """The innermost message, which is the one that says what happened."""
    error = _innermost(error)
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _innermost(error: BaseException) -> BaseException:
    while inner := getattr(error, "exceptions", [error.__cause__ or error.__context__])[0]:
        if isinstance(inner, trio.Cancelled | trio.WouldBlock):
            break
        error = inner
    return error
