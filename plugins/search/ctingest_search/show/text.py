"""The result of `show`, as text for a terminal."""

import re
import time
from collections.abc import Iterable, Iterator

from ctingest import wrap
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import time_text
from ctingest_certificates.patterns.names import to_unicode
from ctingest_certificates.x509.certificate import UNPARSED
from ctingest_search.results import ShowResult

_LABEL_WIDTH = 15
_ATTRIBUTE = re.compile(r'(?! )(?:"(?:\\.|[^"\\])*"|[^,"])+,?')


def text_lines(shown: ShowResult) -> Iterator[str]:
    if shown.signature_algorithm == UNPARSED:
        yield "This entry cannot be parsed as a certificate; --format der gives its bytes."
    else:
        yield from _summary(shown)
    yield from _field("SHA-256", [_plain_hex(shown.sha256)])
    yield from _field("SHA-1", [_plain_hex(shown.sha1)])
    yield from _field("TBS SHA-256", [shown.tbs_sha256])
    yield from _field("Key SHA-256", [shown.spki_sha256])
    yield from _field("Source", _source(shown).split())
    extensions = (
        [f"{each.name or each.oid}{' (critical)' * each.critical}:", *each.value.split(" ")]
        for each in shown.extensions
    )
    yield from _section("Extensions", extensions)
    scts = (
        [_utc(sct.timestamp / 1000), sct.log_name or "an unknown log", f"(ID {sct.log_id})"]
        for sct in shown.scts
    )
    yield from _section("Embedded SCTs", scts)
    chain = ([*_name(each.subject or "(unknown)"), _plain_hex(each.sha256)] for each in shown.chain)
    yield from _section("Chain", chain)
    entries = (
        [
            (each.seen or "")[:19].replace("T", " "),
            "precert" if each.update_type == PRECERT else "cert   ",
            f"entry {each.cert_index} of",
            f"{each.source_name}," if each.source_name else "",
            each.source_url,
        ]
        for each in shown.entries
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
    yield from _field("Subject", _name(shown.subject))
    yield from _field("Names", map(_with_unicode, shown.all_domains))
    yield from _field("Addresses", shown.ip_addresses)
    yield from _field("Issuer", _name(shown.issuer))
    start, end = (
        "an unknown date" if name in shown.unreadable_dates else f"{_utc(seconds)} UTC"
        for name, seconds in (("not_before", shown.not_before), ("not_after", shown.not_after))
    )
    has_expired = "not_after" not in shown.unreadable_dates and shown.not_after < time.time()
    yield from _field("Valid", [start, "to", end, "(expired)" if has_expired else ""])
    size = f"{shown.key_bits} bits" if shown.key_bits else ""
    curve = f"({shown.key_curve})" if shown.key_curve else ""
    yield from _field("Key", [shown.key_algorithm, size, curve])
    yield from _field("Signature", [shown.signature_algorithm])
    serial = [shown.serial_number]
    if shown.negative_serial_number:
        serial = [shown.negative_serial_number, f"(negative; its bytes are {shown.serial_number})"]
    yield from _field("Serial number", serial)


def _source(shown: ShowResult) -> str:
    if shown.fetch_error:
        return "only the table's columns, as no log served the certificate"
    if shown.proved is None:
        return ""
    proof = "proved against its signed head" if shown.proved else "NOT proved"
    doubt = "; it is only likely to be the same certificate" if shown.substitute_log else ""
    return f"fetched from {shown.substitute_log or 'the log'}, and {proof}{doubt}"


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


def _name(text: str) -> list[str]:
    """The attributes of a distinguished name, so that a line never breaks inside quotes."""
    return _ATTRIBUTE.findall(text)


def _with_unicode(name: str) -> str:
    return f"{name} ({to_unicode(name)})" if "xn--" in name.lower() else name


def _plain_hex(text: str) -> str:
    return text.replace(":", "").lower()


def _utc(seconds: float) -> str:
    return (time_text(seconds, "seconds") or "(no valid time)")[:19].replace("T", " ")
