"""All access to the network: a GET that returns bytes, or raises a classified `FetchError`."""

import errno
import socket
import ssl
from collections.abc import Iterator
from enum import Enum
from functools import partial

import httpx
import trio
from isal import igzip_lib

from ctingest import Error, __version__, disk
from ctingest_ct_source.net.memory import LogMemory, MemoryBudget, ReplyBuffer
from ctingest_ct_source.net.pool import ConnectionPool, connection_limit, new_client
from ctingest_shared.retry_after import retry_after

MAX_REPLY = 32 << 20
INFLATION = 2
"""A reply may inflate to this many times the limit on its size as sent."""
MAX_REDIRECTS = 5
_READ_BYTES = 1 << 20
_GZIP = b"\x1f\x8b\x08"


class FetchErrorKind(Enum):
    """The values are the labels of the metric `requests_total`."""

    UNREACHABLE = "unreachable"  # no connection, a timeout or a server error
    THROTTLED = "throttled"
    ABSENT = "absent"
    REJECTED = "rejected"  # any other 4xx
    MALFORMED = "garbled"  # a body that is cut short, too large, or not what was asked for


class FetchError(Exception):
    def __init__(
        self,
        kind: FetchErrorKind,
        reason: str,
        retry_after: float | None = None,
        remedy: str = "",
        status: int | None = None,
    ) -> None:
        """`remedy` is given only if trying again later is unlikely to help."""
        super().__init__(reason)
        self.kind, self.retry_after, self.remedy = kind, retry_after, remedy
        self.status = status
        """The HTTP status, if that is what failed."""

    def as_error(self, log: str, remedy: str) -> Error:
        """The error for a log that has served no head. It blames the log only if that is known."""
        if self.remedy:
            return Error(f"cannot read {log}: {self}", remedy=self.remedy)
        if self.kind is FetchErrorKind.THROTTLED:
            cause = f"{log} keeps refusing our requests ({self})"
            return Error(cause, remedy="pass --contact, lower --rate, or raise --retry-for")
        return Error(f"{log} is down: {self}", remedy=remedy)


class TooLarge(FetchError):
    def __init__(self, what: str, limit: int, max_reply: int) -> None:
        remedy = f"raise --max-reply from {max_reply >> 20}, or skip it with --from and --to"
        reason = f"{what} over {limit >> 20} MiB, the most that --max-reply allows"
        super().__init__(FetchErrorKind.MALFORMED, reason, remedy=remedy)


class Timeout(FetchError):
    """A failure that takes too long to be retried many times."""


class Http:
    """All of a process's requests. They share its connections and its memory budget."""

    transport: httpx.AsyncBaseTransport | None = None
    """Replaces the network, in tests of the defaults."""

    def __init__(self, contact: str | None, max_reply: int = MAX_REPLY) -> None:
        self.budget = MemoryBudget()
        self._max_reply = max_reply
        self._pool = ConnectionPool(partial(new_client, self.transport), connection_limit())
        self._lists = LogMemory(self.budget)
        agent = f"ctingest/{__version__}" + (f" ({contact})" if contact else "")
        headers = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": agent}
        self._headers = {
            keep_alive: httpx.Headers({**headers, "Connection": value})
            for keep_alive, value in ((True, "keep-alive"), (False, "close"))
        }

    async def get(
        self, url: str, seconds: float = 10, keep_alive: bool = True, log: LogMemory | None = None
    ) -> bytes:
        """`seconds` leaves out the waits for a connection and for memory."""
        log, ticket = log or self._lists, object()
        try:
            await self._pool.reserve(ticket, log)
            # httpx's own timeouts are for each read, so a very slow reply would never trigger them.
            with ReplyBuffer(log, seconds) as reply:
                try:
                    await self._receive(url, keep_alive, reply)
                    return await _inflated(reply, self._max_reply)
                except TooLarge:
                    reply.is_too_large = True
                    raise
            if reply.has_stalled:
                raise Timeout(
                    FetchErrorKind.UNREACHABLE, "a large reply stalled and held up others"
                )
            raise Timeout(FetchErrorKind.UNREACHABLE, f"no whole reply within {seconds:g} s")
        except (httpx.RemoteProtocolError, httpx.ReadError) as error:
            raise FetchError(
                FetchErrorKind.MALFORMED, f"the reply was cut short ({_cause(error)})"
            ) from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            reason, remedy = f"cannot connect ({_cause(error)})", _remedy_to_connect(error)
            raise FetchError(FetchErrorKind.UNREACHABLE, reason, remedy=remedy) from error
        finally:
            self._pool.release(ticket, log)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _receive(self, url: str, keep_alive: bool, reply: ReplyBuffer) -> None:
        request = httpx.Request("GET", url, headers=self._headers[keep_alive])
        for _ in range(MAX_REDIRECTS + 1):
            if (redirect := await self._send(request, reply)) is None:
                return
            if redirect.url.scheme not in ("https", request.url.scheme):
                reason = f"it redirects to the insecure {redirect.url}"
                raise FetchError(FetchErrorKind.REJECTED, reason)
            request = redirect
        raise FetchError(FetchErrorKind.REJECTED, f"it redirects more than {MAX_REDIRECTS} times")

    async def _send(self, request: httpx.Request, reply: ReplyBuffer) -> httpx.Request | None:
        """Read the reply's body, or return the request that it redirects to."""
        origin = request.url.scheme, request.url.netloc
        client = await self._pool.take(origin)
        try:
            if client.cookies:
                client.cookies.set_cookie_header(request)
            response = await client.send(request, stream=True)
            try:
                if response.next_request is None:
                    await self._read_body(response, reply)
                return response.next_request
            finally:
                await response.aclose()
        finally:
            self._pool.put(origin, client)

    async def _read_body(self, response: httpx.Response, reply: ReplyBuffer) -> None:
        # The status comes first: an error page need not be what its headers say.
        if response.status_code != 200:
            raise _refusal(response)
        self._use_large_reads(response)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        room = self._max_reply
        async for chunk in response.stream:
            if (room := room - len(chunk)) < 0:
                raise TooLarge("the reply is", self._max_reply, self._max_reply)
            await reply.add(chunk)

    def _use_large_reads(self, response: httpx.Response) -> None:
        """A page is megabytes long, and each of httpcore's reads of 64 KiB costs a loop cycle.

        Only our own connection is changed, since the host program may use httpcore too.
        """
        if stream := response.extensions.get("network_stream"):
            read, budget = type(stream).read, self.budget
            stream.read = lambda max_bytes, timeout=None: read(
                stream, _READ_BYTES if budget.has_room else max_bytes, timeout
            )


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
    reason = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    return FetchError(kind, reason, wait, status=status)


def inflate(body: bytes, max_reply: int = MAX_REPLY) -> bytes:
    """Decompress if the magic bytes say gzip, since logs often label it wrongly."""
    return b"".join(_gunzip(body, max_reply)) if body.startswith(_GZIP) else body


async def _inflated(reply: ReplyBuffer, max_reply: int) -> bytes:
    """As `inflate`, but within the memory budget."""
    if not (body := reply.take()).startswith(_GZIP):
        return body
    for part in _gunzip(body, max_reply):
        await reply.add(part)
    return reply.take()


def _gunzip(body: bytes, max_reply: int) -> Iterator[bytes]:
    room = limit = INFLATION * max_reply
    while body.startswith(_GZIP):
        member, before = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), room
        while not member.eof:
            try:
                part, body = member.decompress(body, _READ_BYTES), b""
            except igzip_lib.IsalError as error:  # type: ignore[misc]  # an instance in the stub
                reason = f"the reply is damaged gzip ({error})"
                raise FetchError(FetchErrorKind.MALFORMED, reason) from None
            if not (part or member.eof):
                raise FetchError(FetchErrorKind.MALFORMED, "the reply is gzip that was cut short")
            room -= len(part)
            if member.eof:
                room = min(room, before - (1 << 16))  # which bounds the number of members
            if room < 0:
                raise TooLarge("the reply inflates to", limit, max_reply)
            yield part
        body = member.unused_data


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
