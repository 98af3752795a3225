"""A large `names` table, which is quick to make since it needs no certificates."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.support.measure import ctingest
from benchmarks.support.names import Names
from benchmarks.support.traffic import Traffic
from ctingest_ct_source.schema import SCHEMA, schema_of
from ctingest_delta_sink.sink import DeltaSink
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable

_SECONDS, _BATCH = 5 * 86_400, 62_500


def write_names_table(path: Path, rows: int, names: Names, python: str = sys.executable) -> None:
    """Twelve logs over five days, written by the Delta sink, and optimized by that version."""
    traffic = Traffic(rows, rate=rows / _SECONDS)
    schema = schema_of(next(_batches(traffic, 0, names)).column_names)
    sink = DeltaSink(OpenTable(locate(str(path)), SCHEMA), None, schema)
    writer = sink.writer()
    for log in range(traffic.logs):
        batches = _batches(traffic, log, names)
        sink.commit([writer.write(batch.select(schema.names)) for batch in batches])
    sink.close()
    ctingest("optimize", "--table", path, "--vacuum", "--retention", 0, python=python)


def _batches(traffic: Traffic, log: int, names: Names) -> Iterator[pa.Table]:
    issuers = pa.array([f"/CN=R{n}/O=Example" for n in range(30)])
    for start in range(0, traffic.size(log), _BATCH):
        own = traffic.submissions[log][start : start + _BATCH]
        certificates, count = own["certificate"].astype(np.int64), len(own)
        issued = traffic.issued(certificates) // 1000
        times = pa.array(own["timestamp"].copy(), pa.timestamp("ms"))
        yield pa.table(
            {
                "source_url": pa.repeat(f"https://ct.example/log{log}", count),
                "cert_index": np.arange(start, start + count),
                "update_type": pc.if_else(
                    own["is_final"].copy(), "X509LogEntry", "PrecertLogEntry"
                ),
                "seen": times.cast(pa.timestamp("us", "UTC")),
                "seen_date": times.cast(pa.date32()).cast(pa.string()),
                "not_before": issued - 3600,
                "not_after": issued + 90 * 86_400,
                "issuer_aggregated": issuers.take(certificates**2 % 30),
                "all_domains": names.of(certificates),
                "ip_addresses": pa.repeat(pa.scalar([], pa.list_(pa.string())), count),
                "tbs_sha256": _hashes(certificates),
            }
        )


def _hashes(certificates: np.ndarray) -> pa.Array:
    """64 hex digits for each, which compress no better than a hash's."""
    words = certificates.astype(np.uint64)[:, None] * np.uint64(4) + np.arange(4, dtype=np.uint64)
    for _ in range(3):
        words = (words ^ (words >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    digits = pa.py_buffer(words.tobytes().hex().encode())
    return pa.Array.from_buffers(pa.binary(64), len(words), [None, digits]).cast(pa.string())
