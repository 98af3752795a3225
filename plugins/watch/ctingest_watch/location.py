"""Where the alerts file is."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ctingest import Error, MetadataStore, Settings, SupportsMetadata, UsageError
from ctingest.disk import short_hash, state_folder
from ctingest.jobs import Job, SinkHandle

SCHEME = "watch:"
"""That of the sink of `--no-table`, and of the watcher as a replica. The file's path follows."""

_NAME, _NOTE = "alerts.sqlite", "watch/file.json"


def has_table(job: Job) -> bool:
    """False under `--no-table`."""
    return not job.main.url.startswith(SCHEME)


async def require_table(job: Job) -> None:
    if not (await job.coverage() or await job.sink.exists()):
        remedy = "check --table, or use `ctingest follow --watchlist FILE --logs all`"
        raise Error(f"there is no table at {job.sink.url}", remedy=remedy)


async def alerts_path(job: Job) -> Path:
    sink = job.main
    if not has_table(job):
        return Path(sink.url.removeprefix(SCHEME))
    if named := job.context.settings["alerts"]:
        return _absolute(named)
    place = await _place_in_table(sink)
    return _in_state_folder(place) if "://" in place else _absolute(place)


async def replica_url(job: Job) -> str:
    """The table's own file has no path in it, so that the table can be moved."""
    path, place = await alerts_path(job), await _place_in_table(job.main)
    return SCHEME if path == _absolute(place) else f"{SCHEME}{path}"


async def is_in_table(job: Job) -> bool:
    place = await _place_in_table(job.main)
    return "://" not in place and _absolute(place).parent.parent in (await alerts_path(job)).parents


async def _place_in_table(sink: SinkHandle) -> str:
    return (await sink.notes()).locate(_NAME) if sink.supports(SupportsMetadata) else sink.url


def noted_path(notes: MetadataStore) -> Path | None:
    """Where the default file was last. In a copy of a table, that is the original's file."""
    with suppress(KeyError, ValueError, TypeError):
        return Path(json.loads(notes.read(_NOTE)[_NOTE])["path"])
    return None


def note_path(notes: MetadataStore, path: Path) -> None:
    notes.write(_NOTE, json.dumps({"version": 1, "path": str(path)}).encode())


def path_without_table(settings: Settings) -> Path:
    if settings["alerts"]:
        return _absolute(settings["alerts"])
    if not settings["watchlist"]:
        raise UsageError("--no-table needs a watch list", remedy="give it --watchlist FILE")
    return _in_state_folder(os.path.abspath(os.path.expanduser(settings["watchlist"])))


def _absolute(text: str) -> Path:
    return Path(os.path.expanduser(text)).resolve()


def _in_state_folder(identity: str) -> Path:
    return state_folder() / "alerts" / f"{short_hash(identity)}.sqlite"
