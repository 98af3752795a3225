"""A source of small rows, in which several logs have copies of the same items."""

import random
from collections import defaultdict
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctingest import CLUSTER_BY, CLUSTER_TIME, Progress
from ctingest_delta_sink.sink import DeltaSink
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from tests.support.tables import delta

URLS = [f"https://log{number}.example" for number in range(4)]
MINUTE = 60_000
SCHEMA = pa.schema(
    {
        "source_url": pa.string(),
        "cert_index": pa.int64(),
        "seen": pa.timestamp("us", "UTC"),
        "serial": pa.string(),
        "body": pa.binary(),
    },
    {CLUSTER_BY: b"absent,serial", CLUSTER_TIME: b"seen"},
)


def entries(count, *, every=1000, offsets=(0, 0, 0, 0), late=0.0, seed=0):
    """Each item is in 3 of the 4 logs. `offsets` are added to each log's timestamps."""
    rng, by_log = random.Random(seed), defaultdict(list)
    for number in range(count):
        item = {"serial": rng.randbytes(8).hex(), "body": rng.randbytes(400)}
        for log in rng.sample(range(4), 3):
            wait = rng.randrange(count * every) if rng.random() < late else rng.randrange(2000)
            by_log[log].append(item | {"seen": (number * every + offsets[log] + wait) * 1000})
    rows = [
        row | {"source_url": URLS[log], "cert_index": index}
        for log, own in sorted(by_log.items())
        for index, row in enumerate(sorted(own, key=lambda row: row["seen"]), 1000 * log)
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def open_sink(table="ct"):
    return closing(DeltaSink(OpenTable(locate(table), SCHEMA), None, SCHEMA))


def add(sink, *batches):
    writer = sink.writer()
    return sink.commit([writer.write(each) for each in batches])


def backfill(sink, rows, urls=URLS, size=300):
    """As `run` does, with one log in each file."""
    for url in urls:
        own = rows.filter(np.asarray(rows["source_url"]) == url)
        add(sink, *(own[at : at + size] for at in range(0, len(own), size)))


def optimize(sink, *, as_follower=False):
    return sink.optimize(Progress(""), lambda: None, None, as_follower)


def in_order(batches):
    rows = pa.concat_tables([SCHEMA.empty_table(), *batches], promote_options="permissive")
    return rows.sort_by([("source_url", "ascending"), ("cert_index", "ascending")])


def runs_per_item(paths=None):
    """It is 1 if the rows of every item are adjacent in one file."""
    files = [pq.read_table(uri)["serial"].to_numpy() for uri in paths or delta("ct").file_uris()]
    runs = sum(1 + (serials[1:] != serials[:-1]).sum() for serials in files)
    return runs / len(set(np.concatenate(files)))
