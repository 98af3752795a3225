"""The source: where a log's client, protocol, heads and decoder are wired together."""

import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import trio

from ctingest import (
    Deliver,
    Driver,
    Error,
    FatalError,
    MetadataStore,
    Missing,
    Settings,
    Span,
    UsageError,
)
from ctingest.coverage import IndexSet
from ctingest_ct_source.model.log import Log, log_url
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.concurrency import ConcurrencyLimiter
from ctingest_ct_source.net.http import FetchError, FetchErrorKind, Http
from ctingest_ct_source.net.permits import Host, Outcomes, Permits, RemotePermits
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter
from ctingest_ct_source.proofs.head_store import HeadStore
from ctingest_ct_source.proofs.head_verifier import HeadVerifier
from ctingest_ct_source.proofs.proof import indexes
from ctingest_ct_source.protocols.archive import Archive
from ctingest_ct_source.protocols.downloader import LogApi
from ctingest_ct_source.protocols.rfc6962 import Rfc6962Api
from ctingest_ct_source.protocols.static import StaticApi
from ctingest_ct_source.schema import SCHEMA
from ctingest_ct_source.source.config import Transport, read_transports
from ctingest_ct_source.source.fetch import Fetch
from ctingest_ct_source.source.log_resolver import LogResolver
from ctingest_ct_source.source.session import Session
from ctingest_ct_source.x509.chains import Chains

logger = logging.getLogger("ctingest.ct")

# A mistyped URL should not take a minute to be called one.
_FIRST_CONTACT = 10.0
_DENIALS = 5
_CONNECTIONS_FOR_A_WORKER = 4


@dataclass(frozen=True)
class CTSource:
    settings: Settings

    @property
    def schema(self) -> pa.Schema:
        return SCHEMA

    def log_url(self, text: str) -> str:
        return log_url(text)

    @asynccontextmanager
    async def connect(self, notes: MetadataStore) -> AsyncIterator["CTConnection"]:
        async with aclosing(Http(self.settings["contact"])) as http:
            with closing(LogResolver(self.settings, http.get)) as directory:
                connection = CTConnection(self.settings, http, directory, notes)
                yield connection
                await connection.keep_heads()


@dataclass(frozen=True)
class WorkerLogState:
    """What the driver has learnt of a log, so that all workers prove against its one head."""

    log: Log
    head: SignedTreeHead
    protocol: int
    archive: Path | None
    absent: IndexSet


class CTConnection:
    def __init__(
        self, settings: Settings, http: Http, directory: LogResolver, notes: MetadataStore
    ) -> None:
        self._settings, self._http, self._directory, self._notes = settings, http, directory, notes
        self._chains = Chains(with_der=settings["chain-der"])
        self._transport, self._transports = read_transports(settings)
        self._longest_pause = max(settings["retry-for"], 5)
        self._hosts: dict[str, Host] = defaultdict(partial(Host, self._longest_pause))
        self._clients: dict[str, tuple[LogClient, list[LogApi]]] = {}
        self._sessions: dict[str, Session] = {}
        self._opening: dict[str, trio.Lock] = defaultdict(trio.Lock)
        self._lacks_contact = "example.com" in (settings["contact"] or "example.com").lower()
        self._head_patience = (
            settings["retry-for"] if "retry-for" in settings.given else _FIRST_CONTACT
        )

    async def select(self, named: Sequence[str]) -> Sequence[str]:
        return await self._directory.select(named)

    async def size(self, log: str) -> int:
        if log in self._sessions:
            return (await self._sessions[log].refresh(self._head_patience)).size
        return (await self.session(log)).tree.head.size

    async def index_at(self, log: str, time: datetime) -> int:
        return await (await self.session(log)).index_at(int(time.timestamp() * 1000))

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        url = spans[0].source_url
        if not ((session := self._sessions.get(url)) and session.driver):
            session = await self._begin(url)
        wanted = IndexSet.covering(spans)
        for start, stop in session.absent.spans():
            if wanted & IndexSet.spanning(start, stop):
                await deliver(Missing(Span(url, start, stop), "the archive lacks their zip"))
        await Fetch(session, wanted - session.absent, deliver).run()

    def most_workers(self, log: str) -> float:
        if log in self._directory.archives:
            return math.inf
        return max(self._transport_of(log).connections // _CONNECTIONS_FOR_A_WORKER, 1)

    async def brief(self, log: str) -> WorkerLogState:
        session, archive = await self._begin(log), self._directory.archives.get(log)
        protocol = self._clients[log][1].index(session.pages)
        path = archive.path.resolve() if archive else None
        return WorkerLogState(session.log, session.tree.head, protocol, path, session.absent)

    def join(self, log: str, briefing: WorkerLogState, driver: Driver) -> None:
        if briefing.archive:
            self._directory.archives[log] = Archive(briefing.archive)
        client, protocols = self._clients[log] = self._client(log_url(log))
        if not briefing.archive:
            client.budget.permits = RemotePermits(driver)
        pages, mode = protocols[briefing.protocol], self._settings["verify"]
        trust = HeadVerifier(briefing.log, mode, HeadStore(self._notes, log), [], pages.tree, 0)
        trust.tree = pages.tree(briefing.head)
        self._sessions[log] = Session(
            briefing.log, mode, client, pages, trust, briefing.absent, driver
        )

    def hear(self, log: str, news: Outcomes | IndexSet) -> None:
        if isinstance(news, Outcomes):
            self._turns(log).hear(news)
        else:
            self._sessions[log].suspect(news)

    async def answer(self, log: str, question: Outcomes | IndexSet) -> object:
        if isinstance(question, Outcomes):
            return await self._turns(log).grant(question)
        return await self._sessions[log].suspects_among(question)

    def share(self, log: str, fraction: float) -> None:
        self._clients[log][0].budget.share(fraction)

    def requests(self) -> dict[tuple[str, str], int]:
        clients = list(self._clients.items())
        return {(url, what): n for url, (c, _) in clients for what, n in list(c.outcomes.items())}

    async def keep_heads(self) -> None:
        for session in self._sessions.values():
            with suppress(Error):  # an earlier head is kept, and the rows are safe
                await session.trust.keep(at_last=True)

    async def session(self, url: str) -> Session:
        """The log, with a head that has passed the checks."""
        async with self._opening[url]:
            if url not in self._sessions:
                self._sessions[url] = await self._open(url)
        return self._sessions[url]

    async def _begin(self, url: str) -> Session:
        """What comes before any entry is stored. It runs on the driver."""
        session = await self.session(url)
        if self._lacks_contact and url not in self._directory.archives:
            self._lacks_contact = False
            logger.warning(
                "some logs slow down clients that give no real contact; pass --contact EMAIL"
            )
        session.warn_if_unauthenticated()
        await session.trust.keep()
        return session

    async def _open(self, url: str) -> Session:
        try:
            # A table that another program wrote may spell it in a way that we would not.
            address = log_url(url)
        except UsageError as error:
            raise FatalError(str(error)) from None
        keeper, mode = HeadStore(self._notes, url), self._settings["verify"]
        kept = await keeper.read()
        known = await self._directory.describe(address, kept[-1].log if kept else None)
        if url not in self._clients:
            self._clients[url] = self._client(address)
        client, protocols = self._clients[url]
        ordered = protocols[::-1] if known and known.tiled else protocols
        pages, head = await _detect(
            client, ordered, min(self._head_patience, client.retry_for), bool(known)
        )
        log = replace(known or Log(url, address.partition("://")[2], False), url=url)
        archive = self._directory.archives.get(url)
        if not archive:
            log = replace(log, tiled=isinstance(pages, StaticApi))
        if mode == "strict" and not log.key:
            raise FatalError(
                f"{url}: its key is not known, and --verify is strict; pass --log-list"
            )
        if archive:
            # Its tiles end at its own checkpoint, and can show nothing of a later head.
            kept = [each for each in kept if each.head.size <= head.size]
        trust = HeadVerifier(log, mode, keeper, kept, pages.tree, client.proof_patience)
        session = Session(log, mode, client, pages, trust)
        await session.refresh(self._head_patience, head)
        if archive:
            session.absent = indexes(list(archive.absent(head.size)))
        return session

    def _client(self, url: str) -> tuple[LogClient, list[LogApi]]:
        if archive := self._directory.archives.get(url):
            client = LogClient(
                url,
                archive.get,
                ConcurrencyLimiter(Host(0), AdaptiveRateLimiter(0)),
                0,
                strict=False,
            )
            return client, [StaticApi(client, self._chains)]
        transport = self._transport_of(url)
        host = self._hosts[url.split("/")[2]]
        budget = ConcurrencyLimiter(
            host, AdaptiveRateLimiter(self._longest_pause, transport.rate), transport.connections
        )

        async def get(path: str) -> bytes:
            return await self._http.get(f"{url}/{path}", transport.timeout, transport.keep_alive)

        strict = self._settings["verify"] == "strict"
        client = LogClient(url, get, budget, self._settings["retry-for"], strict=strict)
        paged = Rfc6962Api(client, self._chains, transport.page_size)
        return client, [paged, StaticApi(client, self._chains)]

    def _turns(self, url: str) -> Permits:
        permits = self._clients[url][0].budget.permits
        assert isinstance(permits, Permits), "only the driver is asked"
        return permits

    def _transport_of(self, url: str) -> Transport:
        prefixes = [each for each in self._transports if f"{url}/".startswith(f"{each}/")]
        return self._transports[max(prefixes, key=len)] if prefixes else self._transport


async def _detect(
    client: LogClient, protocols: list[LogApi], seconds: float, is_known: bool
) -> tuple[LogApi, SignedTreeHead]:
    """The first protocol in which the log gives a head."""

    async def attempt() -> tuple[LogApi, SignedTreeHead]:
        failures = []
        for pages in protocols:
            try:
                return pages, await pages.head()
            except FetchError as failure:
                if failure.fault is FetchErrorKind.THROTTLED:
                    raise
                failures.append(failure)
        passing = [failure for failure in failures if failure.fault is FetchErrorKind.UNREACHABLE]
        answers = " and ".join(dict.fromkeys(map(str, failures)))
        raise passing[0] if passing else FetchError(FetchErrorKind.ABSENT, answers)

    try:
        return await client.retry(attempt, seconds, denials=_DENIALS)
    except FetchError as failure:
        if failure.fault is FetchErrorKind.ABSENT:
            # A log that we know to be one may answer so during an outage.
            raise (Error if is_known else FatalError)(
                f"{client.url} is not a CT log (at ct/v1/get-sth and at checkpoint: {failure}); "
                "check the URL, which for a static log is its monitoring prefix"
            ) from None
        raise Error(
            f"{client.url} is down: {failure}; check the URL, try later, or raise --retry-for"
        ) from None
