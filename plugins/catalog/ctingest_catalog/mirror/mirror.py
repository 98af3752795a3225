"""Copying one table's versions to its `_delta_log`, in order, each exactly once.

The same rows always give the same bytes, and only `_last_checkpoint` is ever overwritten. So
concurrent mirrors, and a mirror that restarts after a kill, need no coordination.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ctingest import Error, counted, disk
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import checksum
from ctingest_catalog.db.database import Database, now
from ctingest_catalog.db.versions import TableRow
from ctingest_catalog.mirror import checkpoints, queue
from ctingest_catalog.mirror.queue import CONFLICT, DEAD, MIRRORED, PENDING, MirrorStatus
from ctingest_delta_sink.seam import (
    MARK_FILE,
    POINTER,
    Store,
    checkpoint_path,
    commit_path,
    reading,
)

LOCK = "mirror"
"""Shared while publishing, and exclusive to delete from `_delta_log` or to drop the table."""

CONFLICT_REMEDY = (
    "to keep what _delta_log says, run `ctingest catalog detach --force` and then "
    "`ctingest catalog import`; to keep what the catalog says, stop the other writer and move "
    "its files away"
)

_BATCH_SIZE = 256


class Conflict(Error):
    """A file of the mirror exists, with contents other than the catalog's."""


@dataclass(frozen=True)
class Lag:
    """How far a table's readers are behind. `oldest` is the version that they are waiting for."""

    table: TableRow
    oldest: MirrorStatus | None

    @property
    def versions(self) -> int:
        return self.table.version - self.table.mirrored_version

    @property
    def seconds(self) -> float:
        return max(0, now() - self.oldest.created_at) / 1000 if self.oldest else 0.0

    @property
    def state(self) -> str:
        return self.oldest.state if self.oldest else MIRRORED

    @property
    def attempts(self) -> int:
        return self.oldest.attempts if self.oldest else 0

    @property
    def due_in(self) -> float | None:
        """Seconds until the next attempt, if there is to be one."""
        due = self.oldest and self.oldest.next_attempt_at
        return max(0, due - now()) / 1000 if due else None

    def as_error(self) -> Error:
        behind = f"readers of {self.table.location} are {counted(self.versions, 'version')} behind"
        behind += {DEAD: ", at a dead letter", CONFLICT: ", at a conflict"}.get(self.state, "")
        command = "retry" if self.state in (DEAD, CONFLICT) else "reconcile"
        if self.oldest and self.oldest.last_error:
            cause = f"{behind}: {self.oldest.last_error}"
            return Error(cause, remedy=f"then run `ctingest catalog {command}`")
        return Error(behind, remedy=f"run `ctingest catalog {command}`")

    def __str__(self) -> str:
        return str(self.as_error())


@dataclass(frozen=True)
class Mirror:
    db: Database
    store: Store
    max_attempts: int

    def lag(self) -> Lag | None:
        """None if the table is not in the catalog."""
        while table := versions.find(self.db, str(self.store)):
            lag = Lag(table, next(iter(self._waiting(table, 1)), None))
            if (lag.state == MIRRORED) == (lag.versions == 0):  # else a mirror has just advanced
                return lag
            if versions.find(self.db, str(self.store)) == table:
                raise self.damaged(table.mirrored_version + 1)
        return None

    def advance(self, *, skip_backoff: bool, step: Callable[[], bool] = lambda: True) -> Lag | None:
        """Mirror until all is done, a version fails, or `step` says to stop after one.

        A failure is recorded and not raised. `skip_backoff` retries a failed version at once.
        """
        while (lag := self.lag()) and lag.state == PENDING:
            if lag.due_in and lag.attempts and not skip_backoff:
                break
            if not self._mirror_some(lag.table, step):
                return self.lag()
        return lag

    def foreign_commit(self) -> str | None:
        """The path of a commit that the catalog lacks, as after it was restored from a backup."""
        table = versions.find(self.db, str(self.store))
        if not table or self.read(path := commit_path(table.version + 1)) is None:
            return None
        latest = versions.find(self.db, str(self.store))  # it may be ours, made just now
        return f"{self.store}/{path}" if latest and latest.version == table.version else None

    def is_in_sync(self) -> bool:
        """Whether the mirror's last commit is the one that the catalog records as mirrored."""
        if not (table := versions.find(self.db, str(self.store))):
            return True
        mirrored = range(table.first_version, table.mirrored_version + 1)
        return not self.foreign_commit() and all(
            checksum(self.read(commit_path(item.version)) or b"") == item.checksum
            for item in queue.items(self.db, table.id, mirrored[-1:])
        )

    def files_of(self, item: MirrorStatus) -> Iterator[tuple[str, bytes]]:
        """A version's files, each checked against the catalog first."""
        commit = versions.commit_file(self.db, item.table_id, item.version)
        if commit is None or checksum(commit) != item.checksum:
            raise self.damaged(item.version)
        yield commit_path(item.version), commit
        if item.has_checkpoint:
            try:
                at = self.db, item.table_id, item.version
                (metadata,) = versions.live_actions(*at, "metaData")
                data = checkpoints.render(versions.snapshot(*at), metadata)
            except (ValueError, TypeError) as error:
                raise self.damaged(item.version) from error
            yield checkpoint_path(item.version), data

    def publish(self, path: str, data: bytes) -> None:
        if not self.store.create(path, data) and self.read(path) != data:
            raise Conflict(f"{self.store}/{path} is not the catalog's", remedy=CONFLICT_REMEDY)

    def update_last_checkpoint(self, version: int, checkpoint: bytes) -> None:
        """The one file that is replaced. It is only a hint, so a race for it does no harm."""
        if checkpoints.version_in(self.read(POINTER)) <= version:
            self.store.publish(POINTER, checkpoints.pointer(version, checkpoint))

    def read(self, path: str) -> bytes | None:
        try:
            return self.store.get(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise Error(
                f"cannot read {self.store}/{path}: {error.strerror}",
                remedy=disk.remedy_for(error, "check the access to it"),
            ) from error

    def damaged(self, version: int) -> Error:
        return Error(
            f"the catalog {self.db} is damaged at version {version} of {self.store}",
            remedy="restore it from a backup",
        )

    def _waiting(self, table: TableRow, most: int) -> list[MirrorStatus]:
        waiting = range(table.mirrored_version + 1, table.version + 1)
        return queue.items(self.db, table.id, waiting[:most])

    def _mirror_some(self, table: TableRow, step: Callable[[], bool]) -> bool:
        item = None
        try:
            self._require(MARK_FILE)  # it is absent if the table's disk is not mounted
            with self.store.lock(LOCK, shared=True):
                # Read under the lock, so that nothing is published for a deleted table.
                for number, item in enumerate(self._waiting(table, _BATCH_SIZE)):
                    if item.state in (DEAD, CONFLICT):
                        return False
                    if number == 0 and item.version > table.first_version:
                        # Readers cannot skip a version.
                        self._require(commit_path(item.version - 1))
                        self._require_last_checkpoint(table)
                    self._mirror(item)
                    if not step():
                        return False
        except Error as error:
            for failed in [item] if item else self._waiting(table, 1):
                state = DEAD if failed.attempts + 1 >= self.max_attempts else PENDING
                state = CONFLICT if isinstance(error, Conflict) else state
                queue.failed(self.db, failed, str(error), state)
            return False
        return True

    def _require(self, path: str) -> None:
        with reading(self.store, path):
            is_there = bool(self.store.sizes([path]))
        if not is_there:
            raise Error(
                f"{self.store}/{path} is not there",
                remedy="put it back, or restore it with `ctingest catalog reconcile --rebuild`",
            )

    def _require_last_checkpoint(self, table: TableRow) -> None:
        """Readers cannot open a table whose `_last_checkpoint` names a missing file."""
        if (version := checkpoints.version_in(self.read(POINTER))) >= table.first_version:
            self._require(checkpoint_path(version))

    def _mirror(self, item: MirrorStatus) -> None:
        digest = None
        for path, data in self.files_of(item):
            self.publish(path, data)
            if path == checkpoint_path(item.version):
                self.update_last_checkpoint(item.version, data)
                digest = checksum(data)
        queue.succeeded(self.db, item, digest)
