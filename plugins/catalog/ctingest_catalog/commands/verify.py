"""Holding a mirror against the catalog's checksums, and restoring what it has lost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ctingest import Progress
from ctingest_catalog import ownership
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import checksum
from ctingest_catalog.db.versions import Listed
from ctingest_catalog.mirror import checkpoints, queue
from ctingest_catalog.mirror.mirror import LOCK, Mirror
from ctingest_catalog.mirror.queue import MirrorStatus
from ctingest_delta_sink.seam import LOG, commit_path

MISSING, CHANGED, FOREIGN, DAMAGED = "missing", "changed", "foreign", "damaged in the catalog"

# What readers go by. Checksums and drafts mean nothing to them.
_LOG_FILE = re.compile(r"([0-9]{20})\.(.*\.)?(json|parquet)")
_AT_ONCE = 1000


@dataclass(frozen=True)
class Discrepancy:
    table: str
    path: str
    problem: str

    def __str__(self) -> str:
        return f"{self.table}/{self.path} is {self.problem}"


@dataclass
class Audit:
    mirror: Mirror
    progress: Progress
    restoring: bool = False
    checked: int = 0
    restored: int = 0

    def run(self) -> list[Discrepancy]:
        """What is wrong with the versions that count as mirrored, and was not put right."""
        db, store = self.mirror.db, self.mirror.store
        # Listed first, so that a commit which is made meanwhile is not taken for a stranger's.
        names = store.names(LOG)
        if not (table := versions.find(db, str(store))):
            return []
        if self.restoring:
            ownership.mark_again(self.mirror)
            with store.lock(LOCK):
                table = versions.find(db, str(store))
                flaws = list(self._check(table)) if table else []
        else:
            flaws = list(self._check(table))
        if not (latest := versions.find(db, str(store))):
            return []
        found = ((name, _LOG_FILE.fullmatch(name)) for name in sorted(names))
        flaws += (
            (int(parts[1]), f"{LOG}/{name}", FOREIGN)
            for name, parts in found
            if parts and not self._is_ours(latest, int(parts[1]), f"{LOG}/{name}")
        )
        # A vacuum may have deleted the oldest versions under us.
        return [Discrepancy(str(store), *rest) for at, *rest in flaws if at >= latest.first_version]

    def _check(self, table: Listed) -> Iterator[tuple[int, str, str]]:
        mirrored, last = range(table.first_version, table.mirrored_version + 1), None
        self.progress.total = (self.progress.total or 0) + len(mirrored)
        for start in range(0, len(mirrored), _AT_ONCE):
            for item in queue.items(self.mirror.db, table.id, mirrored[start:][:_AT_ONCE]):
                yield from ((item.version, *flaw) for flaw in self._check_version(item))
                last = item if item.has_checkpoint else last
                self.progress.done += 1
        if problem := self._check_pointer(table, last):
            yield table.version, checkpoints.POINTER, problem

    def _is_ours(self, table: Listed, version: int, path: str) -> bool:
        if path == commit_path(version):
            return version <= table.version
        found = queue.items(self.mirror.db, table.id, range(version, version + 1))
        return path == checkpoints.path_of(version) and any(i.has_checkpoint for i in found)

    def _check_version(self, item: MirrorStatus) -> Iterator[tuple[str, str]]:
        mirror, commit = self.mirror, commit_path(item.version)
        rendered = versions.commit_file(mirror.db, item.table_id, item.version)
        if checksum(rendered or b"") != item.checksum:
            yield commit, DAMAGED
            return
        expected = {commit: item.checksum}
        if item.checkpoint_checksum:
            expected[checkpoints.path_of(item.version)] = item.checkpoint_checksum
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
            queue.rechecksum(self.mirror.db, item, checksum(data))
        self.mirror.publish(path, data)
        self.restored += 1

    def _check_pointer(self, table: Listed, last: MirrorStatus | None) -> str | None:
        mirror, found = self.mirror, self.mirror.read(checkpoints.POINTER)
        named = checkpoints.version_in(found)
        if named > table.mirrored_version and self._is_ours(
            table, named, checkpoints.path_of(named)
        ):
            return None  # a mirror has moved on
        if last is None:
            return FOREIGN if named >= table.first_version else None
        self.checked += 1
        try:
            checkpoint = mirror.read(checkpoints.path_of(last.version))
            pointer = checkpoints.pointer(last.version, checkpoint or b"")
        except (ValueError, OSError):
            return None  # the checkpoint itself has been reported
        if found != pointer and self.restoring:
            mirror.store.publish(checkpoints.POINTER, pointer)
            self.restored += 1
        elif found != pointer:
            return MISSING if found is None else CHANGED
        return None
