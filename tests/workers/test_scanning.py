"""`verify` on workers."""

import os
import signal
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctingest_ct_source.commands import verify
from ctingest_ct_source.schema import SCHEMA
from ctingest_workers import processes
from tests.support.commands import ROOT, Result, free_port, wait_until
from tests.support.tables import data_files, rows
from tests.workers.test_processes import children, is_running

VERIFY = ("verify", "--json", "--workers", 2)

SINK = """
import os, pathlib, time
import pyarrow.parquet as pq
from ctingest_ct_source.commands import verify
from ctingest_workers import processes

# As the fixture `log` does, for a command in a process of its own.
verify._WINDOW = processes._ENTRIES_PER_REQUESTED_WORKER = 256

class Rows:
    def __init__(self, keys):
        (start, stop), = (indexes.bounds for indexes in keys.values())
        self.filters = [("cert_index", ">=", start), ("cert_index", "<", stop)]

    def __iter__(self):
        pathlib.Path(f"reader-{{os.getpid()}}").touch()
        yield (rows := pq.read_table("rows.parquet", filters=self.filters))[:100]
        while os.path.exists("stall"):
            time.sleep(0.01)
            yield rows[:0]
        yield rows[100:]

Snapshot.scan = lambda self, keys, columns: {scan}

@ctingest.hookimpl
def ctingest_sink(url, schema):
    table = MemoryTable("mine", schema)
    table.commit([table.writer().write(pq.read_table("rows.parquet"))])
    return table if url == "mine:" else None
"""


@pytest.fixture
def log(serve, monkeypatch):
    """A log of two windows, each of which is worth a worker."""
    monkeypatch.setattr(verify, "_WINDOW", 256)
    monkeypatch.setattr(processes, "_ENTRIES_PER_REQUESTED_WORKER", 256)
    return serve(512)


@pytest.fixture
def store(fill):
    return lambda log, table: fill(log, table, (0, 256), (256, 512))


@pytest.fixture
def in_a_plugin(log, store, install):
    """Put the log in a plugin's sink, with one row changed, and return the command for it."""

    def prepare(scan="Rows(keys)"):
        store(log, "ct")
        found = rows("ct")
        found[-1]["sha256"] = ""
        pq.write_table(pa.Table.from_pylist(found, SCHEMA), "rows.parquet")
        install(
            "mine",
            (ROOT / "tests/framework/table/memory_table.py").read_text() + SINK.format(scan=scan),
        )
        return (*VERIFY, "--sink", "mine:")

    return prepare


def readers():
    return {int(path.name.partition("-")[2]) for path in Path().glob("reader-*")}


def assert_complete(result):
    found = result.code, result.json["verified"], result.spans("bad")
    assert found == (1, 511, [(511, 512)])


def test_workers_read_a_table_and_the_driver_alone_asks_the_log(cli, log, store, place):
    store(log, f"{place}/ct")
    result = cli(*VERIFY, "--deep", "--table", f"{place}/ct")
    assert (result.json["verified"], "Working with 2 workers" in result.err) == (512, True)
    assert sum(request.kind == "head" for request in log.requests) == 1


def test_a_small_table_starts_none(cli, serve, fill, monkeypatch):
    fill(serve(40), "ct", (0, 40))
    monkeypatch.setattr(verify, "_WINDOW", 16)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert cli(*VERIFY, "--table", "ct").json["verified"] == 40


def test_a_cluster_that_is_down_leaves_the_work_to_the_driver(cli, serve, fill):
    fill(serve(40), "ct", (0, 40))
    down = ("--scheduler", f"127.0.0.1:{free_port()}", "--retry-for", 0)
    result = cli("verify", "--table", "ct", "--json", *down)
    assert (result.json["verified"], "one process does the work" in result.err) == (40, True)


def test_a_damaged_file_is_named_and_earlier_windows_still_count(cli, log, store):
    store(log, "ct")
    path = Path(max(data_files("ct"), key=lambda each: Path(each).name))
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    path.write_bytes(data)
    result = cli(*VERIFY, "--table", "ct", code=1)
    assert "Working with 2 workers" in result.err
    assert f"{path.name}: " in result.err.splitlines()[-1]
    assert (result.json["verified"], result.json["unverified"]) == (256, 256)


def test_rows_that_cannot_be_sent_to_workers_are_read_by_the_driver(cli, in_a_plugin):
    result = cli(*in_a_plugin("iter(Rows(keys))"), code=1)
    assert_complete(result)
    assert readers() == {os.getpid()}
    assert result.err.count("one process does the work") == 1


@pytest.fixture
def stalled_verify(spawn, in_a_plugin):
    Path("stall").touch()
    process = spawn(*in_a_plugin())
    wait_until(lambda: len(readers()) == 2)
    assert readers() == set(children(process))
    return process


def test_a_dead_workers_window_is_read_again_and_counted_once(stalled_verify):
    os.kill(victim := min(readers()), signal.SIGKILL)
    Path("stall").unlink()
    assert_complete(result := Result.of(stalled_verify))
    assert f"process {victim} was lost" in result.err


def test_an_interrupt_ends_the_workers_and_is_a_failure(stalled_verify):
    stalled_verify.send_signal(signal.SIGINT)
    result = Result.of(stalled_verify)
    assert (result.code, "interrupted" in result.err.splitlines()[-1]) == (1, True)
    assert "Traceback" not in result.err
    assert not any(map(is_running, readers()))
