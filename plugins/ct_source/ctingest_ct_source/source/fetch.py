"""One call of `fetch`: read pages, prove them against the head, decode and deliver what passes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import trio

from ctingest import Deliver, Missing, Span
from ctingest.coverage import IndexSet
from ctingest_ct_source.decode.batch import decode
from ctingest_ct_source.net.client import Retries
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.proof import ProofResult, indexes
from ctingest_ct_source.protocols.downloader import Downloader
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.source.page_buffer import FlushPolicy, PageBuffer, PageRun
from ctingest_ct_source.source.session import Session

# Decoding a batch has a fixed cost, of about that of a thousand entries.
_BATCH_BYTES = 12 << 20
# A stretch costs an RFC 6962 log one request for its proof.
_PAGES_FOR_A_PROOF = 48
_FETCHES_OF_A_MISMATCH = 6
_PROOFS_AFTER_A_SIGNAL = 3.0

_MISMATCH = "the log serves entries that contradict its signed head"
_UNPROVEN = "the log would not prove them, and nothing unproven may be stored"


class Fetch:
    def __init__(self, session: Session, wanted: IndexSet, deliver: Deliver) -> None:
        self._session, self._deliver = session, deliver
        self._tree, self._log = session.tree, session.log
        self._outstanding = wanted
        self._mismatched = self._suspect = IndexSet.spanning()
        self._reader = Downloader(session.client, session.pages, self._tree.head, session.health)
        by_request = session.mode != "off" and session.pages.divisible
        self._ripeness = FlushPolicy(
            _PAGES_FOR_A_PROOF if by_request else 1, _BATCH_BYTES, session.patience
        )

    async def run(self) -> None:
        self._suspect = await self._session.suspects_among(self._outstanding)
        await self._round(self._outstanding)
        # Wrong bytes are often one replica's or one cache's, so they are fetched again.
        patience = Retries(self._session.client.retry_for)
        with suppress(FetchError):
            while self._mismatched and patience.failures + 1 < _FETCHES_OF_A_MISMATCH:
                await patience.wait(FetchError(FetchErrorKind.MALFORMED, _MISMATCH))
                again, self._mismatched = self._mismatched, IndexSet.spanning()
                await self._round(again)
        await self._give_up(self._mismatched, _MISMATCH)

    async def _round(self, wanted: IndexSet) -> None:
        holder = PageBuffer(self._ripeness, self._settle)

        async def receive(item: Page | Missing) -> None:
            await (holder.add(item) if isinstance(item, Page) else self._deliver(item))

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(holder.release_by_age)
                await self._reader.read(self._spans(wanted), receive)
                await holder.release_all()
                nursery.cancel_scope.cancel()
        finally:
            # After a signal or a failure, what is in hand still gets a moment to be proved.
            with trio.move_on_after(_PROOFS_AFTER_A_SIGNAL, shield=True):
                await holder.release_all()

    async def _settle(self, stretches: list[PageRun]) -> None:
        pages = [page for stretch in stretches for page in stretch]
        held = indexes([(page.start, page.stop) for page in pages]) & self._outstanding
        proven, contradicted = await self._judge(stretches)
        # What has once been contradicted is stored only if it is proved.
        if newly := (held & contradicted) - self._suspect:
            self._suspect |= newly
            self._session.suspect(newly)
        self._mismatched |= (held & self._suspect) - proven
        unproven = held - proven - self._suspect
        if unproven and not self._session.stores_unproven:
            await self._give_up(unproven, _UNPROVEN)
            unproven = IndexSet.spanning()
        elif unproven and self._session.mode == "auto":
            self._session.warn_once("it would not prove some entries, which are stored unproven")
        for passed, is_proven in ((held & proven, True), (unproven, False)):
            for parts in _batches(pages, passed):
                batch = decode(self._log, parts)
                self._outstanding -= indexes([(part.start, part.stop) for part in parts])
                with trio.CancelScope(shield=True):
                    await self._deliver(replace(batch, verified=len(batch.rows) * is_proven))

    async def _judge(self, stretches: list[PageRun]) -> tuple[IndexSet, IndexSet]:
        verdict = ProofResult()
        for stretch in stretches if self._session.mode != "off" else ():
            hashes = merkle.leaf_hashes(chain.from_iterable(p.entries.leaves() for p in stretch))
            await self._session.prove(self._tree, stretch[0].start, hashes, verdict)
        return indexes(verdict.proven), indexes(verdict.contradicted)

    async def _give_up(self, lost: IndexSet, reason: str) -> None:
        for span in self._spans(lost):
            await self._deliver(Missing(span, reason))

    def _spans(self, wanted: IndexSet) -> list[Span]:
        return [Span(self._log.url, start, stop) for start, stop in wanted.spans()]


def _batches(pages: Sequence[Page], wanted: IndexSet) -> Iterator[list[Page]]:
    """The wanted parts of the pages, in batches."""
    parts: list[Page] = []
    size = 0
    for page in pages if wanted else ():
        for start, stop in (IndexSet.spanning(page.start, page.stop) & wanted).spans():
            parts.append(page if stop - start == len(page.entries) else page.part(start, stop))
            size += parts[-1].size
        if size >= _BATCH_BYTES:
            yield parts
            parts, size = [], 0
    if parts:
        yield parts
