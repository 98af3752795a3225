"""The live service's state file, which says how far it has committed each log."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctingest._base.errors import UsageError
from ctingest._base.spans import MAX_INDEX
from ctingest._base.textfile import read_text
from ctingest._plugin.protocols import MetadataStore

DEFAULT = Path("certstream_state.json")
VERSION = 1
FOLLOWERS = "follower"
"""The metadata folder in which each `ctingest follow` keeps a state file."""


@dataclass(frozen=True)
class State:
    path: Path
    current_index: dict[str, int]
    document: dict[str, Any]


def read_state(named: str | None, log_url: Callable[[str], str]) -> State:
    if named is None and not os.path.exists(DEFAULT):
        return State(DEFAULT, {}, {})
    path = Path(named or DEFAULT)
    text = read_text(path, "state file")
    try:
        document = json.loads(text)
        return State(path, _indexes(document, log_url), _fields(document))
    except (ValueError, RecursionError, UsageError) as error:
        raise UsageError(
            f"the state file {path} is damaged ({error})",
            remedy="restore it, or move it away and set the ceiling with --to",
        ) from None


def live_indexes(metadata: MetadataStore) -> dict[str, int]:
    """How far the running followers have committed each log."""
    found: dict[str, int] = {}
    for name, data in metadata.read(f"{FOLLOWERS}/").items():
        if metadata.is_locked(follower_lock(name)):
            with suppress(ValueError):  # its owner is about to write it again
                found |= _indexes(json.loads(data), str)
    return found


def follower_lock(state_name: str) -> str:
    return state_name.removesuffix(".json").replace("/", "-")


def updated(
    document: Mapping[str, Any],
    logs: Mapping[str, Mapping[str, int]],
    log_url: Callable[[str], str],
) -> bytes:
    """A state file with new values for some logs. Its other fields and its URLs are unchanged."""
    entries, old = {}, document.get("logs", {})
    for key, entry in old.items():
        entries[key] = _fields(entry) | dict(logs.get(log_url(key), {}))
    known = set(map(log_url, old))
    entries |= {url: dict(values) for url, values in logs.items() if url not in known}
    return json.dumps({**document, "version": VERSION, "logs": entries}, indent=1).encode()


def _indexes(document: object, log_url: Callable[[str], str]) -> dict[str, int]:
    state = _fields(document)
    if state.get("version", VERSION) not in (VERSION, str(VERSION)):
        raise ValueError(f"its version is {state['version']!r}, and this release reads {VERSION}")
    logs = state.get("logs")
    if not isinstance(logs, dict):
        raise ValueError('it has no "logs" object')
    indexes: dict[str, int] = {}
    for key, entry in logs.items():
        index = _fields(entry).get("current_index")
        if re.fullmatch(r"[0-9]{1,19}(\.0)?", str(index).strip()):
            index = int(str(index).partition(".")[0])
        if type(index) is not int or not 0 <= index <= MAX_INDEX:
            raise ValueError(f"current_index of {key} is {json.dumps(index)}, not an index")
        log = log_url(key)
        # Of two spellings of one log, the lower index is certainly committed.
        indexes[log] = min(index, indexes.get(log, index))
    return indexes


def _fields(value: object) -> dict[str, Any]:
    return (
        {key.strip().lower(): item for key, item in value.items()}
        if isinstance(value, dict)
        else {}
    )
