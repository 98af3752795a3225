"""Log lists in the v3 format, which Chrome and Apple publish."""

import base64
import binascii
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from ctingest import UsageError
from ctingest_ct_source.model.log import Log, log_url

_ACTIVE = {"usable", "qualified", "readonly"}
_READ_ONLY = {"readonly", "retired", "rejected"}


@dataclass(frozen=True)
class LogListEntry:
    log: Log
    operator: str = ""
    state: str = ""
    submission_url: str = ""
    active: bool = False
    closed_at: float | None = None
    """The Unix time from which it has taken no entries that count."""

    def matches(self, text: str) -> bool:
        fields = (self.log.name, self.operator, self.log.url + "/")
        return text.lower() == "all" or any(text.casefold() in field.casefold() for field in fields)


def parse_list(text: str | bytes) -> list[LogListEntry]:
    """Raises `ValueError`, saying what is wrong with it."""
    try:
        operators = _object(json.loads(text), "the document").get("operators")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(operators, list):
        raise ValueError('it has no "operators" array')
    listed = [each for operator in operators for each in _logs_of(_object(operator, "an operator"))]
    # crt.sh's list has no states. In a list that has them, a log with none was never admitted.
    has_states = any(each.state for each in listed)
    return listed if has_states else [replace(each, active=True) for each in listed]


def parse_element(value: object, operator: str = "") -> LogListEntry:
    """One log of a list."""
    element = _object(value, "a log")
    address = element.get("monitoring_url") or element.get("url")
    try:
        url = log_url(str(address or ""))
        submission = log_url(str(element.get("submission_url") or url))
    except UsageError:
        raise ValueError(f"a log has {address!r} for its URL") from None
    try:
        key = base64.b64decode("".join(str(element.get("key") or "").split()), validate=True)
    except (binascii.Error, ValueError):
        raise ValueError(f"the key of {url} is not base64") from None
    delay = str(element.get("mmd", "")).strip()
    name = str(element.get("description") or "").strip().encode(errors="replace").decode()
    state = next(iter(_object(element.get("state") or {}, f"the state of {url}")), "")
    log = Log(
        url,
        name or url.partition("://")[2],
        tiled=bool(element.get("monitoring_url")),
        key=key or None,
        merge_delay=int(delay) if delay.isdecimal() and len(delay) < 10 else None,
        is_read_only=state in _READ_ONLY,
    )
    closed_at = (
        _time_of(element["state"][next(iter(element["state"]))]) if log.is_read_only else None
    )
    return LogListEntry(log, operator, state, submission, state in _ACTIVE, closed_at)


def as_element(log: Log) -> dict[str, object]:
    """The reverse of `parse_element`."""
    return {
        "description": log.name,
        "monitoring_url" if log.tiled else "url": log.url,
        "key": base64.b64encode(log.key or b"").decode(),
        "mmd": log.merge_delay,
        **({"state": {"readonly": {}}} if log.is_read_only else {}),
    }


def choose(listed: Sequence[LogListEntry], texts: Sequence[str]) -> list[LogListEntry]:
    """The active logs that match any of the texts, each of which must match at least one."""
    active = [each for each in listed if each.active]
    for text in texts:
        if not any(each.matches(text) for each in active):
            raise UsageError(
                f"no active log in the list matches {text!r}", remedy="see `ctingest logs`"
            )
    return [each for each in active if any(map(each.matches, texts))]


def _logs_of(operator: Mapping[str, Any]) -> Iterator[LogListEntry]:
    for kind in ("logs", "tiled_logs"):
        elements = operator.get(kind) or []
        if not isinstance(elements, list):
            raise ValueError(f'"{kind}" is not an array')
        yield from (parse_element(each, str(operator.get("name", "")).strip()) for each in elements)


def _time_of(state: Any) -> float | None:
    try:
        time = datetime.fromisoformat(state["timestamp"])
    except (ValueError, LookupError, TypeError):
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object")
    return {key.strip().lower(): item for key, item in value.items()}
