"""What the `catalog_*` methods of `Client` return."""

from dataclasses import dataclass, field

__all__ = [
    "DetachResult",
    "Discrepancy",
    "ImportResult",
    "ReconcileResult",
    "RetryResult",
    "StatusResult",
    "TableStatus",
    "VerifyResult",
]


@dataclass(frozen=True)
class TableStatus:
    """The state of one table's mirror."""

    table: str
    """The table's location."""
    version: int
    """Its latest version in the catalog."""
    mirrored_version: int
    """Its latest version in `_delta_log`."""
    lag_versions: int
    """How many versions are not mirrored."""
    lag_seconds: float
    """The age of the oldest such version."""
    state: str
    """That version's state: "pending", "dead" or "conflict". With no lag, "mirrored"."""
    attempts: int
    """Failed attempts to mirror that version."""
    last_error: str | None
    """Why the last attempt failed."""


@dataclass(frozen=True)
class Discrepancy:
    """A file of `_delta_log` that is not as the catalog says."""

    table: str
    """The table's location."""
    path: str
    """The file, relative to the table."""
    problem: str
    """One of "missing", "changed", "foreign" and "damaged in the catalog"."""

    def __str__(self) -> str:
        return f"{self.table}/{self.path} is {self.problem}"


@dataclass(frozen=True)
class StatusResult:
    """The result of `catalog_status`."""

    tables: list[TableStatus]
    """One item for each table."""


@dataclass(frozen=True)
class ReconcileResult:
    """The result of `catalog_reconcile`. With `watch`, only `tables` is set."""

    tables: list[TableStatus]
    """The state of each table afterwards."""
    mirrored: int = 0
    """Versions that were mirrored."""
    restored: int = 0
    """Files that `rebuild` restored."""
    bad: list[Discrepancy] = field(default_factory=list)
    """Files that `rebuild` could not correct."""


@dataclass(frozen=True)
class RetryResult:
    """The result of `catalog_retry`."""

    retried: int
    """Versions that were requeued."""
    mirrored: int
    """Versions that were mirrored."""
    tables: list[TableStatus]
    """The state of each table afterwards."""


@dataclass(frozen=True)
class VerifyResult:
    """The result of `catalog_verify`."""

    checked: int
    """Files that were compared."""
    bad: list[Discrepancy]
    """Those that are wrong."""


@dataclass(frozen=True)
class ImportResult:
    """The result of `catalog_import`."""

    imported: list[str]
    """The tables that were not in the catalog before."""


@dataclass(frozen=True)
class DetachResult:
    """The result of `catalog_detach`."""

    detached: list[str]
    """The tables that were in a catalog before."""
