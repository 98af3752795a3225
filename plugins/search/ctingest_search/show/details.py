"""What `show` says of a certificate, as data and as text."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa

from ctingest import wrap
from ctingest_certificates.batch.derived import COLUMNS
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import Row, pem_lines, time_text
from ctingest_certificates.patterns.names import to_unicode
from ctingest_certificates.x509.certificate import UNPARSED, read_certificate
from ctingest_certificates.x509.extensions import extensions_of, scts_of
from ctingest_certificates.x509.issuers import colon_hex
from ctingest_search.results import ChainCertificate, ShowResult

_LABEL_WIDTH = 15
_PROOFS = {
    True: "fetched from the log, and proved against its signed head",
    False: "fetched from the log, and NOT proved",
}


def describe(row: Row, is_proved: bool | None) -> ShowResult:
    """All but the entries, from a row that has `as_der`."""
    as_der, chain = row["as_der"], row.get("chain") or []
    found = read_certificate(as_der)
    inputs = pa.table({"as_der": [as_der], "chain": pa.array([chain], pa.list_(pa.string()))})
    derived = {column.name: column.compute(inputs)[0].as_py() for column in COLUMNS}
    return ShowResult(
        sha256=colon_hex(hashlib.sha256(as_der).digest()),
        sha1=colon_hex(hashlib.sha1(as_der).digest()),
        tbs_sha256=derived["tbs_sha256"],
        spki_sha256=derived["spki_sha256"],
        is_precertificate=row.get("update_type") == PRECERT,
        subject_aggregated=found.subject.aggregated,
        issuer_aggregated=found.issuer.aggregated,
        all_domains=found.all_domains,
        ip_addresses=derived["ip_addresses"],
        serial_number=found.serial_number,
        not_before=found.not_before,
        not_after=found.not_after,
        is_ca=found.is_ca,
        key_algorithm=derived["key_algorithm"],
        key_bits=derived["key_bits"],
        signature_algorithm=found.signature_algorithm,
        extensions=list(extensions_of(found)),
        scts=scts_of(found),
        chain=list(_chain_of(chain)),
        pem="".join(f"{line}\n" for line in pem_lines(as_der)),
        proved=is_proved,
    )


def text_lines(shown: ShowResult) -> Iterator[str]:
    if shown.signature_algorithm == UNPARSED:
        yield "This entry cannot be parsed as a certificate; --format der gives its bytes."
    else:
        yield from _summary(shown)
    yield from _field("SHA-256", [shown.sha256.replace(":", "").lower()])
    yield from _field("SHA-1", [shown.sha1.replace(":", "").lower()])
    yield from _field("TBS SHA-256", [shown.tbs_sha256])
    yield from _field("Key SHA-256", [shown.spki_sha256])
    if shown.proved is not None:
        yield from _field("Source", _PROOFS[shown.proved].split())
    extensions = (
        [f"{each.name or each.oid}{' (critical)' * each.critical}:", *each.value.split(" ")]
        for each in shown.extensions
    )
    yield from _section("Extensions", extensions)
    yield from _section(
        "Embedded SCTs",
        ([_utc(s.timestamp, "milliseconds"), f"log {s.log_id}"] for s in shown.scts),
    )
    yield from _section(
        "Chain",
        (
            [c.subject_aggregated or "(unknown)", c.sha256.replace(":", "").lower()]
            for c in shown.chain
        ),
    )
    entries = (
        [
            (e.seen or "")[:19].replace("T", " "),
            "precert" if e.update_type == PRECERT else "cert   ",
            f"entry {e.cert_index} of",
            e.source_url,
        ]
        for e in shown.entries
    )
    yield from _section("Log entries", entries)
    if shown.matched_by != ["tbs_sha256"]:
        how = "Any other entries of it cannot be recognised by what the table has."
        if shown.matched_by:
            how = f"These have the same {', '.join(shown.matched_by)}; that is no proof."
        yield from wrap(how.split(), indent="  ")


def _summary(shown: ShowResult) -> Iterator[str]:
    kind = "precertificate" if shown.is_precertificate else "certificate"
    yield from _field("Kind", [f"CA {kind}" if shown.is_ca else kind])
    yield from _field("Subject", [shown.subject_aggregated])
    yield from _field("Names", map(_with_unicode, shown.all_domains))
    yield from _field("Addresses", shown.ip_addresses)
    yield from _field("Issuer", [shown.issuer_aggregated])
    start, end = (_utc(time, "seconds") for time in (shown.not_before, shown.not_after))
    has_expired = shown.not_after < datetime.now(UTC).timestamp()
    yield from _field("Valid", [start, "to", f"{end} UTC", "(expired)" if has_expired else ""])
    yield from _field(
        "Key", [shown.key_algorithm, f"{shown.key_bits} bits" if shown.key_bits else ""]
    )
    yield from _field("Signature", [shown.signature_algorithm])
    yield from _field("Serial number", [shown.serial_number])


def _field(label: str, words: Iterable[str]) -> Iterator[str]:
    """Nothing if there are no words. A word too long for the line gets one without the indent."""
    indent = " " * _LABEL_WIDTH
    for number, line in enumerate(wrap(filter(None, words), indent)):
        yield line if number else label.ljust(_LABEL_WIDTH) + line.removeprefix(indent)


def _section(title: str, items: Iterable[list[str]]) -> Iterator[str]:
    for number, words in enumerate(items):
        if not number:
            yield from ("", title)
        first, *rest = wrap(filter(None, words), indent="    ")
        yield from (first.removeprefix("  "), *rest)


def _with_unicode(name: str) -> str:
    return f"{name} ({to_unicode(name)})" if "xn--" in name.lower() else name


def _utc(since_epoch: int, unit: str) -> str:
    return (time_text(since_epoch, unit) or "(no valid time)")[:19].replace("T", " ")


def _chain_of(objects: Iterable[str]) -> Iterator[ChainCertificate]:
    """Another program's objects may lack anything, and ours may have only hints."""
    for text in objects:
        with suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
            issuer = json.loads(text)
            subject = issuer.get("subject", {}).get("aggregated")
            yield ChainCertificate(subject and str(subject), str(issuer["sha256"]))
