"""What `Client.search`, `Client.show` and `Client.index` return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from ctingest_certificates.formatting import records
from ctingest_certificates.x509.extensions import Extension, Sct
from ctingest_search import formats

__all__ = [
    "ChainCertificate",
    "Extension",
    "IndexResult",
    "LogPosition",
    "NamesResult",
    "Sct",
    "SearchResult",
    "SearchedRange",
    "SeenName",
    "ShowResult",
]


@dataclass(frozen=True)
class SearchedRange:
    """The range of one log that was searched."""

    source_url: str
    """The log."""
    start: int
    """The lowest stored index."""
    stop: int
    """One past the highest stored index."""
    missing: int
    """Entries in the range that are not stored, and so were not searched."""
    floor: int = 0
    """Where the log's kept range starts. `--keep` has given up the entries below it."""


@dataclass(frozen=True)
class SearchResult:
    """The result of `search`."""

    rows: pa.Table
    """The matching rows, newest first. A column that the table lacks is null."""
    complete: bool
    """False if there are gaps, or the search names a time or a log that the table lacks."""
    logs: list[SearchedRange]
    """The range that was searched in each log."""
    filters: dict[str, object]
    """The settings that narrowed the search, from any source."""
    version: int | None = None
    """The version of the table that was searched, if it has versions."""
    covers_since: str | None = None
    """The time from which the table holds each log, or None if it holds all from their start."""
    covers: str = ""
    """The same for people, such as "Covers 31 logs since 3 March"."""
    shortfalls: list[str] = field(default_factory=list)
    """The reasons for which `complete` is false, for people."""

    @cached_property
    def results(self) -> list[dict[str, Any]]:
        """The rows as `--json` prints them."""
        return [formats.as_json(row) for row in records(self.rows.to_batches())]


@dataclass(frozen=True)
class SeenName:
    """A name or an address, and when the table's entries with it were logged, in ISO 8601."""

    name: str
    """In lower case."""
    first_seen: str | None
    """The time of the first entry, or None if none has a time."""
    last_seen: str | None
    """The time of the last."""


@dataclass(frozen=True)
class NamesResult:
    """The result of `search` with `format="names"`."""

    names: list[str] | list[SeenName]
    """The names that matched, in lower case, each once, sorted.

    With `new_since` and `details`, each is a `SeenName`.
    """
    complete: bool
    """As in `SearchResult`."""
    logs: list[SearchedRange]
    """As in `SearchResult`."""
    filters: dict[str, object]
    """As in `SearchResult`."""
    version: int | None = None
    """As in `SearchResult`."""
    covers_since: str | None = None
    """As in `SearchResult`."""
    covers: str = ""
    """As in `SearchResult`."""
    shortfalls: list[str] = field(default_factory=list)
    """As in `SearchResult`."""


@dataclass(frozen=True)
class IndexResult:
    """The result of `index`. After `--drop`, all is empty."""

    added: int = 0
    """The rows that this command indexed."""
    rows: int = 0
    """The rows that the index has."""
    unindexed: int = 0
    """The keys that it leaves to a scan, because another program may have repeated them."""
    bytes: int = 0
    """The size of its files."""
    segments: int = 0
    """The sorted runs, each of which a lookup reads."""
    columns: list[str] = field(default_factory=list)
    """The columns that it has."""


@dataclass(frozen=True)
class ChainCertificate:
    """An issuer, as the log gives it."""

    subject_aggregated: str | None
    """None if it could not be fetched or parsed."""
    sha256: str
    """Its fingerprint."""
    subject: str | None = None
    """As in `ShowResult`. It has every attribute only if the table was filled with `chain_der`."""


@dataclass(frozen=True)
class LogPosition:
    """An entry that holds a certificate or its precertificate. What the table lacks is None."""

    source_url: str
    """The log."""
    cert_index: int
    """The index."""
    update_type: str | None
    """As the column."""
    seen: str | None
    """When it was logged, in ISO form."""
    sha256: str | None
    """As the column. A precertificate has another than its certificate."""
    source_name: str | None = None
    """The log's name, if the table or a log list at hand has one."""


@dataclass(frozen=True)
class ShowResult:
    """The result of `show`. A field with the name of a column has that column's form."""

    sha256: str
    """The certificate's fingerprint."""
    sha1: str
    """Its SHA-1 fingerprint."""
    tbs_sha256: str
    """The hash that a certificate and its precertificate share."""
    spki_sha256: str
    """The hash of its public key."""
    is_precertificate: bool
    """Whether it was logged as one."""
    subject_aggregated: str
    """Six attributes of its subject, with no escapes. Show `subject` to people."""
    issuer_aggregated: str
    """The same for its issuer."""
    all_domains: list[str]
    """Its common names and DNS names."""
    ip_addresses: list[str]
    """Its IP addresses."""
    serial_number: str
    """Its bytes in hex, with no sign."""
    not_before: int
    """The Unix time at which it becomes valid."""
    not_after: int
    """The Unix time at which it expires."""
    is_ca: bool
    """Whether it may issue certificates."""
    key_algorithm: str
    """Such as "rsa"."""
    key_bits: int
    """The size of its key, or 0 if that is not known."""
    signature_algorithm: str
    """It is "unparsed" if the entry is no certificate."""
    extensions: list[Extension]
    """In the certificate's order."""
    scts: list[Sct]
    """Those that it embeds."""
    chain: list[ChainCertificate]
    """Nearest first. It is empty if the table has `as_der` but not `chain`."""
    pem: str
    """The certificate. It is empty if there is a `fetch_error`."""
    proved: bool | None
    """Whether the fetched entry was proved against its log's head. None if it is the table's."""
    entries: list[LogPosition] = field(default_factory=list)
    """Where the table has it or its precertificate, oldest first."""
    matched_by: list[str] = field(default_factory=list)
    """The columns by which those were found. Only `tbs_sha256` is certain."""
    complete: bool = True
    """False if the table has gaps, in which there may be more entries, or on a `fetch_error`."""
    subject: str = ""
    """Every attribute, in the certificate's order, as in `C=US, O="Example, Inc.", CN=R1`."""
    issuer: str = ""
    """The same for its issuer."""
    negative_serial_number: str | None = None
    """If the serial number is negative, its value in hex, such as "-5909C72D"."""
    unreadable_dates: list[str] = field(default_factory=list)
    """Those of "not_before" and "not_after" that are not known, and so are 0."""
    key_curve: str | None = None
    """For an ECDSA key, such as "P-256"."""
    substitute_log: str | None = None
    """The log that served it in place of the one asked for, if no hash shows it to be the same."""
    fetch_error: str | None = None
    """Why no log served it. The rest is then from the table's columns, or is empty."""
