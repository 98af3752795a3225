"""What an alert says."""

import hashlib
import json
import re
import ssl
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from ctingest import counted
from ctingest_certificates.formatting import short_name
from ctingest_certificates.patterns.names import to_unicode

Body = dict[str, Any]
"""An alert as it is sent, in JSON's types."""

RULES = {
    "other_suffix": "the same name with another suffix",
    "confusable": "confusable characters",
    "typo": "one typing slip",
    "contains": "the brand as part of another name",
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SHOWN, _LONGEST_QUOTE, _LINES_IN_A_DIGEST = 3, 120, 20
# These could end the quotation, or be markup within it.
_UNSAFE = "`<>&@"
# Chat programs link a domain or a URL even within backticks. Browsers take all four dots as one.
_MAKES_A_LINK = re.compile(r"[.\u3002\uff0e\uff61](?=\w|[^ -~])|:(?=//)")
_ABRIDGED_ITEMS, _ABRIDGED_CHARACTERS = 10, 256


class Certificate(msgspec.Struct, frozen=True):
    """A row. A column that the table lacks has its default."""

    source_url: str
    cert_index: int
    update_type: str = ""
    all_domains: list[str] = []
    ip_addresses: list[str] = []
    issuer_aggregated: str = ""
    subject_aggregated: str = ""
    serial_number: str = ""
    not_before: int | None = None
    not_after: int | None = None
    sha256: str = ""
    tbs_sha256: str = ""
    spki_sha256: str = ""
    as_der: bytes = b""
    is_ca: bool = False
    seen: int = 0
    lacks_names: bool = False
    """Whether the entry may have a name that the row does not. This is not a column."""

    @property
    def is_unparsed(self) -> bool:
        return self.lacks_names or self.not_after == 0

    @property
    def fingerprint(self) -> str:
        if self.as_der:
            return hashlib.sha256(self.as_der).hexdigest()
        return self.sha256.replace(":", "").lower()

    @property
    def identity(self) -> str:
        """Equal for two rows only if they are one certificate, as far as the table shows.

        A precertificate and its final form have the same `tbs_sha256`, and so alert once.
        """
        # An entry that cannot be parsed may differ from another in the part that was not read.
        if known := ("" if self.is_unparsed else self.tbs_sha256) or self.fingerprint:
            return known
        # The position is not enough, since another history of the log has another entry there.
        entry = self.source_url, self.cert_index, self.seen, self.not_before, self.not_after
        texts = self.all_domains, self.ip_addresses, self.issuer_aggregated, self.serial_number
        return hashlib.sha256(json.dumps([entry, texts]).encode()).hexdigest()


COLUMNS = [name for name in Certificate.__struct_fields__ if name != "lacks_names"]


class Match(NamedTuple):
    item: str
    name: str
    rule: str | None = None
    """For a lookalike, one of `RULES`."""


@dataclass(frozen=True)
class Alert:
    body: Body
    as_der: bytes = b""
    """For a script. It is empty if the table has no certificates."""

    @property
    def id(self) -> str:
        return str(self.body["id"])

    def with_id(self, identity: str) -> "Alert":
        return Alert(self.body | {"id": identity}, self.as_der)

    @property
    def pem(self) -> str:
        return ssl.DER_cert_to_PEM_cert(self.as_der) if self.as_der else ""


def certificates_in(rows: pa.Table) -> Iterator[Certificate]:
    """Another program's table may have nulls anywhere."""
    columns = {name: rows[name] for name in COLUMNS if name in rows.column_names}
    if "seen" in columns:
        columns["seen"] = columns["seen"].cast(pa.int64())
    for row in pa.table(columns).to_pylist():
        if "not_after" in row:
            row["not_after"] = row["not_after"] or 0
        for name in row.keys() & {"all_domains", "ip_addresses"}:
            row[name] = list(filter(None, row[name] or ()))
        yield Certificate(**{name: value for name, value in row.items() if value is not None})


def certificate_of(alert: Alert) -> Certificate:
    """The certificate that an alert is about."""
    body = alert.body
    times = (body[key] for key in ("not_before", "not_after"))
    start, end = (int(datetime.fromisoformat(t).timestamp()) if t else None for t in times)
    return Certificate(
        body["source_url"],
        body["cert_index"],
        update_type="PrecertLogEntry" if body["is_precertificate"] else "",
        all_domains=body["dns_names"],
        ip_addresses=body["ip_addresses"],
        issuer_aggregated=body["issuer"],
        subject_aggregated=body["subject"],
        serial_number=body["serial_number"],
        not_before=start,
        not_after=end,
        sha256=body["cert_sha256"],
        tbs_sha256=body["tbs_sha256"],
        spki_sha256=body["pubkey_sha256"],
        as_der=alert.as_der,
    )


def about_certificate(found: Certificate, matches: Sequence[Match], silenced: str | None) -> Alert:
    """With no matches, it says that the entry could not be parsed."""
    is_match = any(match.rule is None for match in matches)
    reason = "match" if is_match else "lookalike" if matches else "unparsed"
    matched = list(dict.fromkeys(match.name for match in matches if match.name))
    body = {
        "id": found.identity,
        "text": _text(found, matches),
        "reason": reason,
        "watch_items": list(dict.fromkeys(match.item for match in matches)),
        "matched": matched,
        "matched_unicode": list(map(to_unicode, matched)),
        "lookalikes": [
            {"name": name, "watch_item": item, "rule": rule} for item, name, rule in matches if rule
        ],
        "dns_names": found.all_domains,
        "ip_addresses": found.ip_addresses,
        "issuer": found.issuer_aggregated,
        "subject": found.subject_aggregated,
        "serial_number": found.serial_number,
        "not_before": _time(found.not_before),
        "not_after": _time(found.not_after),
        "tbs_sha256": found.tbs_sha256,
        "cert_sha256": found.fingerprint,
        "pubkey_sha256": found.spki_sha256,
        "is_precertificate": found.update_type == "PrecertLogEntry",
        "source_url": found.source_url,
        "cert_index": found.cert_index,
    }
    return Alert(body | {"silenced_by": silenced} if silenced else body, found.as_der)


def notice(reason: str, text: str, source_url: str) -> Alert:
    """An alert that is not about a certificate."""
    return Alert({"id": uuid.uuid4().hex, "text": text, "reason": reason, "source_url": source_url})


def digest(alerts: Sequence[Alert]) -> Alert:
    identity = hashlib.sha256(" ".join(alert.id for alert in alerts).encode()).hexdigest()
    bodies = [alert.body for alert in alerts]
    text = _digest_text(bodies, _LINES_IN_A_DIGEST)
    return Alert({"id": identity, "text": text, "reason": "digest", "alerts": bodies})


def _digest_text(bodies: Sequence[Body], shown: int) -> str:
    lines = [f"{counted(len(bodies), 'alert')} from ctingest:"]
    lines += [body["text"] for body in bodies[:shown]]
    if len(bodies) > shown:
        lines.append(f"and {len(bodies) - shown} more; see `ctingest watch --list`")
    return "\n".join(lines)


def text_within(alert: Alert, limit: int) -> str:
    """The alert's text in at most that many characters. A digest lists fewer of its alerts."""
    text, shown = str(alert.body["text"]), _LINES_IN_A_DIGEST
    while "alerts" in alert.body and shown and len(text) > limit:
        text = _digest_text(alert.body["alerts"], shown := shown - 1)
    if len(text) <= limit:
        return text
    start = text[: limit - len("...`")]
    return f"{start}..." + "`" * (start.count("`") % 2)


def abridged(alert: Alert) -> Body:
    """For a receiver that refuses a large body: a certificate can have megabytes of names."""

    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: short(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(short, value[:_ABRIDGED_ITEMS]))
        return value[:_ABRIDGED_CHARACTERS] if isinstance(value, str) else value

    body: Body = short(alert.body) | {"text": alert.body["text"]}
    return body if body == alert.body else body | {"is_abridged": True}


def quoted(text: str, longest: int = _LONGEST_QUOTE) -> str:
    """Untrusted text on one line, in a form that chat programs neither format nor link."""

    def escaped(c: str) -> str:
        return f"\\x{ord(c):02x}" if c in _UNSAFE else c if c.isprintable() else ascii(c)[1:-1]

    def shortened(text: str) -> str:
        """The end of a name says whose it is."""
        half = longest // 2
        return text if len(text) <= longest else f"{text[:half]} ... {text[-half:]}"

    # It is shortened twice, since an escape has up to ten characters.
    safe = shortened("".join(map(escaped, shortened(text))))
    return "`" + _MAKES_A_LINK.sub(r"[\g<0>]", safe) + "`"


def _text(found: Certificate, matches: Sequence[Match]) -> str:
    place = f"entry {found.cert_index} of {found.source_url}"
    if not matches:
        return f"An entry cannot be parsed, and could hide a name: {place}"
    by_name: dict[str, Match] = {}
    for match in sorted(matches, key=lambda match: match.rule is not None):
        by_name.setdefault(match.name, match)
    phrases = list(map(_phrase, by_name.values()))
    if len(phrases) > _SHOWN:
        phrases[_SHOWN:] = [f"and {len(phrases) - _SHOWN} more"]
    issuer = short_name(found.issuer_aggregated)
    by = f", issued by {quoted(issuer)}" if issuer else ""
    return f"Certificate for {', '.join(phrases)}{by}: {place}"


def _phrase(match: Match) -> str:
    name = quoted(match.name) if match.name else "no name"
    if "xn--" in match.name.lower():
        name += f" = {quoted(to_unicode(match.name))}"
    if match.rule:
        return f"{name} (looks like {match.item[1:]}: {RULES[match.rule]})"
    return f"{name} (matches {match.item})"


def _time(seconds: int | None) -> str:
    with suppress(OverflowError):
        if seconds:
            return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")
    return ""
