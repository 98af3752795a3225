"""Sinks from outside, of both tiers."""

import sys
from pathlib import Path

import pytest

from ctingest._sink.ledger_location import find_ledger
from ctingest_ct_source.schema import SCHEMA
from tests.support.commands import contents

PLAIN = """
    import threading

    batches, threads, errors = [], [], []

    class Sink:
        def __init__(self):
            threads.append(threading.get_ident())

        def write(self, batch):
            threads.append(threading.get_ident())
            if errors and (error := errors.pop(0)):
                raise error
            batches.append(batch)

        def close(self):
            threads.append(threading.get_ident())

    @ctingest.hookimpl
    def ctingest_sink(url):
        if url.startswith("mine:"):
            return Sink()
"""

TWO_PHASE = """
    import pickle
    import pyarrow as pa

    committed = []

    class Writer:
        def write(self, batch):
            return pickle.dumps(batch.select(["source_url", "cert_index"]).to_pylist())

    class Sink:
        def writer(self):
            return Writer()

        def commit(self, receipts):
            rows = [row for receipt in receipts for row in pickle.loads(receipt)]
            committed.extend(rows)
            return len(rows)

        def coverage(self):
            starts = [row["cert_index"] for row in committed]
            urls = [row["source_url"] + "/" for row in committed]
            return pa.table({"source_url": urls, "start": starts, "stop": [n + 1 for n in starts]})

    @ctingest.hookimpl
    def ctingest_sink(url):
        return Sink() if url == "two:" else None
"""


@pytest.fixture
def plain(install, cli):
    module = install("mine", PLAIN)
    cli("plugins")
    return sys.modules[module]


def received(plugin):
    return sorted(index for batch in plugin.batches for index in batch["cert_index"].to_pylist())


def test_a_plain_sink_gets_each_entry_in_the_plain_schema_on_one_thread(cli, log, plain):
    assert (
        cli("run", "--log", log.url, "--from", 0, "--sink", "mine:", "--json").json["written"] == 40
    )
    assert received(plain) == list(range(40))
    assert all(batch.schema.equals(SCHEMA) for batch in plain.batches)
    assert len(plain.threads) == len(plain.batches) + 2
    assert len(set(plain.threads)) == 1
    assert not Path("ct-table").exists()


def test_the_ledger_lets_a_plain_sink_resume(cli, log, plain):
    sink = ("--sink", "mine://user:hunter2@db/one")
    cli("run", "--log", log.url, "--from", 10, "--to", 20, *sink)
    result = cli("run", "--from", 0, *sink)
    assert received(plain) == list(range(40))
    (ledger,) = Path(".ctingest").glob("*.sqlite")
    assert str(ledger) in result.err
    assert "hunter2" not in result.err + str(contents())
    assert cli("gaps", "--from", 0, *sink, "--json").json["entries"] == 0
    other = cli(
        "gaps", "--log", log.url, "--from", 0, "--sink", "mine:two", "--ledger", ledger, "--json"
    )
    assert other.json["entries"] == 40


def test_a_final_error_names_the_plugin_and_keeps_earlier_progress(cli, serve, plain):
    log = serve(5000)
    plain.errors += [None, OSError("disk on fire")]
    command = ("run", "--log", log.url, "--from", 0, "--sink", "mine:", "--json")
    result = cli(*command, code=1)
    assert "plugin mine could not store a batch: OSError: disk on fire" in result.json["error"]
    assert result.json["written"] == len(received(plain)) > 0
    assert sum(b - a for a, b in result.spans("missing")) == 5000 - result.json["written"]
    cli(*command)
    assert received(plain) == list(range(5000))


def test_a_retryable_error_is_retried_for_as_long_as_asked(cli, log, plain):
    command = ("run", "--log", log.url, "--sink", "mine:")
    plain.errors += [plain.ctingest.Retryable("busy")] * 2
    cli(*command, "--from", 20)
    assert received(plain) == list(range(20, 40))
    plain.errors += [plain.ctingest.Retryable("busy")] * 1000
    assert "busy" in cli(*command, "--from", 0, "--retry-for", 0.2, code=1).err


@pytest.mark.parametrize(
    "text", [b"not a database, though long enough to be read as one" * 9, None]
)
def test_an_unusable_ledger_is_found_before_any_row_is_sent(cli, log, plain, text):
    Path("ledger").write_bytes(text) if text else Path("ledger").mkdir()
    command = ("run", "--log", log.url, "--from", 0, "--sink", "mine:", "--ledger", "ledger")
    assert "ledger" in cli(*command, code=1).line
    assert not plain.batches


def test_a_two_phase_sink_that_reports_coverage_needs_no_ledger(cli, log, install):
    module = install("two", TWO_PHASE)
    cli("run", "--log", log.url, "--from", 30, "--sink", "two:")
    assert cli("run", "--from", 0, "--sink", "two:", "--json").json["written"] == 30
    assert sorted(row["cert_index"] for row in sys.modules[module].committed) == list(range(40))
    assert not list(Path().rglob("*.sqlite"))


def test_an_unknown_sink_url_lists_the_installed_kinds(cli, plain):
    line = cli("run", "--sink", "amqp://topic", code=2).line
    assert all(word in line for word in ("amqp://topic", "delta", "mine"))


def test_a_sink_without_write_names_its_plugin(cli, install):
    install("mine", "@ctingest.hookimpl\ndef ctingest_sink(url): return url == 'x:' or None")
    assert "plugin mine has no write" in cli("run", "--sink", "x:", code=2).line


def test_staging_for_a_sink_that_no_merger_serves_is_refused_before_fetching(cli, log, plain):
    flags = ("--sink", "mine:a", "--staging-path", "b", "--log", log.url, "--from", 0)
    assert "no plugin offers a merger" in cli("run", *flags, code=2).line
    assert not log.requests


@pytest.mark.parametrize(
    "body",
    [
        "async def write(self, batch): pass",
        "def write(self, batch): yield",
        "def write(self, batch): raise SystemExit",
        "def write(self, batch): raise ctingest.FatalError('over quota; pay')",
        "def __init__(self): raise ctingest.Error('bad credentials; mend them')",
    ],
)
def test_a_sink_that_stores_nothing_is_named_and_nothing_is_recorded(cli, log, install, body):
    hook = "@ctingest.hookimpl\ndef ctingest_sink(url): return Sink() if url == 'x:' else None"
    install("mine", f"class Sink:\n    {body}\n{hook}")
    result = cli("run", "--log", log.url, "--from", 0, "--sink", "x:", "-q", code=None)
    assert result.code
    assert "plugin mine" in result.line
    assert not len(find_ledger("x:", None, None).coverage())


def test_sinks_are_told_apart_by_all_but_their_password():
    assert find_ledger("x://me:old@host", None, None) == find_ledger("x://me:new@host", None, None)
    assert find_ledger("x://host?token=a", None, None) != find_ledger(
        "x://host?token=b", None, None
    )
