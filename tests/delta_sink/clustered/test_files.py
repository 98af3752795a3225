"""Files that hold several logs, and finding keys in them."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctingest import Error, Floor, KeepPolicy
from ctingest.coverage import IndexSet, are_among, count_keys, keys_of, unite
from ctingest_delta_sink.files import reading, searching
from ctingest_delta_sink.files.file_keys import Ranks, ranks_among
from ctingest_delta_sink.maintenance import old_rows
from ctingest_delta_sink.storage.local import LocalStore
from tests.delta_sink.clustered.items import (
    MINUTE,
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


@pytest.fixture
def sink():
    with open_sink() as sink:
        yield sink


@pytest.fixture
def groups_read(monkeypatch):
    found, read_group = [], reading.read_group

    def record(store, stream, footer, number, file, schema):
        found.append((file.path, number))
        return read_group(store, stream, footer, number, file, schema)

    def record_several(store, stream, file, footer, schema, groups):
        found.extend((file.path, number) for number in groups)
        return read_small_groups(store, stream, file, footer, schema, groups)

    read_small_groups = searching._read_small_groups
    monkeypatch.setattr(reading, "read_group", record)
    monkeypatch.setattr(searching, "_read_small_groups", record_several)
    return found


def random_keys(rng, limit):
    def spans():
        starts = [rng.randrange(limit) for _ in range(rng.randint(1, 4))]
        return IndexSet.spanning(starts, [start + rng.randint(1, 40) for start in starts])

    return {url: spans() for url in rng.sample(URLS, rng.randint(1, 3))}


@pytest.mark.parametrize("seed", range(20))
def test_ranks_number_the_keys_in_order(seed):
    own, wanted = random_keys(rng := random.Random(seed), 100), random_keys(rng, 100)
    own[URLS[0]] = own.get(URLS[0], IndexSet.empty()) | IndexSet.of([2**63 - 2])
    pairs = [(url, n) for url in sorted(own) for span in own[url].spans() for n in range(*span)]
    asked = [*((url, n) for url in [*URLS, None] for n in [None, -1, *range(145)]), *pairs]
    rows = pa.table(list(zip(*asked, strict=True)), ["source_url", "cert_index"])
    ranks = {pair: rank for rank, pair in enumerate(pairs)}
    assert Ranks(own).of(rows).tolist() == [ranks.get(pair, -1) for pair in asked]
    shared = [r for (url, n), r in ranks.items() if url in wanted and wanted[url].holds([n])[0]]
    assert ranks_among(own, wanted) == IndexSet.of(shared)


def test_a_batch_of_several_logs_is_one_file_with_adjacent_copies(sink):
    add(sink, rows := entries(200))
    (uri,) = delta("ct").file_uris()
    assert Path(uri).name.startswith("ct2-")
    assert runs_per_item() == 1
    assert in_order(sink.snapshot().scan()) == rows
    statistics = pa.table(delta("ct").get_add_actions(flatten=True)).to_pylist()[0]
    assert (statistics["min.source_url"], statistics["max.source_url"]) == (URLS[0], URLS[3])
    assert (statistics["min.cert_index"], statistics["max.cert_index"]) == (
        0,
        2999 + len(keys_of(rows)[URLS[3]]),
    )


def test_a_row_group_ends_where_the_times_jump(sink, monkeypatch):
    monkeypatch.setattr("ctingest_delta_sink.files.writing._GROUP_ROWS", 4096)
    early, late = entries(100, every=1), entries(100, every=1, offsets=[60 * MINUTE] * 4, seed=1)
    late = late.set_column(1, "cert_index", [np.asarray(late["cert_index"]) + 500])
    add(sink, pa.concat_tables([late, early]))
    file = pq.ParquetFile(*delta("ct").file_uris())
    assert [in_order([file.read_row_group(n)]) for n in range(file.num_row_groups)] == [early, late]


@pytest.mark.parametrize("hints", [{}, {"read_ahead": True}], ids=["plain", "read ahead"])
def test_a_scan_reads_only_the_row_groups_with_its_keys(sink, groups_read, hints):
    add(sink, rows := entries(300, late=0.2))
    file, rng = pq.ParquetFile(*delta("ct").file_uris()), random.Random(0)
    for _ in range(20):
        keys = random_keys(rng, 3300)
        groups_read.clear()
        assert in_order(sink.snapshot().scan(keys=keys, **hints)) == rows.filter(
            are_among(rows, keys)
        )
        groups = range(file.num_row_groups)
        needed = [n for n in groups if are_among(file.read_row_group(n), keys).any()]
        assert sorted(number for _, number in groups_read) == needed


@pytest.mark.parametrize("checkpoint", [False, True], ids=["commits", "checkpoint"])
def test_coverage_comes_from_the_log_alone(sink, monkeypatch, checkpoint):
    add(sink, rows := entries(100))
    if checkpoint:
        optimize(sink)
    sink.close()
    shutil.rmtree("ct/_ctingest/summary")
    opened, open_file = [], LocalStore.open
    monkeypatch.setattr(
        LocalStore,
        "open",
        lambda self, path, **how: opened.append(path) or open_file(self, path, **how),
    )
    with open_sink() as again:
        assert again.snapshot().coverage == keys_of(rows)
    assert not [path for path in opened if "ct2-" in path]


@pytest.mark.parametrize(
    "tags", [None, {"ctingest.keys": "{"}, {"ctingest.keys": '{"a":[[0],[1]]}'}]
)
def test_a_lost_or_wrong_tag_is_made_up_for_by_the_footer(sink, tags):
    add(sink, rows := entries(100))
    sink.close()
    shutil.rmtree("ct/_ctingest/summary")
    about, added = map(
        json.loads, (commit := Path(f"ct/_delta_log/{1:020}.json")).read_text().splitlines()
    )
    commit.write_text(
        f"{json.dumps(about)}\n{json.dumps({'add': added['add'] | {'tags': tags}})}\n"
    )
    with open_sink() as again:
        assert again.snapshot().coverage == keys_of(rows)


def test_keys_that_the_table_has_are_left_out_of_a_clustered_file(sink):
    rows = entries(200)
    backfill(sink, rows[50:250], URLS[:2])
    assert add(sink, rows, rows[100:400]) == 400
    assert in_order(sink.snapshot().scan()) == rows


def test_a_file_that_loses_rows_stays_one_clustered_file(sink):
    add(sink, rows := entries(300))
    below = {URLS[0]: 100, URLS[1]: 2000}
    policy = KeepPolicy(60, {url: Floor(index, 60) for url, index in below.items()})
    is_gone = are_among(rows, {url: IndexSet.spanning(0, n) for url, n in below.items()})
    assert sink.change_keep_policy(KeepPolicy(), policy, below) == is_gone.sum()
    assert (len(delta("ct").file_uris()), runs_per_item()) == (1, 1)
    assert in_order(sink.snapshot().scan(keys=keys_of(rows))) == rows.filter(~is_gone)


def test_floors_stop_below_a_file_until_half_of_it_goes(sink, monkeypatch):
    monkeypatch.setattr(old_rows, "_SMALL_BYTES", 0)
    add(sink, entries(400))
    sink.snapshot()

    def after(count, urls=URLS):
        return {url: 1000 * log + count * (url in urls) for log, url in enumerate(URLS)}

    assert sink.round_floors(after(100)) == after(0)
    assert sink.round_floors(after(200)) == after(200)
    # The other logs may be held back for good, by a replica.
    assert sink.round_floors(after(200, URLS[:1])) == after(200, URLS[:1])
    monkeypatch.setattr(LocalStore, "free_bytes", lambda self: 0)
    assert sink.round_floors(after(200)) == after(0)
    assert sink.round_floors(after(400)) == after(400)


def test_a_large_file_is_not_rewritten_for_a_small_log(sink, monkeypatch):
    monkeypatch.setattr(old_rows, "_SMALL_BYTES", 0)
    rows, small = entries(400), "https://small.example"
    add(sink, pa.concat_tables([rows, rows[:20].set_column(0, "source_url", [[small] * 20])]))
    sink.snapshot()
    assert sink.round_floors({small: 20, URLS[0]: 0}) == {small: 0, URLS[0]: 0}


def test_stripes_are_sized_by_stored_rows_and_leave_out_no_key(sink):
    backfill(sink, rows := entries(1500))
    optimize(sink)
    snapshot, wanted = sink.snapshot(), dict.fromkeys(URLS, IndexSet.spanning(0, 10**9))
    stripes = list(snapshot.stripes(wanted))
    assert (unite(*stripes), sum(map(count_keys, stripes))) == (wanted, count_keys(wanted))
    assert max(are_among(rows, keys).sum() for keys in stripes) <= 1000


def test_stripes_read_each_file_once_and_each_log_in_order(sink, groups_read):
    backfill(sink, rows := entries(1500))
    optimize(sink)
    add(sink, rows[:10].set_column(0, "source_url", [["https://alone.example"] * 10]))
    snapshot = sink.snapshot()
    alone, *stripes = snapshot.stripes(snapshot.coverage)
    assert alone == {"https://alone.example": IndexSet.spanning(0, 10)}
    assert (unite(*stripes), sum(map(count_keys, stripes))) == (keys_of(rows), len(rows))
    for url in URLS:
        edges = [edge for stripe in stripes for edge in stripe[url].bounds]
        assert edges == sorted(edges)
    groups_read.clear()
    assert in_order(rows for keys in stripes for rows in snapshot.scan(keys=keys)) == rows
    assert len(stripes) == 5
    assert len(groups_read) == len(set(groups_read))


def test_a_footer_that_cannot_place_its_keys_is_damage(sink):
    add(sink, entries(100))
    path = Path(*delta("ct").file_uris())
    path.write_bytes(path.read_bytes().replace(b"ctingest.row_groups", b"ctingest.row_grouqs"))
    with pytest.raises(Error, match=r"damaged .* which row group has each key"):
        list(sink.snapshot().scan(keys={URLS[0]: IndexSet.of([3])}))
