"""The live service's state file, which says how far it has got in each log."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctingest._base.errors import UsageError
from ctingest._base.spans import MAX_INDEX
from ctingest._config.settings import Settings
from ctingest._config.textfile import read_text
from ctingest._contracts.metadata import MetadataStore
from ctingest.notes.following import FOLLOWERS, follower_lock

DEFAULT = Path("certstream_state.json")
VERSION = 1

# How a state file begins, and what a crash can leave of that beginning.
_BEGINNING = re.compile(r'\{\s*("logs"\s*:\s*(\{|$)|"version"\s*:\s*1\s*(,|$))')
_PART_OF_BEGINNING = re.compile(r'(\{\s*("?\w*|"(version|logs)"\s*:?))?')


@dataclass(frozen=True)
class State:
    path: Path
    current_index: dict[str, int] = field(default_factory=dict)
    last_success: dict[str, float] = field(default_factory=dict)
    """For each log that has one, the Unix time at which the service last read it."""
    document: dict[str, Any] = field(default_factory=dict)

    def idle_seconds(self, log: str) -> float | None:
        return time.time() - self.last_success[log] if log in self.last_success else None


class TruncatedState(UsageError):
    """A file in the format of a state file was cut short."""


def find_state(settings: Settings, log_url: Callable[[str], str]) -> State:
    named = settings["state-file"]
    if settings["no-state-file"] or (named is None and not os.path.exists(DEFAULT)):
        return State(DEFAULT)
    return read_state(Path(named or DEFAULT), log_url)


def read_state(path: Path, log_url: Callable[[str], str]) -> State:
    return parse_state(read_text(path, "state file"), path, log_url)


def parse_state(text: str, path: Path, log_url: Callable[[str], str]) -> State:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not _is_truncated(text.strip("\0 \t\n")):
            raise _not_a_state_file(path, error) from None
        remedy = "restore it, or pass --no-state-file and set the ceiling with --to"
        raise TruncatedState(f"the state file {path} is damaged ({error})", remedy=remedy) from None
    try:
        indexes, fields = _indexes(document, log_url), _fields(document)
    except (ValueError, UsageError) as error:
        raise _not_a_state_file(path, error) from None
    return State(path, indexes, _last_successes(fields["logs"], log_url), fields)


def live_indexes(metadata: MetadataStore) -> dict[str, int]:
    """How far the running followers have committed each log. Of two, the one that is behind."""
    found: dict[str, int] = {}
    for name, data in metadata.read(f"{FOLLOWERS}/").items():
        if metadata.is_locked(follower_lock(name)):
            with suppress(ValueError):  # its owner is about to write it again
                for log, index in _indexes(json.loads(data), str).items():
                    found[log] = min(index, found.get(log, index))
    return found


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


def _last_successes(logs: Mapping[str, object], log_url: Callable[[str], str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for key, entry in logs.items():
        with suppress(ValueError):
            moment = float(str(_fields(entry).get("last_success")))
            found[log_url(key)] = max(moment, found.get(log_url(key), moment))
    return found


def _is_truncated(text: str) -> bool:
    """Whether the text is the beginning of a state file, and nothing else."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        ends_early = error.pos >= len(text) or error.msg.startswith("Unterminated string")
        return bool(_PART_OF_BEGINNING.fullmatch(text) or (ends_early and _BEGINNING.match(text)))
    except (ValueError, RecursionError):
        pass
    return False


def _not_a_state_file(path: Path, error: Exception) -> UsageError:
    return UsageError(
        f"{path} is not a valid state file ({error})",
        remedy="give --state-file one in certstream-server-rust's format, or pass --no-state-file",
    )


def _fields(value: object) -> dict[str, Any]:
    return (
        {key.strip().lower(): item for key, item in value.items()}
        if isinstance(value, dict)
        else {}
    )
