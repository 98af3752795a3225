"""The buffer of pages that await their proofs."""

import trio
import trio.testing

from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.net.memory import LogMemory, MemoryBudget
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.source.page_buffer import FlushPolicy, PageBuffer


def test_callers_hold_no_more_pages_than_are_counted_when_flushes_are_slow():
    budget, held, uncounted, flushed = MemoryBudget(), set(), [], []

    async def flush(runs, arrived):
        await trio.sleep(1)
        uncounted.append(len(held) - budget.page_bytes)
        flushed.extend(page.start for run in runs for page in run)

    async def add(buffer, index):
        await trio.sleep(index * 0.3)
        held.add(index)
        await buffer.add(Page(index, EntryBuffer.of([b"x"], [b""]), [None]))
        held.remove(index)

    async def scenario():
        buffer = PageBuffer(FlushPolicy(1, 1, lambda: 60), LogMemory(budget), flush)
        async with trio.open_nursery() as nursery:
            for index in range(30):
                nursery.start_soon(add, buffer, index)

    trio.run(scenario, clock=trio.testing.MockClock(autojump_threshold=0))
    assert flushed == list(range(30))
    assert set(uncounted) == {0}
