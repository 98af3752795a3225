"""What `show` says of a certificate, from its DER or else from the stored columns."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa

from ctingest_certificates.batch.derived import COLUMNS
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import (
    Row,
    attribute_text,
    distinguished_name,
    pem_lines,
    usual_order,
    validity_text,
)
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import (
    read_certificate,
    read_time,
    split_tbs,
    validity_of,
)
from ctingest_certificates.x509.extensions import extensions_of, scts_of
from ctingest_certificates.x509.full_names import full_name
from ctingest_certificates.x509.issuers import colon_hex
from ctingest_certificates.x509.keys import curve_name
from ctingest_search.results import ChainCertificate, ShowResult

_TEXTS = (
    *("sha256", "sha1", "tbs_sha256", "spki_sha256", "subject_aggregated", "issuer_aggregated"),
    *("serial_number", "key_algorithm", "signature_algorithm"),
)
_LISTS, _DATES = ("all_domains", "ip_addresses"), ("not_before", "not_after")
DESCRIBED = (*_TEXTS, *_LISTS, *_DATES, "key_bits", "is_ca", "update_type", "as_der", "chain")
"""The columns that are read, as far as the table has them."""


def describe(row: Row) -> ShowResult:
    """All but the entries, from a row that has `as_der`."""
    as_der, chain = row["as_der"], row.get("chain") or []
    found = read_certificate(as_der)
    serial, _, issuer, validity, subject, *_ = split_tbs(found.tbs)
    times = (read_time(content, tag) for tag, content in validity_of(validity[1]))
    inputs = pa.table({"as_der": [as_der], "chain": pa.array([chain], pa.list_(pa.string()))})
    derived = {column.name: column.compute(inputs)[0].as_py() for column in COLUMNS}
    return ShowResult(
        sha256=colon_hex(hashlib.sha256(as_der).digest()),
        sha1=colon_hex(hashlib.sha1(as_der).digest()),
        tbs_sha256=derived["tbs_sha256"],
        spki_sha256=derived["spki_sha256"],
        is_precertificate=row.get("update_type") == PRECERT,
        subject=full_name(subject[1]),
        issuer=full_name(issuer[1]),
        subject_aggregated=found.subject.aggregated,
        issuer_aggregated=found.issuer.aggregated,
        all_domains=found.all_domains,
        ip_addresses=derived["ip_addresses"],
        serial_number=found.serial_number,
        negative_serial_number=_if_negative(*serial),
        not_before=found.not_before,
        not_after=found.not_after,
        unreadable_dates=[name for name, time in zip(_DATES, times, strict=True) if time is None],
        is_ca=found.is_ca,
        key_algorithm=derived["key_algorithm"],
        key_bits=derived["key_bits"],
        key_curve=curve_name(found.public_key),
        signature_algorithm=found.signature_algorithm,
        extensions=list(extensions_of(found)),
        scts=scts_of(found),
        chain=list(_chain_of(chain)),
        pem="".join(f"{line}\n" for line in pem_lines(as_der)),
        proved=None,
    )


def describe_stored(row: Row, fetch_error: str) -> ShowResult:
    """The same from the columns alone. What the table lacks is empty."""
    columns: Row = {
        **{name: row.get(name) or "" for name in _TEXTS},
        **{name: list(filter(None, row.get(name) or ())) for name in _LISTS},
        **{name: row.get(name) or 0 for name in (*_DATES, "key_bits")},
    }
    return ShowResult(
        **columns,
        is_precertificate=row.get("update_type") == PRECERT,
        subject=distinguished_name(columns["subject_aggregated"]),
        issuer=distinguished_name(columns["issuer_aggregated"]),
        unreadable_dates=[name for name in _DATES if not validity_text(columns[name])],
        is_ca=bool(row.get("is_ca")),
        extensions=[],
        scts=[],
        chain=list(_chain_of(row.get("chain") or [])),
        pem="",
        proved=None,
        fetch_error=fetch_error,
    )


def _if_negative(tag: int, content: bytes) -> str | None:
    number = int.from_bytes(content, signed=True)
    if tag != der.INTEGER or number >= 0:
        return None
    return "-" + (-number).to_bytes(len(content)).lstrip(b"\0").hex().upper()


def _chain_of(objects: Iterable[str]) -> Iterator[ChainCertificate]:
    """Another program's objects may lack anything, and ours may have only hints."""
    for text in objects:
        with suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
            issuer = json.loads(text)
            aggregated = issuer.get("subject", {}).get("aggregated")
            subject = _subject_of(issuer) or distinguished_name(str(aggregated)) or None
            yield ChainCertificate(aggregated and str(aggregated), str(issuer["sha256"]), subject)


def _subject_of(issuer: Row) -> str:
    """An issuer has its DER only under `--chain-der`, and otherwise six of its attributes."""
    with suppress(ValueError, TypeError, KeyError):
        return full_name(split_tbs(read_certificate(base64.b64decode(issuer["as_der"])).tbs)[4][1])
    attributes = usual_order(issuer.get("subject", {}))
    return ", ".join(attribute_text(key, str(value)) for key, value in attributes if value)
