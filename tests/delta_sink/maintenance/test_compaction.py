"""Joining files as a stream, and what a follower joins and deletes."""

import errno
import os
import random
import re
import shutil
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctingest import Progress
from ctingest.coverage import IndexSet
from ctingest_delta_sink.files import reading, writing
from ctingest_delta_sink.files.data_file import DataFile, path_of
from ctingest_delta_sink.maintenance import follower_bins
from ctingest_delta_sink.maintenance.follower_bins import FollowerBins
from ctingest_delta_sink.sink import DeltaSink
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from tests.support.tables import assert_equals_log, data_files, delta, indexes, rows

URL = "https://log.example"
SCHEMA = pa.schema({"source_url": pa.string(), "cert_index": pa.int64(), "body": pa.binary()})


@pytest.fixture
def sink():
    with closing(DeltaSink(OpenTable(locate("ct"), SCHEMA), None, SCHEMA)) as sink:
        yield sink


def batch(numbers, size=4):
    bodies = [number.to_bytes(4) * (size // 4) for number in numbers]
    return pa.table([[URL] * len(bodies), list(numbers), bodies], schema=SCHEMA)


def add(sink, *batches):
    writer = sink.writer()
    sink.commit([writer.write(each) for each in batches])


def optimize(sink, retention=None, *, as_follower=False):
    return sink.optimize(Progress(""), lambda: None, retention, as_follower)


def row_groups():
    (uri,) = delta("ct").file_uris()
    metadata = pq.read_metadata(uri)
    return [metadata.row_group(number) for number in range(metadata.num_row_groups)]


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_files_become_one_sorted_file(sink, monkeypatch, seed):
    monkeypatch.setattr(reading, "_BATCH_ROWS", 50)
    rng, parts = random.Random(seed), [[] for _ in range(20)]
    wanted = sorted(rng.sample(range(12_000), 10_000))
    for at in range(0, len(wanted), 25):
        rng.choice(parts).extend(wanted[at : at + 25])
    add(sink, *map(batch, parts))
    optimize(sink)
    assert [group.num_rows for group in row_groups()] == [4096, 4096, 1808]
    assert pq.read_table(*delta("ct").file_uris()) == batch(wanted)


def test_large_rows_get_small_row_groups(sink, monkeypatch):
    monkeypatch.setattr(writing, "_GROUP_BYTES", 100_000)
    add(sink, batch(range(500)), batch(range(500, 520), 30_000), batch(range(520, 900)))
    optimize(sink)
    assert max(group.total_byte_size for group in row_groups()) < 100_000
    assert indexes("ct") == list(range(900))


def test_another_programs_large_rows_are_read_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 1 << 20)
    same = batch([1] * 3000, 10_000)  # one value in a dictionary, so the file is tiny
    pq.write_table(same, "file.parquet")
    file = DataFile("file.parquet", 0, {}, 3000, {})
    sizes = [each.nbytes for each in reading.read(locate("."), file, SCHEMA)]
    assert max(sizes) < 3 << 20
    assert sum(sizes) > 30_000_000


def test_a_span_is_read_without_the_files_other_row_groups(sink):
    add(sink, batch(range(10_000)))
    (path,) = Path("ct").glob("*.parquet")
    with path.open("r+b") as file:
        file.write(bytes(200))
    sink.snapshot()
    assert pa.concat_tables(
        sink.snapshot().scan(keys={URL: IndexSet.spanning(5000, 9000)})
    ) == batch(range(5000, 9000))


def test_a_file_that_lacks_its_rows_is_not_joined(cli, log, fill):
    fill(log, "ct", (0, 5), (5, 10))
    first = max(Path("ct").glob("*/*-000000000000-*"), key=os.path.getsize)
    size = first.stat().st_size
    pq.write_table(pq.ParquetFile(first).read()[1:], first)
    for commit in Path("ct/_delta_log").glob("*.json"):
        stated = rf'({first.name}.*?"size":){size}'
        commit.write_text(re.sub(stated, rf"\g<1>{first.stat().st_size}", commit.read_text()))
    shutil.rmtree("ct/_ctingest/summary")
    before = data_files("ct")
    assert f"{first.name}: its rows are not" in cli("optimize", "--table", "ct", code=1).line
    assert data_files("ct") == before


def test_on_a_full_disk_vacuum_frees_dead_files_first(cli, log, fill, monkeypatch):
    fill(log, "ct", (0, 5), (5, 10))
    cli("optimize", "--table", "ct")
    fill(log, "ct", (10, 40))
    encode, full = writing._encode, len(data_files("ct"))

    def fail_if_full(*args):
        if len(data_files("ct")) > full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        encode(*args)

    monkeypatch.setattr(writing, "_encode", fail_if_full)
    assert "No space left" in cli("optimize", "--table", "ct", code=1).line
    assert len(data_files("ct")) == full
    cli("optimize", "--table", "ct", "--vacuum", "--retention", "0s")
    assert len(data_files("ct")) == 2
    assert_equals_log("ct", log)


def test_a_large_file_is_uploaded_in_parts(s3, monkeypatch):
    monkeypatch.setattr("ctingest_delta_sink.storage.s3.COPY_BYTES", 5 << 20)
    rng = random.Random(0)
    big = batch(range(120)).set_column(2, "body", [[rng.randbytes(160_000) for _ in range(120)]])
    with closing(DeltaSink(OpenTable(locate(s3), SCHEMA), None, SCHEMA)) as sink:
        add(sink, big[:60], big[60:])
        assert optimize(sink)["added"] == 1
        sink.snapshot()
        assert pa.concat_tables(sink.snapshot().scan(keys={URL: IndexSet.spanning(0, 120)})) == big
    assert rows(s3) == big.to_pylist()


def test_a_followers_vacuum_deletes_removed_files_without_listing_the_table(sink, monkeypatch):
    add(sink, *(batch([number]) for number in range(16)))
    monkeypatch.setattr(OpenTable, "partition_folders", None)
    assert optimize(sink, 0, as_follower=True)["removed"] == 16
    assert optimize(sink, 3600, as_follower=True)["vacuumed"] == 0
    assert optimize(sink, 0, as_follower=True)["vacuumed"] == 16
    assert indexes("ct") == list(range(16))


def test_a_followers_vacuum_spares_a_file_that_was_restored(sink):
    add(sink, *(batch([number]) for number in range(16)))
    optimize(sink, as_follower=True)
    delta("ct").restore(1)
    assert optimize(sink, 0, as_follower=True)["vacuumed"] == 1
    assert indexes("ct") == list(range(16))


def stand_in(start, count, day="2026-05-01"):
    partition, span = {"seen_date": day}, IndexSet.spanning(start, start + count)
    return DataFile(
        path_of(partition, {URL: span}, None, 0), count * 700, partition, count, {URL: span}
    )


def chosen(chooser, files):
    return [each.files for each in chooser.choose(files, sample=None)]


@pytest.mark.parametrize("commit_rows", [20, 167, 2500, 5000])
def test_a_follower_rewrites_a_row_at_most_twice_in_900_commits(commit_rows):
    chooser, live, written, most = FollowerBins(), [], 0, 0
    for number in range(900):
        live.append(stand_in(number * commit_rows, commit_rows))
        most = max(most, len(live))
        for old in chosen(chooser, live) if number % 8 == 0 else ():
            new = stand_in(old[0].keys[URL].bounds[0], sum(file.rows for file in old))
            live = [*(file for file in live if file not in old), new]
            chooser.record([new])
            written += new.rows
    assert written <= 2 * 900 * commit_rows
    assert most < 48


def test_a_follower_leaves_a_backfill_alone():
    backfill = [stand_in(number << 16, 1 << 16) for number in range(40)]
    assert chosen(FollowerBins(), backfill) == []


def test_a_follower_joins_the_rest_of_a_day_once_it_is_idle(monkeypatch):
    files = [stand_in(0, 30_000), stand_in(30_000, 9), stand_in(30_009, 9)]
    recent, chooser = [*files, stand_in(40_000, 9, "2026-05-02")], FollowerBins()
    assert chosen(chooser, recent) == []
    monkeypatch.setattr(follower_bins, "_IDLE_SECONDS", 0)
    assert chosen(chooser, recent) == [files[1:]]
