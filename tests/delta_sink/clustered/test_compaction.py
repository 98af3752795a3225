"""What `optimize` and a follower bring together, and what that costs."""

from contextlib import nullcontext
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from ctingest import Interrupted, Progress
from ctingest_delta_sink.files import writing
from ctingest_delta_sink.maintenance import reordering
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from tests.delta_sink.clustered.items import (
    MINUTE,
    SCHEMA,
    URLS,
    add,
    backfill,
    entries,
    in_order,
    open_sink,
    optimize,
    runs_per_item,
)
from tests.support.tables import delta

pytestmark = pytest.mark.usefixtures("small_files")

DELAYS = (0, MINUTE, 5 * MINUTE, 60 * MINUTE)
CUTS = 0.1
"""The share of items that the ends of these small files may part."""


@pytest.fixture
def sink():
    with open_sink() as sink:
        yield sink


def live_files():
    (table := OpenTable(locate("ct"), SCHEMA)).refresh()
    return list(table.all_files())


@pytest.mark.parametrize("offsets", [(0, 0, 0, 0), DELAYS], ids=["same times", "later times"])
def test_optimize_brings_copies_together_in_files_of_few_spans(sink, offsets):
    backfill(sink, rows := entries(2000, offsets=offsets))
    size = sum(file.size for file in live_files())
    optimize(sink)
    assert in_order(sink.snapshot().scan()) == rows
    assert runs_per_item() < 1 + CUTS
    assert [file.span_count for file in live_files()] == [4] * 6
    assert sum(file.size for file in live_files()) < 0.5 * size
    assert optimize(sink)["removed"] == 0


def test_late_copies_do_not_part_the_others(sink):
    backfill(sink, rows := entries(2000, late=0.1))
    optimize(sink)
    assert in_order(sink.snapshot().scan()) == rows
    assert runs_per_item() < 1 + 3 * 0.1 + CUTS
    assert max(file.span_count for file in live_files()) == 4


def test_optimize_settles_even_if_most_copies_are_late(sink):
    backfill(sink, entries(2000, late=0.6))
    assert [optimize(sink)["removed"] > 0 for _ in range(2)] == [True, False]


@pytest.mark.parametrize("value", ["text", ["text"]])
def test_a_column_that_only_some_files_have_keeps_its_values(sink, value):
    backfill(sink, (rows := entries(1000))[:200], size=50)
    extra = rows[200:].append_column("extra", [[value] * (len(rows) - 200)])
    write_deltalake("ct", extra, mode="append", schema_mode="merge")
    optimize(sink)
    assert in_order(sink.snapshot().scan())["extra"].to_pylist() == [None] * 200 + [value] * 2800
    assert runs_per_item() < 1 + CUTS


def test_logs_that_were_clustered_apart_are_brought_together(sink):
    rows = entries(2000)
    with open_sink("other") as other:
        backfill(other, rows, URLS[2:])
        optimize(other)
        clustered = [
            pa.concat_tables(other.snapshot().scan(keys=stripe))
            for stripe in other.snapshot().stripes(other.snapshot().coverage)
        ]
    backfill(sink, rows, URLS[:2])
    optimize(sink)
    add(sink, *clustered)
    assert all(file.is_clustered and file.rows > 450 for file in live_files())
    optimize(sink)
    assert runs_per_item() < 1 + CUTS


def test_a_few_more_rows_do_not_have_a_whole_day_written_again(sink):
    rows = entries(2000)
    backfill(sink, rows[:-20])
    optimize(sink)
    add(sink, rows[-20:-10], rows[-10:])
    assert optimize(sink)["removed"] == 2
    assert in_order(sink.snapshot().scan()) == rows


def test_rows_that_all_look_alike_are_all_kept(sink):
    rows = entries(1000)
    rows = rows.set_column(3, "serial", [[""] * len(rows)]).set_column(
        2, "seen", [pa.nulls(len(rows), SCHEMA.field("seen").type)]
    )
    backfill(sink, rows)
    optimize(sink)
    assert in_order(sink.snapshot().scan()) == rows
    assert max(file.rows for file in live_files()) < 1010


def test_an_interrupted_optimize_leaves_the_table_as_it_was(sink):
    backfill(sink, entries(2000))
    before, progress = set(Path("ct").glob("*.parquet")), Progress("")

    def interrupt():
        if progress.done > 3000:
            raise Interrupted("interrupted")

    with pytest.raises(Interrupted):
        sink.optimize(progress, interrupt, None, False)
    assert set(Path("ct").glob("*.parquet")) == before
    assert len(delta("ct").file_uris()) == len(before)


@pytest.mark.parametrize("seed", range(3))
def test_rows_wait_on_disk_when_memory_is_full(seed):
    rng, file = np.random.default_rng(seed), BytesIO()
    kinds = pa.array(["a", "b", "c"])
    batches = [
        (pa.table({"n": places, "kind": pa.DictionaryArray.from_arrays(places % 3, kinds)}), places)
        for places in np.split(rng.permutation(3000), 30)
    ]
    ordered = list(reordering.reordered(batches, np.full(3000, 500), lambda: nullcontext(file)))
    assert pa.concat_tables(ordered).to_pylist() == [
        {"n": n, "kind": "abc"[n % 3]} for n in range(3000)
    ]
    assert max(map(len, ordered)) <= 80
    assert file.getvalue()


def follow(sink, rows, delays, monkeypatch):
    """Commit what is published every 5 minutes. Returns the rows written, and the most files."""
    written, most, write_stream = [len(rows)], 0, writing.write_stream

    def counted(*arguments):
        written.append((file := write_stream(*arguments)).rows)
        return file

    monkeypatch.setattr(writing, "write_stream", counted)
    delay = np.array([delays[URLS.index(url)] for url in rows["source_url"].to_pylist()])
    commits = (np.asarray(rows["seen"].cast(pa.int64())) // 1000 + delay) // (5 * MINUTE)
    for number, commit in enumerate(np.unique(commits)):
        add(sink, rows.filter(commits == commit))
        if number % 4 == 3:
            optimize(sink, as_follower=True)
            most = max(most, len(live_files()))
    return sum(written), most


@pytest.mark.parametrize(
    ("offsets", "delays"),
    [((0, 0, 0, 0), (0, 0, 0, 0)), ((0, 0, 0, 0), DELAYS), (DELAYS, (0, 0, 0, 0))],
    ids=["prompt", "published later", "logged later"],
)
def test_a_follower_brings_copies_together_and_writes_a_row_under_three_times(
    sink, monkeypatch, offsets, delays
):
    rows = entries(4000, every=10_000, offsets=offsets)
    written, most = follow(sink, rows, delays, monkeypatch)
    assert in_order(sink.snapshot().scan()) == rows
    assert written < 2.6 * len(rows)
    assert most < 60
    finished = [file for file in live_files() if file.rows >= 450 and file.period[1] < 7 * 3600]
    assert sum(file.rows for file in finished) > 0.55 * len(rows)
    assert runs_per_item(paths=[f"ct/{file.path}" for file in finished]) < 1 + CUTS
