import pytest


@pytest.fixture
def small_files(monkeypatch):
    """A few thousand rows are then cut, reordered and spilled as many millions are."""
    for name, value in {
        "files.writing._GROUP_ROWS": 64,
        "maintenance.bins._MAX_FILE_ROWS": 1000,
        "maintenance.follower_bins._TINY_ROWS": 16,
        "maintenance.reordering._BUCKET_BYTES": 40_000,
        "maintenance.reordering._MEMORY_BYTES": 100_000,
        "maintenance.timeline._BLOCK_ROWS": 4,
        "maintenance.timeline._ROWS_PER_SAMPLE": 2,
        "table.stripes._ENOUGH_ROWS": 400,
    }.items():
        monkeypatch.setattr(f"ctingest_delta_sink.{name}", value)
