"""Decoding the batches of several logs at once."""

import pytest
import trio
import trio.testing

from ctingest_ct_source.decode import shared
from ctingest_ct_source.decode.batch import decode, decode_together
from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.protocols.rfc6962 import parse_page
from ctingest_ct_source.schema import SCHEMA
from ctingest_demo.certificates import LogEntry, make_entries
from ctingest_demo.log import page_of


def part(name, count, *, tiled=False, first=0, extra=()):
    entries = [*make_entries(count, tiled=tiled, first=first, seed=first), *extra]
    served = parse_page(page_of(entries), len(entries))
    chains = list(map(Chains(with_der=False).of_certificates, served.issuers))
    return Log(f"http://127.0.0.1/{name}", name, tiled), [Page(first, served.entries, chains)]


@pytest.fixture
def groups(monkeypatch):
    """The names of the logs in each call of the batch decoder."""
    calls = []

    def record(parts, schema):
        calls.append(sorted(log.name for log, _ in parts))
        return decode_together(parts, schema)

    monkeypatch.setattr(shared, "decode_together", record)
    return calls


def run_fetches(**delays):
    """Each fetch decodes after its delay, and has to get its own rows."""
    decoder = shared.SharedDecoder(SCHEMA)

    async def fetch(name, delay):
        with decoder.fetching():
            await trio.sleep(delay)
            batch = await decoder.decode(*part(name, 3))
        assert batch.rows["source_name"].to_pylist() == [name] * 3

    async def main():
        async with trio.open_nursery() as nursery:
            for name, delay in delays.items():
                nursery.start_soon(fetch, name, delay)
        return trio.current_time()

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_each_log_gets_the_rows_that_it_would_alone():
    parts = [
        part("paged", 80, first=7, extra=[LogEntry(b"no leaf", None, ())]),
        part("tiled", 90, tiled=True, first=512),
        part("single", 1),
    ]
    together, alone = decode_together(parts), [decode(*each) for each in parts]
    assert [batch.unparsed for batch in together] == [1, 0, 0]
    assert [b.rows.to_pylist() for b in together] == [b.rows.to_pylist() for b in alone]


def test_concurrent_fetches_share_one_call(groups):
    run_fetches(a=0.01, b=0.02, c=0.1)
    assert groups == [["a", "b", "c"]]


def test_a_stuck_fetch_does_not_hold_up_the_others(groups):
    run_fetches(a=0.01, b=0.02, stuck=100)
    assert groups == [["a", "b"], ["stuck"]]


def test_a_fetch_that_is_alone_does_not_wait():
    assert run_fetches(a=0) == 0
