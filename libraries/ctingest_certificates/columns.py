"""The values of the column `update_type`, and the types of the derived columns."""

import pyarrow as pa

X509, PRECERT, UNKNOWN = "X509LogEntry", "PrecertLogEntry", "UnknownLogEntry"

DERIVED = {
    "ip_addresses": pa.list_(pa.string()),
    "spki_sha256": pa.string(),
    "tbs_sha256": pa.string(),
    "key_algorithm": pa.string(),
    "key_bits": pa.int64(),
    "issuer_organization": pa.string(),
}
