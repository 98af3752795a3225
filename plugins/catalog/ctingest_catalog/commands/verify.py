"""Checking a mirror against the catalog's checksums, and restoring its lost files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ctingest import Progress
from ctingest_catalog import ownership
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import checksum
from ctingest_catalog.db.versions import TableRow
from ctingest_catalog.mirror import checkpoints, queue
from ctingest_catalog.mirror.mirror import LOCK, Mirror
from ctingest_catalog.mirror.queue import MirrorStatus
from ctingest_catalog.results import Discrepancy
from ctingest_delta_sink.seam import LOG, POINTER, checkpoint_path, commit_path

MISSING, CHANGED, FOREIGN, DAMAGED = "missing", "changed", "foreign", "damaged in the catalog"

# The files that readers use. They ignore checksums and temporary files.
_LOG_FILE = re.compile(r"([0-9]{20})\.(.*\.)?(json|parquet)")
_BATCH_SIZE = 1000


@dataclass
class MirrorAudit:
    mirror: Mirror
    progress: Progress
    restoring: bool = False
    checked: int = 0
    restored: int = 0

    def run(self) -> list[Discrepancy]:
        """The discrepancies in the mirrored versions, except those that were restored."""
        db, store = self.mirror.db, self.mirror.store
        # Listed first, so that a commit which is made meanwhile is not reported as foreign.
        names = store.names(LOG)
        if not (table := versions.find(db, str(store))):
            return []
        if self.restoring:
            ownership.restore_mark(self.mirror)
            with store.lock(LOCK):
                table = versions.find(db, str(store))
                discrepancies = list(self._check(table)) if table else []
        else:
            discrepancies = list(self._check(table))
        if not (latest := versions.find(db, str(store))):
            return []
        found = ((name, _LOG_FILE.fullmatch(name)) for name in sorted(names))
        discrepancies += (
            (int(parts[1]), f"{LOG}/{name}", FOREIGN)
            for name, parts in found
            if parts and not self._is_ours(latest, int(parts[1]), f"{LOG}/{name}")
        )
        # A vacuum may have deleted the oldest versions meanwhile.
        return [
            Discrepancy(str(store), *rest)
            for at, *rest in discrepancies
            if at >= latest.first_version
        ]

    def _check(self, table: TableRow) -> Iterator[tuple[int, str, str]]:
        mirrored, last = range(table.first_version, table.mirrored_version + 1), None
        self.progress.total = (self.progress.total or 0) + len(mirrored)
        for start in range(0, len(mirrored), _BATCH_SIZE):
            for item in queue.items(self.mirror.db, table.id, mirrored[start:][:_BATCH_SIZE]):
                yield from (
                    (item.version, *discrepancy) for discrepancy in self._check_version(item)
                )
                last = item if item.has_checkpoint else last
                self.progress.done += 1
        if problem := self._check_pointer(table, last):
            yield table.version, POINTER, problem

    def _is_ours(self, table: TableRow, version: int, path: str) -> bool:
        if path == commit_path(version):
            return version <= table.version
        found = queue.items(self.mirror.db, table.id, range(version, version + 1))
        return path == checkpoint_path(version) and any(i.has_checkpoint for i in found)

    def _check_version(self, item: MirrorStatus) -> Iterator[tuple[str, str]]:
        mirror, commit = self.mirror, commit_path(item.version)
        rendered = versions.commit_file(mirror.db, item.table_id, item.version)
        if checksum(rendered or b"") != item.checksum:
            yield commit, DAMAGED
            return
        expected = {commit: item.checksum}
        if item.checkpoint_checksum:
            expected[checkpoint_path(item.version)] = item.checkpoint_checksum
        for path, digest in expected.items():
            self.checked += 1
            if (found := mirror.read(path)) is not None:
                if checksum(found) != digest:
                    yield path, CHANGED
            elif self.restoring:
                self._restore(item, path, digest)
            else:
                yield path, MISSING

    def _restore(self, item: MirrorStatus, path: str, digest: str) -> None:
        data = next(data for each, data in self.mirror.files_of(item) if each == path)
        if checksum(data) != digest:  # a later pyarrow may lay a checkpoint out in another way
            queue.update_checkpoint_checksum(self.mirror.db, item, checksum(data))
        self.mirror.publish(path, data)
        self.restored += 1

    def _check_pointer(self, table: TableRow, last: MirrorStatus | None) -> str | None:
        mirror, found = self.mirror, self.mirror.read(POINTER)
        named = checkpoints.version_in(found)
        if named > table.mirrored_version and self._is_ours(table, named, checkpoint_path(named)):
            return None  # a mirror has advanced meanwhile
        if last is None:
            return FOREIGN if named >= table.first_version else None
        self.checked += 1
        try:
            checkpoint = mirror.read(checkpoint_path(last.version))
            pointer = checkpoints.pointer(last.version, checkpoint or b"")
        except (ValueError, OSError):
            return None  # the checkpoint itself has been reported
        if found != pointer and self.restoring:
            mirror.store.publish(POINTER, pointer)
            self.restored += 1
        elif found != pointer:
            return MISSING if found is None else CHANGED
        return None
