"""Reading Delta tables, and writing them as another program would."""

import base64
import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from ctingest_ct_source.leaf import rebuild
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable

EARLIER_NAMES = (
    "seen,seen_date,update_type,all_domains,ip_addresses,issuer_aggregated,not_before,not_after"
)
"""The set `names` of release 0.2, with which nothing tells certificates apart."""


def delta(table):
    store = locate(str(table))
    return DeltaTable(store.delta_uri, storage_options=store.delta_options)


def open_table(table):
    """As ctingest sees it."""
    (found := OpenTable(locate(table), SCHEMA)).refresh()
    return found


def _read(table, columns=None):
    return pa.RecordBatchReader.from_stream(delta(table).scan(columns)).read_all()


def _in_order(found):
    return sorted(found.to_pylist(), key=lambda row: (row["source_url"], row["cert_index"]))


def rows(table, *columns):
    """The table's rows as dicts, in the order of their keys."""
    wanted = list({"source_url", "cert_index", *columns}) if columns else None
    return _in_order(_read(table, wanted))


def indexes(table, url=None):
    return [r["cert_index"] for r in rows(table, "cert_index") if url in (None, r["source_url"])]


def stored(table):
    """How many rows a table has, if it exists yet."""
    exists = locate(table).sizes([f"_delta_log/{0:020}.json"])
    return len(_read(table, ["cert_index"])) if exists else 0


def assert_equals_log(table, log):
    """The table has each entry of the log once, and each row gives the log's leaf back."""
    # Every column is read, so that a damaged one is noticed, but only these become objects.
    needed = ["source_url", "cert_index", "update_type", "seen", "cert_link", "as_der", "chain"]
    found = [row for row in _in_order(_read(table).select(needed)) if row["source_url"] == log.url]
    assert [row["cert_index"] for row in found] == list(range(log.first, log.size))
    assert [rebuild(row) for row in found] == [e.leaf for e in log.entries[: log.size - log.first]]


def write_foreign(table, keys, *, base64_der=False, nullable=True, mark="foreign"):
    """Append one unsorted file of `(source_url, cert_index)`, as certstream-server-rust would."""
    keys = list(keys)
    random.Random(0).shuffle(keys)
    blank = {pa.string(): mark, pa.int64(): 0, pa.bool_(): False, pa.list_(pa.string()): [mark]}
    template = {field.name: blank.get(field.type) for field in SCHEMA}
    template |= {"seen": datetime(2026, 6, 9, tzinfo=UTC), "seen_date": "2026-06-09"}
    template["as_der"] = base64.b64encode(b"der").decode() if base64_der else b"der"
    schema = pa.schema(
        pa.field(f.name, pa.string() if base64_der and f.name == "as_der" else f.type, nullable)
        for f in SCHEMA
    )
    data = [template | {"source_url": url, "cert_index": index} for url, index in keys]
    store = locate(str(table))
    write_deltalake(
        store.delta_uri if store.is_remote else table,
        pa.Table.from_pylist(data, schema),
        mode="append",
        partition_by=["seen_date"],
        storage_options=store.delta_options,
    )


def keys(url, numbers):
    return [(url, number) for number in numbers]


def forget_commits(table, *, before):
    """As a vacuum does, once they are old."""
    DeltaTable(table).create_checkpoint()
    for version in range(before):
        Path(table, f"_delta_log/{version:020}.json").unlink()


def data_files(table):
    return sorted(Path(table).glob("seen_date=*/*.parquet"))
