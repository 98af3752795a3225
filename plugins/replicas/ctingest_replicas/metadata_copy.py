"""Copying what a table knows besides its rows, so that a copy of it can take its place."""

import hashlib
import sqlite3
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trio import to_thread

from ctingest import MAX_INDEX, Error, KeepPolicy, MetadataStore, SupportsMetadata, disk
from ctingest.jobs import SinkHandle
from ctingest.notes import FOLDERS_OF_EACH_LOG, FOLDERS_OF_THE_TABLE, Record, read_starts
from ctingest_replicas.target import Target

# In these folders, a file's name starts with the hash of its log's URL.
_HEADS = ("heads",)
_OF_EACH_LOG = (*_HEADS, "evidence", *FOLDERS_OF_EACH_LOG)
_OF_THE_TABLE = (*FOLDERS_OF_THE_TABLE, "watch")


class _Copied(Record, frozen=True):
    """The files that came from one table. Each is deleted here once it is deleted there."""

    FOLDER = "copied"
    table: list[str]
    names: list[str]


class _Original(Record, frozen=True):
    """Marks a table that `export` made. What its user has changed since is not overwritten."""

    FOLDER = "original"
    period: float | None
    databases: dict[str, str]
    """The SHA-256 of each, as it was copied."""


async def copy_notes(
    table: SinkHandle, sink: SinkHandle, target: Target, logs: Collection[str]
) -> None:
    """Every sink gets the heads of these logs. A table that gets all their rows gets the rest.

    The logs must have been checked by a `HistoryCheck`.
    """
    if not sink.keeps_progress:
        return
    origin, copy, ids = await table.notes(), await sink.notes(), sorted(await table.own_ids())
    is_whole, policy = _gets_whole_logs(sink, target), table.policy
    folders: tuple[str, ...] = _OF_EACH_LOG if is_whole else _HEADS
    wanted = [f"{folder}/{disk.short_hash(log)}" for folder in folders for log in logs]
    if is_whole and not target.scope.logs:
        folders += _OF_THE_TABLE
        # Any other log's heads could be of another history than the sink's rows of it.
        wanted += [f"{folder}/" for folder in folders if folder not in _HEADS]

    def run() -> None:
        files = {name: data for each in folders for name, data in origin.read(f"{each}/").items()}
        records = {name: each for name, each in _Copied.read(copy).items() if each.table == ids}
        before = {name for each in records.values() for name in each.names}
        new = {name for name in files.keys() - before if name.startswith(tuple(wanted))}
        gone = {name for name in before - files.keys() if name.partition("/")[0] in folders}
        for name in new:
            copy.write(name, files[name])
        for name in gone:
            copy.delete(name)
        if new or gone:
            _Copied(ids, sorted((before | new) - gone)).replace(copy, records)
        if is_whole:
            _copy_starts(origin, copy, policy, target.scope.logs)

    await to_thread.run_sync(run, abandon_on_cancel=True)


def _copy_starts(
    origin: MetadataStore, copy: MetadataStore, policy: KeepPolicy, logs: Collection[str]
) -> None:
    """A replica gets no floors, so what the table has given up must not be due from it."""
    starts, copied = read_starts(origin), read_starts(copy)
    for log in (starts.keys() & set(logs or starts)) - copied.keys():
        first = max(starts[log].first_index, policy.floor_of(log))
        # Under --keep, a follower records a start at 0 just before its floor.
        if first or not policy.period or not starts[log].live_index:
            replace(starts[log], first_index=first).write(copy, log)


async def copy_settings(table: SinkHandle, sink: SinkHandle, target: Target) -> None:
    """Give a table that `export` makes the `--keep`, the floors and the plugins' databases."""
    if not (_gets_whole_logs(sink, target) and sink.table is not None):
        return
    origin, copy = await table.notes(), await sink.notes()
    records, is_new = await to_thread.run_sync(_Original.read, copy), not await sink.accounted_for()
    if not (records or is_new):
        return  # it may be an archive of the rows that the table gives up
    original = next(iter(records.values()), _Original(None, {}))
    await to_thread.run_sync(original.replace, copy, records)
    period, logs = table.policy.period, target.scope.logs or table.policy.floors
    floors = {log: floor for log, floor in table.policy.floors.items() if log in logs}
    while sink.policy.period in (original.period, period):
        policy = replace(sink.policy, period=period, floors={**sink.policy.floors, **floors})
        if policy == sink.policy:
            break
        await sink.change_policy(policy)
    databases = original.databases
    if not target.scope.logs:
        databases = await to_thread.run_sync(_copy_databases, origin, copy, databases)
    records = await to_thread.run_sync(_Original.read, copy)
    last = period if sink.policy.period == period else original.period
    await to_thread.run_sync(_Original(last, databases).replace, copy, records)


def _gets_whole_logs(sink: SinkHandle, target: Target) -> bool:
    is_whole_range = (target.scope.start, target.scope.stop) == (0, MAX_INDEX)
    return sink.supports(SupportsMetadata) and is_whole_range and not target.filter


def _copy_databases(
    origin: MetadataStore, copy: MetadataStore, copied: dict[str, str]
) -> dict[str, str]:
    """Plugins keep SQLite files beside the notes of a local table, such as the alerts file."""
    source, folder, digests = Path(origin.locate("")), Path(copy.locate("")), dict(copied)
    try:
        for path in source.glob("*.sqlite") if folder.is_dir() else ():
            new = folder / path.name
            if not new.exists() or _digest(new) == copied.get(path.name):
                with disk.atomic_write(new) as temporary:
                    temporary.touch(0o600)
                    with (
                        closing(sqlite3.connect(path)) as old,
                        closing(sqlite3.connect(temporary)) as db,
                    ):
                        old.backup(db)
                digests[path.name] = _digest(new)
    except (OSError, sqlite3.Error) as error:
        cause = f"cannot copy the databases of {source}: {error}"
        raise Error(cause, remedy=disk.remedy_for(error)) from None
    return digests


def _digest(path: Path) -> str:
    """A database that is in use, or whose user was killed, has changes in a second file."""
    if Path(f"{path}-wal").exists():
        return "in use"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
