"""The 20 standard columns, the derived ones, and the named sets of them."""

from collections.abc import Collection

import pyarrow as pa

from ctingest import CLUSTER_BY, CLUSTER_TIME, PARTITION_BY
from ctingest_certificates.columns import DERIVED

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
    {
        PARTITION_BY: b"seen_date",
        # A precertificate shares the first three with its certificate.
        CLUSTER_BY: b"serial_number,tbs_sha256,all_domains,sha256,as_der",
        CLUSTER_TIME: b"seen",
    },
)
_IN_BOTH_SETS = ("ip_addresses", "tbs_sha256", "key_algorithm", "key_bits", "issuer_organization")
COLUMN_SETS = {
    "metadata": [*(n for n in _COLUMNS if n != "as_der"), "spki_sha256", *_IN_BOTH_SETS],
    "names": [
        *("seen", "seen_date", "update_type", "all_domains"),
        *("issuer_aggregated", "not_before", "not_after", *_IN_BOTH_SETS),
    ],
}

OWN_CHAIN = '"spki_sha256"|"leaf":'
"""A regular expression for the keys in `chain` that no other program writes."""

# Bytes a row in Parquet, from `python -m benchmarks.columns`. Any other column takes under 1.
_SIZES = {"as_der": 705, "all_domains": 17, "subject_aggregated": 13, "serial_number": 19}
_SIZES |= {"sha256": 46, "sha1": 29, "fingerprint": 29, "spki_sha256": 35, "tbs_sha256": 35}
_SIZES |= {"chain": 5, "seen": 3}


def schema_of(names: Collection[str]) -> pa.Schema:
    """Those of the names that are standard or derived columns."""
    kinds = (_COLUMNS | DERIVED).items()
    fields = (pa.field(name, kind, nullable=False) for name, kind in kinds if name in names)
    return pa.schema(fields, SCHEMA.metadata)


def bytes_per_row(names: Collection[str]) -> float:
    return sum(_SIZES.get(name, 0.5) for name in names)


def bytes_per_shared_row(names: Collection[str]) -> float:
    """With 6 entries to a certificate, a tenth of them late. Keys cost more once logs are mixed."""
    return bytes_per_row(names) * 0.365 + 2
