"""Large tables whose names are made from real ones."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.support.corpus import corpus
from benchmarks.support.measure import ctingest
from ctingest_ct_source.schema import SCHEMA, schema_of
from ctingest_delta_sink.sink import DeltaSink
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_demo.certificates import MIDNIGHT

LARGE_DOMAIN, COPIES = "large-customer.com", 4
"""One certificate in 200 is under that domain. Each is in that many logs."""

_LOGS, _DAYS, _BATCH = 8, 5, 62_500
# A cut in the middle of the label before the last, or before a suffix such as com.ar.
_HALVES = re.compile(r"(.*?)([^.]+)((?:\.(?:com?|org|net|gov|edu))?\.[^.]+)")


class Names:
    """Joins the start of one real name to the end of another, as there are too few real ones."""

    def __init__(self, path: Path) -> None:
        parts = filter(
            None, map(_HALVES.fullmatch, gzip.decompress(path.read_bytes()).decode().split())
        )
        cuts = [
            (p[1] + p[2][: len(p[2]) // 2 + 1], p[2][len(p[2]) // 2 + 1 :] + p[3]) for p in parts
        ]
        self._starts, self._ends = map(pa.array, zip(*cuts, strict=True))

    def of(self, certificates: np.ndarray) -> pa.ListArray:
        """1.4 names for each, as in real logs. The same numbers give the same names."""
        mixed = certificates.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        start, end = ((mixed >> np.uint64(shift)) % np.uint64(len(self._ends)) for shift in (8, 36))
        first = pc.binary_join_element_wise(self._starts.take(start), self._ends.take(end), "")
        hosts = pc.binary_join_element_wise(pc.cast(certificates, pa.string()), LARGE_DOMAIN, ".")
        first = pc.if_else(certificates % 200 == 0, hosts, first)
        second = pc.binary_join_element_wise(
            pc.if_else(certificates % 2 == 0, "*", "mail"), first, "."
        )
        counts = 1 + (certificates % 5 < 2)
        rows = np.repeat(np.arange(len(counts)), counts)
        is_second = np.r_[False, np.diff(rows) == 0]
        names = pa.concat_arrays([first, second]).take(rows + is_second * len(counts))
        return pa.ListArray.from_arrays(np.r_[0, counts.cumsum()].astype(np.int32), names)


def write_names_table(path: Path, rows: int, names: Names) -> None:
    """Eight logs over five days, written by the Delta sink, and then optimized."""
    schema = schema_of(next(_batches(0, 1, names)).column_names)
    sink = DeltaSink(OpenTable(locate(str(path)), SCHEMA), None, schema)
    writer = sink.writer()
    for log in range(_LOGS):
        sink.commit(
            [
                writer.write(batch.select(schema.names))
                for batch in _batches(log, rows // _LOGS, names)
            ]
        )
    sink.close()
    ctingest("optimize", "--table", path, "--vacuum", "--retention", 0)


def write_full_table(path: Path, rows: int, names: Names) -> float:
    """Fetch logs of tiles on loopback, optimize the table, and return the fetches' CPU seconds."""
    count, cpu = rows // COPIES, 0.0
    (folder := path.with_name("logs")).mkdir()
    with corpus(count, folder, names.of(np.arange(count)).flatten().to_pylist()) as logs:
        for _ in range(COPIES):
            cpu += ctingest("run", "--log", logs.tiled.url, "--from", 0, "--table", path).cpu
            logs.tiled.__exit__()
            logs.tiled.__enter__()  # on a new port, so it is another log
    ctingest("optimize", "--table", path, "--vacuum", "--retention", 0)
    return cpu


def _batches(log: int, count: int, names: Names) -> Iterator[pa.Table]:
    rng, issuers = np.random.default_rng(log), pa.array([f"/CN=R{n}/O=Example" for n in range(30)])
    for start in range(0, count, _BATCH):
        indexes = np.arange(start, min(start + _BATCH, count))
        certificates = indexes + log // COPIES * count
        seen = (
            MIDNIGHT + indexes * (_DAYS * 86_390_000) // count + rng.integers(0, 2000, len(indexes))
        )
        times = pa.array(seen, pa.timestamp("ms"))
        yield pa.table(
            {
                "source_url": pa.repeat(f"https://ct.example/log{log}", len(indexes)),
                "cert_index": indexes,
                "update_type": pc.if_else(certificates % 7 < 3, "PrecertLogEntry", "X509LogEntry"),
                "seen": times.cast(pa.timestamp("us", "UTC")),
                "seen_date": times.cast(pa.date32()).cast(pa.string()),
                "not_before": seen // 1000 - 3600,
                "not_after": seen // 1000 + 90 * 86_400,
                "issuer_aggregated": issuers.take(rng.geometric(0.25, len(indexes)) % 30),
                "all_domains": names.of(certificates),
                "ip_addresses": pa.repeat(pa.scalar([], pa.list_(pa.string())), len(indexes)),
            }
        )
