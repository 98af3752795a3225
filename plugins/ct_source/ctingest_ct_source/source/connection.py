"""The CT source and its connection, which set up a client and a session for each log."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import trio

from ctingest import (
    Deliver,
    Driver,
    Error,
    FatalError,
    Growth,
    HeadTime,
    MetadataStore,
    Missing,
    Settings,
    Span,
    UsageError,
)
from ctingest.coverage import IndexSet
from ctingest_ct_source.decode.shared import SharedDecoder
from ctingest_ct_source.loglists.load import list_at_hand
from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.log import Log, log_url, names_by_url_and_id
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.concurrency import ConcurrencyLimiter
from ctingest_ct_source.net.http import Http
from ctingest_ct_source.net.memory import LogMemory
from ctingest_ct_source.net.permits import Host, Outcomes, Permits, RemotePermits
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter
from ctingest_ct_source.proofs.head_store import HeadStore, StoredHead, stored_logs
from ctingest_ct_source.proofs.head_verifier import HeadVerifier
from ctingest_ct_source.proofs.histories import compare_stored, compare_with_log
from ctingest_ct_source.proofs.proof import indexes
from ctingest_ct_source.protocols.archive import Archive
from ctingest_ct_source.protocols.detect import detect_api
from ctingest_ct_source.protocols.downloader import LogApi
from ctingest_ct_source.protocols.rfc6962 import Rfc6962Api
from ctingest_ct_source.protocols.static import StaticApi
from ctingest_ct_source.schema import (
    COLUMN_SETS,
    OWN_CHAIN,
    SCHEMA,
    bytes_per_row,
    bytes_per_shared_row,
    schema_of,
)
from ctingest_ct_source.source.config import TransportSettings, read_transports
from ctingest_ct_source.source.fetch import Fetch
from ctingest_ct_source.source.growth import estimate_growth
from ctingest_ct_source.source.log_resolver import LogResolver
from ctingest_ct_source.source.session import Session

logger = logging.getLogger("ctingest.ct")

# So that a mistyped URL is reported within seconds.
_FIRST_HEAD_TIMEOUT = 10.0
_CONNECTIONS_PER_WORKER = 4


@dataclass(frozen=True)
class CTSource:
    settings: Settings
    schema: pa.Schema = field(default_factory=lambda: SCHEMA)

    def with_columns(self, names: Sequence[str]) -> "CTSource":
        return replace(self, schema=schema_of(names))

    @property
    def time_column(self) -> str:
        return "seen"

    def column_sets(self) -> Mapping[str, Sequence[str]]:
        return COLUMN_SETS

    def bytes_per_row(self, columns: Sequence[str]) -> float:
        return bytes_per_row(columns)

    def bytes_per_shared_row(self, columns: Sequence[str]) -> float:
        return bytes_per_shared_row(columns)

    def identifying_columns(self) -> Sequence[str]:
        return "seen", "sha256", "all_domains", "chain"

    def identify(self, row: Mapping[str, Any]) -> object:
        if "chain" in row and not re.search(OWN_CHAIN, "".join(filter(None, row["chain"] or ()))):
            return None
        return row.get("seen"), row.get("sha256") or row.get("all_domains")

    def log_url(self, text: str) -> str:
        return log_url(text)

    def selection(self) -> Sequence[str]:
        return list(self.settings["logs"])

    @asynccontextmanager
    async def connect(self, notes: MetadataStore) -> AsyncIterator["CTConnection"]:
        async with aclosing(
            Http(self.settings["contact"], self.settings["max-reply"] << 20)
        ) as http:
            with closing(LogResolver(self.settings, http.get)) as resolver:
                connection = CTConnection(self, http, resolver, notes)
                yield connection
                await connection.store_heads()


@dataclass(frozen=True)
class WorkerLogState:
    """What the driver sends its workers about a log, so that all prove against the same head."""

    log: Log
    head: SignedTreeHead
    api: int
    """Its position among the log's APIs."""
    archive: Path | None
    absent: IndexSet


class CTConnection:
    def __init__(
        self, source: CTSource, http: Http, resolver: LogResolver, metadata: MetadataStore
    ) -> None:
        self._settings = settings = source.settings
        self._http, self._resolver, self._metadata = http, resolver, metadata
        self._chains = Chains(with_der=settings["chain-der"])
        self._decoder = SharedDecoder(source.schema)
        self._transport, self._transports = read_transports(settings)
        self._max_pause = max(settings["retry-for"], 5)
        self._hosts: dict[str, Host] = defaultdict(partial(Host, self._max_pause))
        self._clients: dict[str, tuple[LogClient, list[LogApi]]] = {}
        self._sessions: dict[str, Session] = {}
        self._opening: dict[str, trio.Lock] = defaultdict(trio.Lock)
        self._lacks_contact = not _is_real_contact(settings["contact"] or "")
        self._head_timeout = (
            settings["retry-for"] if "retry-for" in settings.given else _FIRST_HEAD_TIMEOUT
        )

    async def select(self, named: Sequence[str]) -> Sequence[str]:
        return await self._resolver.select(named)

    async def size(self, log: str) -> int:
        if log in self._sessions:
            return (await self._sessions[log].refresh(self._head_timeout)).size
        return (await self.session(log)).tree.head.size

    async def index_at(self, log: str, time: datetime) -> int:
        return await (await self.session(log)).index_at(int(time.timestamp() * 1000))

    async def growth(self, log: str) -> Growth:
        return await estimate_growth(await self.session(log))

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        url = spans[0].source_url
        if not ((session := self._sessions.get(url)) and session.driver):
            session = await self._prepare_to_fetch(url)
        wanted = IndexSet.covering(spans)
        remedy = "add that zip, or leave those entries out with --from and --to"
        for start, stop in session.absent.spans():
            if wanted & IndexSet.spanning(start, stop):
                await deliver(
                    Missing(Span(url, start, stop), "the archive lacks their zip", remedy)
                )
        with self._decoder.fetching():
            await Fetch(session, self._decoder, wanted - session.absent, deliver).run()

    def max_workers(self, log: str) -> float:
        if log in self._resolver.archives:
            return math.inf
        return max(self._transport_of(log).connections // _CONNECTIONS_PER_WORKER, 1)

    async def worker_state(self, log: str) -> WorkerLogState:
        session, archive = await self._prepare_to_fetch(log), self._resolver.archives.get(log)
        api = self._clients[log][1].index(session.api)
        path = archive.path.resolve() if archive else None
        return WorkerLogState(session.log, session.tree.head, api, path, session.absent)

    def join(self, log: str, state: WorkerLogState, driver: Driver) -> None:
        if state.archive:
            self._resolver.archives[log] = Archive(state.archive, self._settings["max-reply"] << 20)
        client, apis = self._clients[log] = self._client(log_url(log))
        if not state.archive:
            client.limiter.permits = RemotePermits(driver)
        api, mode = apis[state.api], self._settings["verify"]
        heads = HeadVerifier(state.log, mode, HeadStore(self._metadata, log), [], api.tree, 0)
        heads.tree = api.tree(state.head)
        self._sessions[log] = Session(
            state.log, mode, client, api, heads, state.absent, driver, bool(state.archive)
        )

    def receive(self, log: str, message: Outcomes | IndexSet) -> None:
        if isinstance(message, Outcomes):
            self._permits(log).record(message)
        else:
            self._sessions[log].suspect(message)

    async def answer(self, log: str, question: Outcomes | IndexSet) -> object:
        if isinstance(question, Outcomes):
            return await self._permits(log).grant(question)
        return await self._sessions[log].suspects_among(question)

    def share(self, log: str, fraction: float) -> None:
        self._clients[log][0].limiter.share(fraction)

    def head_time(self, log: str) -> HeadTime | None:
        session = self._sessions.get(log)
        if not (session and session.heads.signed_at):
            return None
        listed = self._resolver.latest_listing(log) or session.log
        is_closed = listed.is_read_only or log in self._resolver.archives
        return HeadTime(session.heads.signed_at, None if is_closed else listed.merge_delay)

    async def merge_delay_of(self, log: str) -> float:
        stored = await self.stored_head(log)
        return (stored.log if stored else Log(log, log, tiled=False)).assumed_merge_delay

    async def names_of(self, logs: Collection[str]) -> dict[str, str]:
        listed = list_at_hand(self._settings["log-list"]) if logs else []
        names = names_by_url_and_id(each.log for each in listed)
        if not names.keys() >= set(logs):
            names = names_by_url_and_id(await stored_logs(self._metadata)) | names
        return {log: names[log] for log in logs if log in names}

    async def stored_head_size(self, log: str, store: MetadataStore) -> int | None:
        stored = await HeadStore(store, log).read()
        return stored[-1].head.size if stored else None

    async def compare_heads(
        self, log: str, ours: MetadataStore, theirs: MetadataStore, stop: int
    ) -> bool | None:
        one, other = await HeadStore(ours, log).read(), await HeadStore(theirs, log).read()
        if not (one and other):
            return None
        if (is_consistent := compare_stored(one, other, stop)) is not None:
            return is_consistent
        # A proof is checked against both stored roots, so the log's present key does not matter.
        client, apis = self._clients.setdefault(log, self._client(log_url(log)))
        ordered = apis[::-1] if one[-1].log.tiled else apis
        api, head = await detect_api(
            client, ordered, min(self._head_timeout, client.retry_for), True
        )
        return await compare_with_log(one[-1], other[-1], api.tree(head))

    async def final_size(self, log: str) -> int | None:
        if not (stored := await self.stored_head(log)):
            return None
        closed_at, signed_at = self._resolver.closed_at(log), stored.head.timestamp(stored.log.key)
        # Each entry from before it closed is in any head that is a merge delay later.
        is_final = stored.log.is_read_only or (
            closed_at is not None and signed_at / 1000 >= closed_at + stored.log.assumed_merge_delay
        )
        return stored.head.size if is_final else None

    async def stored_head(self, log: str) -> StoredHead | None:
        """The largest."""
        return next(reversed(await HeadStore(self._metadata, log).read()), None)

    def keep_issuer_certificates(self) -> None:
        """As `--chain-der` does."""
        self._chains.include_der()

    def requests(self) -> dict[tuple[str, str], int]:
        clients = list(self._clients.items())
        return {(url, what): n for url, (c, _) in clients for what, n in list(c.outcomes.items())}

    async def store_heads(self) -> None:
        for session in self._sessions.values():
            with suppress(Error):  # an earlier head is stored, and the rows are safe
                await session.heads.store(final=True)
                if session.has_proved_nothing:
                    await session.heads.mark_as_unproved()

    async def session(self, url: str) -> Session:
        """The log, with a head that has passed the checks."""
        async with self._opening[url]:
            if url not in self._sessions:
                self._sessions[url] = await self._open(url)
        return self._sessions[url]

    async def _prepare_to_fetch(self, url: str) -> Session:
        """Warn about the log and store its head, before any entry is stored. Runs on the driver."""
        session = await self.session(url)
        if self._lacks_contact and url not in self._resolver.archives:
            self._lacks_contact = False
            logger.warning(
                "some logs slow down clients that give no real contact; pass --contact with an "
                "email address or a URL"
            )
        session.warn_if_unauthenticated()
        await session.heads.store()
        if self._resolver.has_left(url):  # its last entries cannot be proved later without this
            await session.heads.store(final=True)
        return session

    async def _open(self, url: str) -> Session:
        try:
            # A table that another program wrote may spell it in a way that we would not.
            address = log_url(url)
        except UsageError as error:
            raise FatalError(error.cause, remedy=error.remedy) from None
        store, mode = HeadStore(self._metadata, url), self._settings["verify"]
        stored = await store.read()
        known = await self._resolver.describe(address, stored[-1].log if stored else None)
        if url not in self._clients:
            self._clients[url] = self._client(address)
        client, apis = self._clients[url]
        ordered = apis[::-1] if known and known.tiled else apis
        api, head = await detect_api(
            client, ordered, min(self._head_timeout, client.retry_for), bool(known)
        )
        log = replace(known or Log(url, address.partition("://")[2], False), url=url)
        archive = self._resolver.archives.get(url)
        if not archive:
            log = replace(log, tiled=isinstance(api, StaticApi))
        if mode == "strict" and not log.key:
            raise FatalError(
                f"{url}: its key is not known, and --verify is strict", remedy="pass --log-list"
            )
        if archive:
            # Its tiles end at its own checkpoint, and cannot prove a later head.
            stored = [
                each
                for each in stored
                if each.head.size <= head.size or (log.key and not each.head.is_signed_by(log.key))
            ]
        heads = HeadVerifier(log, mode, store, stored, api.tree, client.proof_timeout)
        session = Session(log, mode, client, api, heads, is_archive=bool(archive))
        await session.refresh(self._head_timeout, head)
        if archive:
            session.absent = indexes(list(archive.absent(head.size)))
        return session

    def _client(self, url: str) -> tuple[LogClient, list[LogApi]]:
        memory = LogMemory(self._http.budget)
        if archive := self._resolver.archives.get(url):
            client = LogClient(
                url,
                archive.get,
                ConcurrencyLimiter(Host(0), AdaptiveRateLimiter(0)),
                memory,
                0,
                strict=False,
            )
            return client, [StaticApi(client, self._chains)]
        transport = self._transport_of(url)
        host = self._hosts[url.split("/")[2]]
        limiter = ConcurrencyLimiter(
            host, AdaptiveRateLimiter(self._max_pause, transport.rate), transport.connections
        )

        async def get(path: str, timeout_share: float) -> bytes:
            seconds = transport.timeout * timeout_share
            return await self._http.get(f"{url}/{path}", seconds, transport.keep_alive, memory)

        strict = self._settings["verify"] == "strict"
        client = LogClient(url, get, limiter, memory, self._settings["retry-for"], strict=strict)
        paged = Rfc6962Api(client, self._chains, transport.page_size, tries_tiles=transport.tiles)
        return client, [paged, StaticApi(client, self._chains)]

    def _permits(self, url: str) -> Permits:
        permits = self._clients[url][0].limiter.permits
        assert isinstance(permits, Permits), "only the driver is asked"
        return permits

    def _transport_of(self, url: str) -> TransportSettings:
        prefixes = [each for each in self._transports if f"{url}/".startswith(f"{each}/")]
        return self._transports[max(prefixes, key=len)] if prefixes else self._transport


def _is_real_contact(contact: str) -> bool:
    """By the rule of the logs that keep a slow pool for anonymous clients."""
    return bool(re.search(r"\S@\S|https?://\S", contact)) and "example.com" not in contact.lower()
