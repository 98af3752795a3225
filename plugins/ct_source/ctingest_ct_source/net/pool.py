"""The connections of a process, in use and idle, kept within its limit on open files."""

import os
import resource
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import httpx
import trio

from ctingest import UsageError, disk
from ctingest_ct_source.net.wait_queue import WaitQueue

_MIN_CONNECTIONS, _MAX_CONNECTIONS = 2, 1024
_SPARE_FILES = 32
# httpx's own 5 s would cost a follower new connections at every poll.
_LIMITS = httpx.Limits(keepalive_expiry=30)


def connection_limit() -> int:
    """Half of the files that can still be opened. Tables, workers and a catalog get the rest."""
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if allowed == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    with suppress(OSError):
        allowed -= len(os.listdir("/dev/fd"))
    return min(max((allowed - _SPARE_FILES) // 2, _MIN_CONNECTIONS), _MAX_CONNECTIONS)


class ConnectionPool:
    """Keeps a client for each connection, which costs httpx less than one pool of many."""

    def __init__(self, new_client: Callable[[], httpx.AsyncClient], limit: int) -> None:
        self._new_client, self._limit = new_client, limit
        # By origin, with the least recently used first.
        self._idle: dict[object, list[httpx.AsyncClient]] = {}
        self._idle_count = 0
        self._reserved: set[object] = set()
        self._reserved_by: Counter[object] = Counter()
        self._queue = WaitQueue()

    async def reserve(self, request: object, log: object) -> None:
        """Wait until the request may have a connection. Call `release` even if cancelled."""

        def take() -> bool:
            # Half are kept for logs that have none, so that logs which hang cannot hold them all.
            if len(self._reserved) >= (self._limit // 2 if self._reserved_by[log] else self._limit):
                return False
            self._reserved.add(request)
            self._reserved_by[log] += 1
            return True

        await self._queue.until(take)

    def release(self, request: object, log: object) -> None:
        if request in self._reserved:
            self._reserved.remove(request)
            self._reserved_by[log] -= 1
            self._queue.wake()

    async def take(self, origin: object) -> httpx.AsyncClient:
        """A client for a request that has reserved a connection."""
        if origin in self._idle:
            return self._pop(origin, -1)
        while self._idle and self._idle_count + len(self._reserved) > self._limit:
            with trio.CancelScope(shield=True):
                await self._pop(next(iter(self._idle)), 0).aclose()
        return self._new_client()

    def put(self, origin: object, client: httpx.AsyncClient) -> None:
        clients = self._idle[origin] = self._idle.pop(origin, [])
        clients.append(client)
        self._idle_count += 1

    async def aclose(self) -> None:
        with trio.move_on_after(2, shield=True):
            while self._idle:
                await self._pop(next(iter(self._idle)), 0).aclose()

    def _pop(self, origin: object, position: int) -> httpx.AsyncClient:
        client = self._idle[origin].pop(position)
        self._idle_count -= 1
        if not self._idle[origin]:
            del self._idle[origin]
        return client


def new_client(transport: httpx.AsyncBaseTransport | None) -> httpx.AsyncClient:
    tls = _tls(_fingerprint_of("SSL_CERT_FILE"), _fingerprint_of("SSL_CERT_DIR"))
    try:
        return httpx.AsyncClient(timeout=None, verify=tls, transport=transport, limits=_LIMITS)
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
