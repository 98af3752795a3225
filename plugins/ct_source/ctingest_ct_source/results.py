"""What `Client.verify` and `Client.logs` return."""

from dataclasses import dataclass

from ctingest import Span

__all__ = ["ListedLog", "LogsResult", "VerifyResult"]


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
