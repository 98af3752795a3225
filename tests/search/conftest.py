import pytest

from ctingest_search import searcher
from ctingest_search.index import parts, update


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
