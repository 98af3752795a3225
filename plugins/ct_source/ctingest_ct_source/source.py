"""The source: finds out which protocol a log speaks, and turns its pages into batches."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import trio

from ctingest import Deliver, Error, Settings, Span, UsageError
from ctingest.coverage import IndexSet
from ctingest_ct_source import logs, record
from ctingest_ct_source.budget import Budget
from ctingest_ct_source.chains import Chains
from ctingest_ct_source.client import Client
from ctingest_ct_source.gather import Gatherer
from ctingest_ct_source.http import Failure, Fault, Http
from ctingest_ct_source.reader import Pages, Reader
from ctingest_ct_source.rfc6962 import Rfc6962Pages
from ctingest_ct_source.tiled import TiledPages, whole_tiles

# A mistyped URL should not take a minute to be called one.
_FIRST_CONTACT = 10.0
_DENIALS = 5


@dataclass(frozen=True)
class CTSource:
    settings: Settings

    @property
    def schema(self) -> pa.Schema:
        return record.SCHEMA

    def log_url(self, text: str) -> str:
        return logs.log_url(text)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["CTConnection"]:
        timeout = min(max(self.settings["retry-for"], 5), 30)
        async with aclosing(Http(timeout)) as http:
            yield CTConnection(self.settings, http)


class CTConnection:
    def __init__(self, settings: Settings, http: Http) -> None:
        self._settings, self._http = settings, http
        self._chains = Chains(with_der=settings["chain-der"])
        self._readers: dict[str, Reader] = {}
        self._opening: dict[str, trio.Lock] = defaultdict(trio.Lock)

    async def size(self, log: str) -> int:
        return (await self._reader(log)).head.size

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        url = spans[0].source_url
        reader = await self._reader(url)
        log = logs.Log(url, url.partition("://")[2], isinstance(reader.pages, TiledPages))
        wanted = IndexSet.spanning([s.start for s in spans], [s.stop for s in spans])
        read = partial(reader.read, whole_tiles(spans) if log.tiled else spans)
        await Gatherer(log, wanted, deliver).run(read)

    async def _reader(self, url: str) -> Reader:
        async with self._opening[url]:
            if url not in self._readers:
                self._readers[url] = await self._open(url)
        return self._readers[url]

    async def _open(self, url: str) -> Reader:
        retry_for = self._settings["retry-for"]
        try:
            # A table that another program wrote may spell it without the scheme.
            address = logs.log_url(url)
        except UsageError as error:
            raise Error(str(error)) from None
        client = Client(address, self._http.get, Budget(max(retry_for, 5)), retry_for)
        protocols: list[Pages] = [
            Rfc6962Pages(client, self._chains),
            TiledPages(client, self._chains),
        ]

        async def detect() -> Reader:
            failures = []
            for pages in protocols:
                try:
                    return Reader(client, pages, await pages.head())
                except Failure as failure:
                    failures.append(failure)
            passing = [f for f in failures if f.fault in (Fault.UNREACHABLE, Fault.THROTTLED)]
            answers = "get-sth: {}; checkpoint: {}".format(*failures)
            raise passing[0] if passing else Failure(Fault.ABSENT, answers)

        seconds = retry_for if "retry-for" in self._settings.given else _FIRST_CONTACT
        try:
            return await client.insist(detect, seconds, denials=_DENIALS)
        except Failure as failure:
            if failure.fault is Fault.ABSENT:
                raise Error(
                    f"{url} is not a CT log ({failure}); check the URL, which for a static log is "
                    "its monitoring prefix"
                ) from None
            raise Error(
                f"{url} is down: {failure}; check the URL, try later, or raise --retry-for"
            ) from None
