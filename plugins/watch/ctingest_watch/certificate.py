"""A row of the table, as the rules see it."""

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import pyarrow as pa

from ctingest_certificates.formatting import name_parts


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
    def organization(self) -> str:
        """Its issuer's, which stays when a CA changes its intermediates."""
        return organization_of(self.issuer_aggregated)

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
    """For a lookalike, the rule that found it."""


def organization_of(issuer: str) -> str:
    return name_parts(issuer).get("O") or issuer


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
