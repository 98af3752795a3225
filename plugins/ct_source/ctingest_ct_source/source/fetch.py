"""One call of `fetch`: download pages, prove them against the head, decode and deliver."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import trio

from ctingest import Batch, Deliver, Missing, Span
from ctingest.coverage import IndexSet
from ctingest_ct_source.decode.batch import decode
from ctingest_ct_source.decode.shared import SharedDecoder
from ctingest_ct_source.model.chains import OTHER_PRECERTIFICATE
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.net.client import retries_for
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.proof import ProofResult, indexes
from ctingest_ct_source.protocols.downloader import Downloader
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.protocols.rfc6962 import Rfc6962Api
from ctingest_ct_source.protocols.rfc6962_tiles import Rfc6962Tiles, whole_tiles
from ctingest_ct_source.schema import schema_of
from ctingest_ct_source.source.page_buffer import Flush, FlushPolicy, PageBuffer, PageRun
from ctingest_ct_source.source.session import Session

# Decoding a batch has a fixed cost, equal to that of about a thousand entries.
_BATCH_BYTES = 12 << 20
# A run of pages costs an RFC 6962 log one request for its proof.
_PAGES_PER_PROOF = 48
_MAX_FETCHES_OF_A_MISMATCH = 6
_SHUTDOWN_PROOF_TIMEOUT = 3.0
# Pages are asked for if the probe for tiles takes longer than this, and until it succeeds.
_PROBE_HEAD_START = 0.25

_MISMATCH = "the log serves entries that contradict its signed head"
_UNPROVEN = "the log would not prove them, and unproven entries may not be stored"
_NO_ISSUER = "the log does not serve their issuers"
_REMEDIES = {
    _NO_ISSUER: "try later",
    _MISMATCH: "try later, and if that persists, report it to the log's operator",
    _UNPROVEN: "try later, or use --verify auto",
}


class Fetch:
    def __init__(
        self, session: Session, decoder: SharedDecoder, wanted: IndexSet, deliver: Deliver
    ) -> None:
        self._session, self._decoder, self._deliver = session, decoder, deliver
        self._tree, self._log = session.tree, session.log
        self._outstanding = wanted
        self._mismatched = self._suspect = IndexSet.empty()
        self._downloader = Downloader(
            session.log.url, session.client, session.api, self._tree.head, session.health
        )
        requests_proofs = session.mode != "off" and session.api.divisible
        self._flush_policy = FlushPolicy(
            _PAGES_PER_PROOF if requests_proofs else 1, _BATCH_BYTES, session.flush_interval
        )

    async def run(self) -> None:
        self._suspect = await self._session.suspects_among(self._outstanding)
        api, wanted = self._session.api, self._outstanding
        if isinstance(api, Rfc6962Api) and api.tiles:
            wanted = await self._fetch_tiles(api.tiles)
        await self._fetch_pages(wanted)
        # Wrong bytes are often one replica's or one cache's, so they are fetched again.
        retries = retries_for(self._session.client.retry_for, _MAX_FETCHES_OF_A_MISMATCH)
        while self._mismatched and await retries.wait_async():
            again, self._mismatched = self._mismatched, IndexSet.empty()
            await self._fetch_pages(again)
        await self._give_up(self._mismatched, _MISMATCH)

    async def _fetch_tiles(self, tiles: Rfc6962Tiles) -> IndexSet:
        """Take what an RFC 6962 log's tiles can give, and return what is left for its pages."""
        wanted = self._outstanding
        if tiles.are_worth_trying and (numbers := whole_tiles(wanted)):
            if not tiles.are_served:
                wanted = await self._fetch_pages_while_probing(tiles, numbers.bounds[0])
            if numbers := whole_tiles(wanted):
                async with self._buffering(partial(self._deliver_tiles, tiles)) as buffer:
                    await tiles.read(numbers, buffer.add)
            wanted &= self._outstanding
        tiles.count_paged(len(wanted))
        return wanted

    async def _fetch_pages_while_probing(self, tiles: Rfc6962Tiles, number: int) -> IndexSet:
        """Returns the entries that were not asked for, because the probe succeeded."""
        wanted, answered = self._outstanding, trio.Event()

        async def probe() -> None:
            await tiles.probe(number, self._tree.head)
            answered.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(probe)
            with trio.move_on_after(_PROBE_HEAD_START):
                await answered.wait()
            left = await self._fetch_pages(wanted, until=lambda: tiles.are_served)
            nursery.cancel_scope.cancel()
        unasked = wanted & IndexSet.covering(left)
        tiles.count_paged(len(wanted) - len(unasked))
        return unasked

    async def _fetch_pages(
        self, wanted: IndexSet, until: Callable[[], bool] = lambda: False
    ) -> list[Span]:
        async def receive(item: Page | Missing) -> None:
            await (buffer.add(item) if isinstance(item, Page) else self._deliver(item))

        async with self._buffering(self._prove_and_deliver) as buffer:
            return await self._downloader.read(wanted, receive, until)

    @asynccontextmanager
    async def _buffering(self, flush: Flush) -> AsyncIterator[PageBuffer]:
        buffer = PageBuffer(self._flush_policy, self._session.client.memory, flush)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(buffer.flush_by_age)
                yield buffer
                await buffer.flush_all()
                nursery.cancel_scope.cancel()
        finally:
            # After a signal or a failure, the buffered pages still get a moment to be proved.
            with closing(buffer), trio.move_on_after(_SHUTDOWN_PROOF_TIMEOUT, shield=True):
                await buffer.flush_all()

    async def _prove_and_deliver(self, runs: list[PageRun], arrived: float) -> None:
        pages = [page for run in runs for page in run]
        fetched = indexes([(page.start, page.stop) for page in pages]) & self._outstanding
        if self._session.needs_issuers:
            lacking = IndexSet.of(list(_without_issuers(pages))) & self._session.needs_issuers
            await self._give_up(fetched & lacking, _NO_ISSUER)
            fetched -= lacking
        proven, contradicted = await self._prove_runs(runs)
        # An entry that has once contradicted the head is stored only if it is proved.
        if newly := (fetched & contradicted) - self._suspect:
            self._suspect |= newly
            self._session.suspect(newly)
        self._mismatched |= (fetched & self._suspect) - proven
        unproven = fetched - proven - self._suspect
        if unproven and not self._session.stores_unproven:
            await self._give_up(unproven, _UNPROVEN)
            unproven = IndexSet.empty()
        elif unproven and self._session.mode == "auto":
            self._session.warn_once("it would not prove some entries, which are stored unproven")
        for passed, is_proven in ((fetched & proven, True), (unproven, False)):
            for parts in _batches(pages, passed):
                batch = await self._decoder.decode(self._log, parts)
                await self._deliver_batch(batch, parts, is_proven, arrived)

    async def _deliver_tiles(
        self, tiles: Rfc6962Tiles, runs: list[PageRun], arrived: float
    ) -> None:
        """Tiles are proved in every mode. What is not delivered is fetched again as pages."""
        proven = []
        for run in runs:
            proven += await tiles.prove(self._tree, run[0].start, _leaf_hashes(run))
        pages, stored = [page for run in runs for page in run], 0
        for parts in _batches(pages, indexes(proven) & self._outstanding):
            for batch, kept in _decode_tiles(self._log, parts, self._decoder.schema):
                stored += len(batch.rows)
                await self._deliver_batch(batch, kept, self._session.mode != "off", arrived)
        self._session.has_proved |= bool(proven)
        tiles.record(sum(len(page.chains) for page in pages), stored)

    async def _deliver_batch(
        self, batch: Batch, parts: list[Page], is_proven: bool, arrived: float
    ) -> None:
        self._outstanding -= indexes([(part.start, part.stop) for part in parts])
        verified, age = len(batch.rows) if is_proven else 0, trio.current_time() - arrived
        if "chain" not in batch.rows.schema.names:
            batch = replace(batch, incomplete=0)
        if batch.incomplete and not self._session.is_archive:  # an archive gains no issuer
            batch = replace(batch, to_refetch=list(_without_issuers(parts)))
        with trio.CancelScope(shield=True):
            await self._deliver(replace(batch, verified=verified, age=age))

    async def _prove_runs(self, runs: list[PageRun]) -> tuple[IndexSet, IndexSet]:
        result = ProofResult()
        for run in runs if self._session.mode != "off" else ():
            await self._session.prove(self._tree, run[0].start, _leaf_hashes(run), result)
        return indexes(result.proven), indexes(result.contradicted)

    async def _give_up(self, lost: IndexSet, reason: str) -> None:
        for span in self._spans(lost):
            await self._deliver(Missing(span, reason, _REMEDIES[reason]))

    def _spans(self, wanted: IndexSet) -> list[Span]:
        return [Span(self._log.url, start, stop) for start, stop in wanted.spans()]


def _leaf_hashes(run: PageRun) -> Sequence[bytes]:
    return merkle.leaf_hashes(chain.from_iterable(page.entries.leaves() for page in run))


def _decode_tiles(
    log: Log, tiles: list[Page], schema: pa.Schema
) -> Iterator[tuple[Batch, list[Page]]]:
    """Leaves out each tile that has a precertificate other than the one that the tree covers."""
    batch = decode(log, tiles, schema_of([*schema.names, "chain"]), quiet=True)
    objects = pc.list_flatten(batch.rows["chain"]).unique().cast(pa.string())
    if not pc.any(pc.match_substring_regex(objects, OTHER_PRECERTIFICATE)).as_py():
        yield replace(batch, rows=batch.rows.select(schema.names)), tiles
    elif len(tiles) > 1:
        for tile in tiles:
            yield from _decode_tiles(log, [tile], schema)


def _without_issuers(pages: Sequence[Page]) -> Iterator[int]:
    for page in pages:
        yield from (i for i, each in enumerate(page.chains, page.start) if not each.is_complete)


def _batches(pages: Sequence[Page], wanted: IndexSet) -> Iterator[list[Page]]:
    """The wanted parts of the pages, in batches."""
    parts: list[Page] = []
    size = 0
    for page in (part for whole in pages if wanted for part in whole.split(_BATCH_BYTES)):
        for start, stop in (IndexSet.spanning(page.start, page.stop) & wanted).spans():
            parts.append(page if stop - start == len(page.entries) else page.part(start, stop))
            size += parts[-1].size
        if size >= _BATCH_BYTES:
            yield parts
            parts, size = [], 0
    if parts:
        yield parts
