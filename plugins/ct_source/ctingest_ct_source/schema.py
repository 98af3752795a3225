"""The table's 20 columns."""

import pyarrow as pa

from ctingest import PARTITION_BY

_COLUMNS = {
    "cert_index": pa.int64(),
    "update_type": pa.string(),
    "seen": pa.timestamp("us", "UTC"),
    "seen_date": pa.string(),
    "source_name": pa.string(),
    "source_url": pa.string(),
    "cert_link": pa.string(),
    "serial_number": pa.string(),
    "fingerprint": pa.string(),
    "sha256": pa.string(),
    "sha1": pa.string(),
    "not_before": pa.int64(),
    "not_after": pa.int64(),
    "is_ca": pa.bool_(),
    "signature_algorithm": pa.string(),
    "subject_aggregated": pa.string(),
    "issuer_aggregated": pa.string(),
    "all_domains": pa.list_(pa.string()),
    "as_der": pa.binary(),
    "chain": pa.list_(pa.string()),
}

SCHEMA = pa.schema(
    [pa.field(name, kind, nullable=False) for name, kind in _COLUMNS.items()],
    {PARTITION_BY: b"seen_date"},
)
