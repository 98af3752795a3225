"""A row as a message of the certstream protocol. What a table lacks is left out."""

import time
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
from pybase64 import b64encode_as_string

from ctingest_certificates.formatting import Row, name_parts
from ctingest_certificates.x509.certstream import leaf_fields
from ctingest_certificates.x509.columns import UNREAD_NAMES

# Clients index these keys without checking for them.
_NO_NAME = dict.fromkeys(("C", "CN", "L", "O", "OU", "ST", "email_address", "aggregated"))
_LEAF_COLUMNS = (
    *("serial_number", "not_before", "not_after", "fingerprint", "sha1", "sha256"),
    *("signature_algorithm", "is_ca"),
)
_COLUMNS = {
    *("source_url", "source_name", "cert_index", "cert_link", "update_type", "seen", "all_domains"),
    *("as_der", "chain", "subject_aggregated", "issuer_aggregated", *_LEAF_COLUMNS),
}
# The table's own additions to an issuer.
_PRIVATE_KEYS = ("spki_sha256", "leaf")


class Form(Enum):
    LITE = "lite"
    FULL = "full"
    DOMAINS = "domains"

    def needs(self, column: str) -> bool:
        if self is Form.DOMAINS:
            return column in ("source_url", "cert_index", "all_domains")
        return column in _COLUMNS and (self is Form.FULL or column != "chain")


def render(form: Form, row: Row, committed_at: float, cursor: str) -> str | None:
    """The row has `seen` in microseconds."""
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
    leaf = _leaf(row)
    if form is Form.FULL and row.get("as_der"):
        leaf["as_der"] = b64encode_as_string(row["as_der"])
    chain = row.get("chain")
    data = {
        "update_type": row.get("update_type"),
        "leaf_cert": leaf,
        "chain": None if chain is None else list(filter(None, map(_issuer, chain))),
        "cert_index": row["cert_index"],
        "cert_link": row.get("cert_link"),
        "seen": committed_at,
        "submission_timestamp": row.get("seen") and row["seen"] / 1e6,
        "source": {"name": row.get("source_name") or row["source_url"], "url": row["source_url"]},
    }
    return {key: value for key, value in data.items() if value is not None}


def _leaf(row: Row) -> dict[str, Any]:
    leaf = leaf_fields(row["as_der"]) if row.get("as_der") else {}
    if "subject" not in leaf:
        for key in ("subject", "issuer"):
            text = row.get(f"{key}_aggregated")
            leaf[key] = {**name_parts(text or ""), "aggregated": text}
        leaf |= {name: row[name] for name in _LEAF_COLUMNS if name in row}
        leaf |= {"extensions": {}, "all_domains": _names(row)}
    return _with_null_keys(leaf)


@lru_cache(maxsize=2048)
def _issuer(text: str | None) -> msgspec.Raw | None:
    try:
        fields = msgspec.json.decode(text or "", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):  # another program's may be anything
        return None
    fields = {key: value for key, value in fields.items() if key not in _PRIVATE_KEYS}
    return msgspec.Raw(msgspec.json.encode(_with_null_keys(fields))) if fields else None


def _with_null_keys(certificate: dict[str, Any]) -> dict[str, Any]:
    for key in ("subject", "issuer"):
        name = certificate.get(key)
        certificate[key] = _NO_NAME | (name if isinstance(name, dict) else {})
    return certificate
