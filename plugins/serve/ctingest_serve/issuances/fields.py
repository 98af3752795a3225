"""An issuance in Cert Spotter's form."""

import base64
import json
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from ctingest.jobs import Job
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import Row, distinguished_name, name_parts, validity_text
from ctingest_certificates.patterns.keys import network_of
from ctingest_certificates.x509.certificate import read_certificate
from ctingest_certificates.x509.columns import UNREAD_NAMES
from ctingest_certificates.x509.keys import curve_name
from ctingest_search.conditions import require

Expansion = Literal[
    "dns_names", "issuer", "pubkey", "cert_der", "cert", "revocation", "problem_reporting"
]

_ALWAYS = ("tbs_sha256", "sha256", "spki_sha256", "not_before", "not_after", "update_type")
# The columns that an expansion needs, and those that it reads if the table has them.
_COLUMNS = {
    "dns_names": (["all_domains"], []),
    "issuer": (["issuer_aggregated"], ["chain"]),
    "pubkey": (["key_algorithm", "key_bits"], ["as_der"]),
    "cert_der": (["as_der"], []),
    "cert": (["as_der", "update_type"], []),
}


class Issuer(Struct):
    """`friendly_name` is its organisation, or else its common name."""

    friendly_name: str
    name: str
    pubkey_sha256: str | None


class PublicKey(Struct):
    type: str | None
    bit_length: int | None
    curve: str | None


class EncodedCertificate(Struct):
    """`data` is the DER, in base64."""

    type: Literal["cert", "precert"]
    sha256: str | None
    data: str


class Revocation(Struct):
    """The logs say nothing of revocation."""

    time: None = None
    reason: None = None
    checked_at: None = None


class Issuance(Struct):
    """A certificate, together with its precertificate. What the table lacks is null."""

    id: str
    tbs_sha256: str | None
    cert_sha256: str | None
    pubkey_sha256: str | None
    not_before: str | None
    not_after: str | None
    revoked: None
    dns_names: list[str] | UnsetType = UNSET
    issuer: Issuer | UnsetType = UNSET
    pubkey: PublicKey | UnsetType = UNSET
    cert_der: str | UnsetType = UNSET
    cert: EncodedCertificate | UnsetType = UNSET
    revocation: Revocation | UnsetType = UNSET
    problem_reporting: UnsetType | None = UNSET


def columns_for(expand: Collection[Expansion], job: Job) -> list[str]:
    """Raises `UsageError` if the table cannot give one of the expansions."""
    columns = list(_ALWAYS)
    for name in expand:
        needed, optional = _COLUMNS.get(name, ([], []))
        require(job, needed, f"expand={name}")
        columns += [*needed, *optional]
    return [name for name in dict.fromkeys(columns) if job.recipe_for(name)]


def issuance_of(row: Row, identifier: str, expand: Collection[Expansion]) -> Issuance:
    found = Issuance(
        id=identifier,
        tbs_sha256=_hex(row["tbs_sha256"]),
        cert_sha256=_hex(row.get("sha256")),
        pubkey_sha256=_hex(row.get("spki_sha256")),
        not_before=_time(row.get("not_before")),
        not_after=_time(row["not_after"]),
        revoked=None,
    )
    if "dns_names" in expand:
        found.dns_names = _dns_names(row)
    if "issuer" in expand:
        found.issuer = _issuer(row)
    if "pubkey" in expand:
        found.pubkey = PublicKey(row["key_algorithm"], row["key_bits"] or None, _curve(row))
    if "cert_der" in expand:
        found.cert_der = _base64(row)
    if "cert" in expand:
        is_final = row["update_type"] != PRECERT
        found.cert = EncodedCertificate(
            "cert" if is_final else "precert", found.cert_sha256, _base64(row)
        )
    if "revocation" in expand:
        found.revocation = Revocation()
    if "problem_reporting" in expand:
        found.problem_reporting = None
    return found


def _dns_names(row: Row) -> list[str]:
    """A common name may also be a person's name or an address."""
    names = {name.lower() for name in row["all_domains"] if name and name != UNREAD_NAMES}
    return sorted(name for name in names if " " not in name.strip() and not network_of(name))


def _issuer(row: Row) -> Issuer:
    aggregated, key = row["issuer_aggregated"] or "", None
    # Another program's chain may lack anything.
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        first = json.loads(row["chain"][0])
        # A precertificate may have been signed with another key than its issuer's.
        key = _hex(first.get("leaf", {}).get("issuer_key_hash") or first["spki_sha256"])
    parts = name_parts(aggregated)
    return Issuer(parts.get("O") or parts.get("CN", ""), distinguished_name(aggregated), key)


def _curve(row: Row) -> str | None:
    if row["key_algorithm"] == "ecdsa" and row.get("as_der"):
        return curve_name(read_certificate(row["as_der"]).public_key)
    return None


def _base64(row: Row) -> str:
    return base64.b64encode(row["as_der"] or b"").decode()


def _hex(text: str | None) -> str | None:
    return text.replace(":", "").replace(" ", "").lower() if text else None


def _time(seconds: int | None) -> str | None:
    return f"{text[:19]}Z" if (text := validity_text(seconds)) else None
