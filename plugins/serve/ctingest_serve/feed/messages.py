"""A row as a message of the certstream protocol. What a table lacks is left out."""

import time
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
from pybase64 import b64encode

from ctingest_certificates.batch.certstream import leaves_json
from ctingest_certificates.formatting import Row, name_parts, records
from ctingest_certificates.x509.certstream import leaf_fields, with_null_keys
from ctingest_certificates.x509.columns import UNREAD_NAMES

_SHARED_CHAIN = pa.list_(pa.dictionary(pa.int32(), pa.string()))
_LEAF_COLUMNS = (
    *("serial_number", "not_before", "not_after", "fingerprint", "sha1", "sha256"),
    *("signature_algorithm", "is_ca"),
)
_ENTRY_COLUMNS = ("source_url", "source_name", "cert_index", "cert_link", "update_type", "seen")
# They stand in for a certificate that is not stored, or cannot be read.
_STAND_INS = ("as_der", "all_domains", "subject_aggregated", "issuer_aggregated", *_LEAF_COLUMNS)
# The table's own additions to an issuer.
_PRIVATE_KEYS = ("spki_sha256", "leaf")


class Form(Enum):
    LITE = "lite"
    FULL = "full"
    DOMAINS = "domains"


def prepare(form: Form, rows: pa.Table) -> list[Row]:
    """The rows as `render` takes them. Parsing many certificates at once is much quicker."""

    def converted(*names: str) -> list[Row]:
        stored = [name for name in dict.fromkeys(names) if name in rows.column_names]
        return list(records(rows.select(stored).to_batches()))

    if form is Form.DOMAINS:
        return converted("source_url", "cert_index", "all_domains")
    leaves: list[bytes | None] = [None] * len(rows)
    if "as_der" in rows.column_names:
        leaves = leaves_json(rows["as_der"].cast(pa.binary()).fill_null(b"").combine_chunks())
    if form is Form.FULL and "chain" in rows.column_names and rows["chain"].type == _SHARED_CHAIN:
        chains = rows["chain"].cast(pa.list_(pa.string()))  # A dictionary is slow to convert.
        rows = rows.set_column(rows.column_names.index("chain"), "chain", chains)
    found = converted(
        *_ENTRY_COLUMNS,
        *(("as_der", "chain") if form is Form.FULL else ()),
        *(() if all(leaves) else _STAND_INS),
    )
    return [{**row, "leaf_json": leaf} for row, leaf in zip(found, leaves, strict=True)]


def render(form: Form, row: Row, committed_at: float, cursor: str) -> str | None:
    if form is not Form.DOMAINS:
        return _encode("certificate_update", _data(row, committed_at, form), cursor)
    return _encode("dns_entries", names, cursor) if (names := _names(row)) else None


def heartbeat(form: Form, cursor: str) -> str:
    """Its `data` is an entry with no names, since npm's client hands it over like any message."""
    now, blank = time.time(), {"source_url": "", "cert_index": -1}
    data = [] if form is Form.DOMAINS else _data(blank, now, form)
    message = {"message_type": "heartbeat", "timestamp": now, "data": data, "cursor": cursor}
    return msgspec.json.encode(message).decode()


def _encode(kind: str, data: object, cursor: str) -> str:
    return msgspec.json.encode({"message_type": kind, "data": data, "cursor": cursor}).decode()


def _names(row: Row) -> list[str]:
    return [name for name in row.get("all_domains") or () if name and name != UNREAD_NAMES]


def _data(row: Row, committed_at: float, form: Form) -> dict[str, object]:
    leaf = row.get("leaf_json") or _leaf_from_columns(row)
    if form is Form.FULL and row.get("as_der"):
        leaf = b'%s,"as_der":"%s"}' % (leaf[:-1], b64encode(row["as_der"]))
    chain = row.get("chain")
    data = {
        "update_type": row.get("update_type"),
        "leaf_cert": msgspec.Raw(leaf),
        "chain": None if chain is None else list(filter(None, map(_issuer, chain))),
        "cert_index": row["cert_index"],
        "cert_link": row.get("cert_link"),
        "seen": committed_at,
        "submission_timestamp": row.get("seen") and row["seen"] / 1e6,
        "source": {"name": row.get("source_name") or row["source_url"], "url": row["source_url"]},
    }
    return {key: value for key, value in data.items() if value is not None}


def _leaf_from_columns(row: Row) -> bytes:
    leaf = leaf_fields(row["as_der"]) if row.get("as_der") else {}
    for key in ("subject", "issuer"):
        text = row.get(f"{key}_aggregated")
        leaf[key] = {**name_parts(text or ""), "aggregated": text}
    leaf |= {name: row[name] for name in _LEAF_COLUMNS if name in row}
    leaf |= {"extensions": {}, "all_domains": _names(row)}
    return msgspec.json.encode(with_null_keys(leaf))


@lru_cache(maxsize=2048)
def _issuer(text: str | None) -> msgspec.Raw | None:
    try:
        fields = msgspec.json.decode(text or "", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):  # another program's may be anything
        return None
    fields = {key: value for key, value in fields.items() if key not in _PRIVATE_KEYS}
    return msgspec.Raw(msgspec.json.encode(with_null_keys(fields))) if fields else None
