import pytest

from ctingest import Client
from ctingest_delta_sink.files import writing
from ctingest_search import searcher
from ctingest_search.index import columns, parts, update
from tests.support.named import entry, precertificate


@pytest.fixture(autouse=True)
def tiny_index(monkeypatch):
    """So that a few rows fill many row groups, parts and segments."""
    monkeypatch.setattr(parts, "_GROUP_ENTRIES", 16)
    monkeypatch.setattr(parts, "_PART_GROUPS", 8)
    monkeypatch.setattr(update, "_SEGMENT_BYTES", 1)
    monkeypatch.setattr(update, "_BATCH_ROWS", 60)


@pytest.fixture
def scanned(monkeypatch):
    """The number of rows that searches have scanned, as `scanned()` since its last call."""
    counts, original = [], searcher.ScanFilter.__call__
    monkeypatch.setattr(
        searcher.ScanFilter,
        "__call__",
        lambda f, rows: counts.append(len(rows)) or original(f, rows),
    )
    return lambda: sum(counts.pop() for _ in list(counts))


@pytest.fixture
def index_without_tbs(monkeypatch):
    """Builds the index anew as release 0.2 did."""

    def build():
        Client().index(drop=True)
        with monkeypatch.context() as patch:
            patch.setattr(columns, "COLUMNS", [c for c in columns.COLUMNS if c != "tbs_sha256"])
            Client().index()

    return build


@pytest.fixture
def large_certificates(shared, monkeypatch):
    """A table in which two in three certificates are large, and each has a precertificate."""
    monkeypatch.setattr(writing, "_GROUP_BYTES", 60_000)

    def build(serve):
        entries = [
            kind(*(f"{n}-{i}.test" for i in range(600 if n % 3 else 1)), serial=n + 1)
            for n in range(9)
            for kind in (precertificate, entry)
        ]
        Client().run(log=(log := serve(entries)).url, from_=0)
        return log

    shared(build)
