"""What `Client.verify`, `Client.logs` and `Client.show` return."""

from dataclasses import dataclass, field

from ctingest import Span

__all__ = [
    "ChainCertificate",
    "Extension",
    "ListedLog",
    "LogPosition",
    "LogsResult",
    "Sct",
    "ShowResult",
    "VerifyResult",
]


@dataclass(frozen=True)
class VerifyResult:
    """The result of `verify`."""

    verified: int
    """Rows whose leaf is in the log's signed tree."""
    unverified: int
    """Rows that could be proved neither right nor wrong."""
    incomplete: int
    """Rows whose chain lacks an issuer that could not be fetched."""
    bad: list[Span]
    """Rows that contradict the log."""
    repaired: list[Span]
    """Rows that `--repair` has replaced."""
    filters: dict[str, object]
    """The settings that chose the logs, from any source."""


@dataclass(frozen=True)
class ListedLog:
    """A log, as the log list describes it."""

    source_url: str
    """Its URL, as `--log` takes it."""
    name: str
    """Its description."""
    operator: str
    """Who runs it."""
    protocol: str
    """Either "rfc6962" or "static"."""
    state: str
    """Such as "usable" or "retired"."""


@dataclass(frozen=True)
class LogsResult:
    """The result of `logs`."""

    logs: list[ListedLog]
    """One item for each log."""


@dataclass(frozen=True)
class Extension:
    """An extension of a certificate."""

    oid: str
    """In dotted form."""
    name: str | None
    """For the usual ones, such as "keyUsage"."""
    critical: bool
    """Whether a client has to understand it."""
    value: str
    """As text if it has a name, and else in hex."""


@dataclass(frozen=True)
class Sct:
    """A signed certificate timestamp that a certificate embeds. Its signature is not checked."""

    log_id: str
    """In base64, as log lists have it."""
    timestamp: int
    """In milliseconds."""


@dataclass(frozen=True)
class ChainCertificate:
    """An issuer, as the log gives it."""

    subject_aggregated: str | None
    """None if it could not be fetched or parsed."""
    sha256: str
    """Its fingerprint."""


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
    """Its subject."""
    issuer_aggregated: str
    """Its issuer."""
    all_domains: list[str]
    """Its common names and DNS names."""
    ip_addresses: list[str]
    """Its IP addresses."""
    serial_number: str
    """In hex."""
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
    """The certificate."""
    proved: bool | None
    """Whether the fetched entry was proved against its log's head. None if it is the table's."""
    entries: list[LogPosition] = field(default_factory=list)
    """Where the table has it or its precertificate, oldest first."""
    matched_by: list[str] = field(default_factory=list)
    """The columns by which those were found. Only `tbs_sha256` is certain."""
    complete: bool = True
    """False if the table has gaps, in which there may be more entries."""
