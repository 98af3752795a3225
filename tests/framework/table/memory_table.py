"""A plugin with a `Table` in memory, for `memory:NAME`. It has nothing but that contract."""

import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

import ctingest
from ctingest.coverage import IndexSet, intersect, keys_of, subtract, unite


def among(rows, keys):
    pairs = zip(rows["source_url"].to_pylist(), rows["cert_index"].to_pylist(), strict=True)
    return np.array([log in keys and bool(keys[log].holds([n])[0]) for log, n in pairs], bool)


@dataclass(frozen=True)
class Changes:
    commits: tuple

    def added(self, partitions=None):
        return unite(*(subtract(each.new, each.removed) for each in self.commits))

    def unchanged(self, keys):
        return subtract(keys, unite(*(unite(each.new, each.removed) for each in self.commits)))


@dataclass(frozen=True)
class Snapshot:
    rows: pa.Table
    id: str | None = None
    policy: ctingest.KeepPolicy = field(default_factory=ctingest.KeepPolicy)
    earlier: tuple = ()
    new: dict = field(default_factory=dict)
    removed: dict = field(default_factory=dict)
    time: float = 0

    @property
    def version(self):
        return len(self.earlier) - 1

    @property
    def schema(self):
        return self.rows.schema

    @property
    def coverage(self):
        return keys_of(self.rows)

    @property
    def commits(self):
        return (*self.earlier, self)[1:]

    def distinct_keys(self):
        return self.coverage

    def partitions(self, keys=None):
        found = self.coverage if keys is None else intersect(self.coverage, keys)
        return [(log, {}, len(indexes)) for log, indexes in found.items()]

    def stripes(self, keys):
        return [{log: indexes} for log, indexes in keys.items() if indexes]

    def scan(self, *, keys=None, columns=None, where=None, **hints):
        rows = self.rows if keys is None else self.rows.filter(among(self.rows, keys))
        if where is not None and len(rows):
            rows = rows.filter(where(rows))
        return [rows]

    def bookmark(self):
        return ctingest.Bookmark(self.id, self.version, str(self.time))

    def committed_at(self, version):
        return self.commits[version].time

    def changes_since(self, bookmark, until=None):
        if bookmark.table != self.id or bookmark.version > self.version:
            return None
        if bookmark.digest and bookmark != self.commits[bookmark.version].bookmark():
            return None
        return Changes(self.commits[bookmark.version + 1 : None if until is None else until + 1])


@dataclass
class Notes:
    name: str
    files: dict = field(default_factory=dict)
    locks: set = field(default_factory=set)

    def read(self, prefix):
        return {name: data for name, data in {**self.files}.items() if name.startswith(prefix)}

    def write(self, name, data):
        self.files[name] = data

    def delete(self, name):
        self.files.pop(name, None)

    @contextmanager
    def lock(self, name):
        is_free = name not in self.locks
        self.locks.add(name)
        try:
            yield is_free
        finally:
            self.locks.difference_update([name] if is_free else [])

    def is_locked(self, name):
        return name in self.locks

    def locate(self, name):
        return f"memory://{self.name}/{name}"


@dataclass
class Folder:
    notes: Notes
    prefix: str

    def sizes(self):
        found = self.notes.read(self.prefix).items()
        return {name.removeprefix(self.prefix): len(data) for name, data in found}

    def read(self, name, start=0, length=None):
        if (data := self.notes.files.get(self.prefix + name)) is None:
            raise FileNotFoundError(name)
        return data[start:][:length]

    def write(self, name, data):
        self.notes.write(self.prefix + name, data)

    def delete(self, names):
        for name in list(names):
            self.notes.delete(self.prefix + name)

    def lock(self):
        return self.notes.lock(self.prefix)


class Writer:
    def write(self, batch):
        return batch


class MemoryTable:
    def __init__(self, name, schema):
        self._latest, self._notes = Snapshot(schema.empty_table()), Notes(name)
        self._lock = threading.RLock()

    def snapshot(self, version=None):
        return self._latest if version is None else self._latest.commits[version]

    def stored_schema(self):
        return self._latest.schema if self._latest.id else None

    def writer(self):
        if not self._latest.id:
            self._commit({}, [], id=uuid.uuid4().hex)
        return Writer()

    def commit(self, receipts):
        return self._commit({}, receipts)

    def replace(self, keys, receipts):
        self._commit(keys, receipts)

    def change_keep_policy(self, old, new, below):
        with self._lock:
            if (before := self._latest).policy != old:
                return None
            self._commit({log: IndexSet.spanning(0, n) for log, n in below.items()}, [], policy=new)
            return len(before.rows) - len(self._latest.rows)

    def _commit(self, gone, batches, **changes):
        with self._lock:
            old = self._latest
            rows = kept = old.rows.filter(~among(old.rows, gone))
            given_up = {log: IndexSet.spanning(0, f.index) for log, f in old.policy.floors.items()}
            for batch in batches:
                new = batch.filter(~among(batch, unite(keys_of(rows), given_up)))
                rows = pa.concat_tables([rows, new.cast(rows.schema)])
            self._latest = replace(
                old,
                rows=rows,
                earlier=(*old.earlier, old),
                new=keys_of(rows[len(kept) :]),
                removed=intersect(old.coverage, gone),
                time=time.time(),
                **changes,
            )
            return len(rows) - len(kept)

    def notes(self):
        return self._notes

    def folder(self, name):
        return Folder(self._notes, f"{name}/")

    def round_floors(self, floors):
        return floors

    def optimize(self, progress, check_cancelled, retention, incremental):
        return {}

    def disk_usage(self):
        return None, None

    def check_storage(self):
        """Memory has no files to lose."""

    def catch_up(self):
        """Every commit is finished when it returns."""

    def metrics(self):
        return ()


TABLES = defaultdict(lambda: None)


@ctingest.hookimpl
def ctingest_sink(url, schema):
    if url.startswith("memory:"):
        TABLES[url] = TABLES[url] or MemoryTable(uuid.uuid4().hex, schema)
    return TABLES[url]
