"""The alert about a certificate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ctingest_certificates.formatting import short_name
from ctingest_certificates.patterns.names import to_unicode
from ctingest_watch.certificate import Certificate, Match
from ctingest_watch.messages.alert import Alert, first_few, quoted, time_text

RULES = {
    "other_suffix": "the same name with another suffix",
    "confusable": "confusable characters",
    "typo": "one typing slip",
    "contains": "the brand as part of another name",
}


@dataclass(frozen=True)
class Novelty:
    """How a certificate's matched names differ from those of the earlier certificates."""

    new_names: Sequence[str] = ()
    earlier_issuers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each known name that this issuing organisation has not had, those that have."""
    is_provisional: bool = False
    """Whether some earlier entries are still to be read."""


def about_certificate(found: Certificate, matches: Sequence[Match], novelty: Novelty) -> Alert:
    """With no matches, it says that the entry could not be parsed."""
    is_match = any(match.rule is None for match in matches)
    reason = "match" if is_match else "lookalike" if matches else "unparsed"
    matched = list(dict.fromkeys(match.name for match in matches if match.name))
    body = {
        "id": found.identity,
        "text": _text(found, matches, novelty),
        "reason": reason,
        "watch_items": list(dict.fromkeys(match.item for match in matches)),
        "matched": matched,
        "matched_unicode": list(map(to_unicode, matched)),
        "new_names": list(novelty.new_names),
        "earlier_issuers": dict(novelty.earlier_issuers),
        "is_provisional": novelty.is_provisional,
        "lookalikes": [
            {"name": name, "watch_item": item, "rule": rule} for item, name, rule in matches if rule
        ],
        "dns_names": found.all_domains,
        "ip_addresses": found.ip_addresses,
        "issuer": found.issuer_aggregated,
        "subject": found.subject_aggregated,
        "serial_number": found.serial_number,
        "not_before": time_text(found.not_before),
        "not_after": time_text(found.not_after),
        "tbs_sha256": found.tbs_sha256,
        "cert_sha256": found.fingerprint,
        "pubkey_sha256": found.spki_sha256,
        "is_precertificate": found.update_type == "PrecertLogEntry",
        "source_url": found.source_url,
        "cert_index": found.cert_index,
    }
    return Alert(body, found.as_der)


def certificate_of(alert: Alert) -> Certificate:
    """The certificate that an alert is about."""
    times = (alert[key] for key in ("not_before", "not_after"))
    start, end = (int(datetime.fromisoformat(t).timestamp()) if t else None for t in times)
    return Certificate(
        alert["source_url"],
        alert["cert_index"],
        update_type="PrecertLogEntry" if alert["is_precertificate"] else "",
        all_domains=alert["dns_names"],
        ip_addresses=alert["ip_addresses"],
        issuer_aggregated=alert["issuer"],
        subject_aggregated=alert["subject"],
        serial_number=alert["serial_number"],
        not_before=start,
        not_after=end,
        sha256=alert["cert_sha256"],
        tbs_sha256=alert["tbs_sha256"],
        spki_sha256=alert["pubkey_sha256"],
        as_der=alert.as_der,
    )


def _text(found: Certificate, matches: Sequence[Match], novelty: Novelty) -> str:
    place = f"entry {found.cert_index} of {found.source_url}"
    if not matches:
        return f"An entry cannot be parsed, and could hide a name: {place}"
    new = set(novelty.new_names)

    def rank(match: Match) -> tuple[bool, ...]:
        is_known = match.name not in new
        return is_known, match.name not in novelty.earlier_issuers, match.rule is not None

    by_name: dict[str, Match] = {}
    for match in sorted(matches, key=rank):
        by_name.setdefault(match.name, match)
    names = first_few(list(map(_phrase, by_name.values())))
    issuer = short_name(found.issuer_aggregated)
    by = f", issued by {quoted(issuer)}" if issuer else ""
    return f"{_lead(novelty, len(by_name))}Certificate for {names}{by}: {place}"


def _lead(novelty: Novelty, names: int) -> str:
    """What is new, which names the names only if the certificate has others too."""
    new, moved, sentences = novelty.new_names, list(novelty.earlier_issuers), []

    def sentence(what: str, which: Sequence[str], after: str = "") -> str:
        so_far = " so far" if novelty.is_provisional else ""
        listed = f" {first_few(list(map(quoted, which)))}" if len(which) < names else ""
        return f"{what}{listed}{so_far}{after}. "

    if new:
        sentences.append(sentence("New names" if new[1:] else "New name", new))
    if moved:
        issuers = dict.fromkeys(name for each in novelty.earlier_issuers.values() for name in each)
        before = f" (earlier: {first_few(list(map(quoted, issuers)))})"
        what = "New CA for the known names" if moved[1:] else "New CA for the known name"
        sentences.append(sentence(what, moved, before))
    return "".join(sentences)


def _phrase(match: Match) -> str:
    name = quoted(match.name) if match.name else "no name"
    if "xn--" in match.name.lower():
        name += f" = {quoted(to_unicode(match.name))}"
    if match.rule:
        return f"{name} (looks like {match.item[1:]}: {RULES[match.rule]})"
    return f"{name} (matches {match.item})"
