"""Copying one table's versions to its `_delta_log`, in order, each exactly once.

The same rows always give the same bytes, and a file is only ever created. So mirrors that race,
or one that was killed and its successor, agree without knowing of each other.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ctingest import Error, counted
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import checksum
from ctingest_catalog.db.database import Database, now
from ctingest_catalog.db.versions import Listed
from ctingest_catalog.mirror import checkpoints, queue
from ctingest_catalog.mirror.queue import CONFLICT, DEAD, MIRRORED, PENDING, MirrorStatus
from ctingest_delta_sink.seam import MARK_FILE, Store, commit_path

LOCK = "mirror"
"""Shared while publishing, and held alone to delete from `_delta_log` or to drop the table."""

CONFLICT_REMEDY = (
    "to keep what _delta_log says, run `ctingest catalog detach --force` and `import`; to keep "
    "what the catalog says, stop the other writer and move its files away"
)

_AT_ONCE = 256


class Conflict(Error):
    """Other bytes are where ours belong."""


@dataclass(frozen=True)
class Lag:
    """How far a table's readers are behind. `oldest` is the version that they are waiting for."""

    table: Listed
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

    def __str__(self) -> str:
        """The cause, and the remedy."""
        behind = f"readers of {self.table.location} are {counted(self.versions, 'version')} behind"
        error = self.oldest and self.oldest.last_error
        remedy = "retry" if self.state in (DEAD, CONFLICT) else "reconcile"
        cause = {DEAD: ", at a dead letter", CONFLICT: ", at a conflict"}.get(self.state, "")
        cause += f": {error}, then" if error else ";"
        return f"{behind}{cause} run `ctingest catalog {remedy}`"


@dataclass(frozen=True)
class Mirror:
    db: Database
    store: Store
    most_attempts: int

    def lag(self) -> Lag | None:
        """None if the table is not in the catalog."""
        while table := versions.find(self.db, str(self.store)):
            lag = Lag(table, next(iter(self._waiting(table, 1)), None))
            if (lag.state == MIRRORED) == (lag.versions == 0):  # else a mirror has just moved on
                return lag
            if versions.find(self.db, str(self.store)) == table:
                raise self.damaged(table.mirrored_version + 1)
        return None

    def advance(self, *, at_once: bool, step: Callable[[], bool] = lambda: True) -> Lag | None:
        """Mirror until all is done, a version fails, or `step` says to stop after one.

        A failure is recorded and not raised. `at_once` does not wait out the backoff.
        """
        while (lag := self.lag()) and lag.state == PENDING:
            if lag.due_in and lag.attempts and not at_once:
                break
            if not self._mirror_some(lag.table, step):
                return self.lag()
        return lag

    def stray_commit(self) -> str | None:
        """The path of a commit past the catalog's last: another writer's, or a newer catalog's."""
        table = versions.find(self.db, str(self.store))
        if not table or self.read(path := commit_path(table.version + 1)) is None:
            return None
        latest = versions.find(self.db, str(self.store))  # it may be ours, made this instant
        return f"{self.store}/{path}" if latest and latest.version == table.version else None

    def is_in_step(self) -> bool:
        """Whether the mirror ends where the catalog takes it to, and so needs no other files."""
        if not (table := versions.find(self.db, str(self.store))):
            return True
        mirrored = range(table.first_version, table.mirrored_version + 1)
        return not self.stray_commit() and all(
            checksum(self.read(commit_path(item.version)) or b"") == item.checksum
            for item in queue.items(self.db, table.id, mirrored[-1:])
        )

    def files_of(self, item: MirrorStatus) -> Iterator[tuple[str, bytes]]:
        """A version's files, each checked against the catalog before it is given out."""
        commit = versions.commit_file(self.db, item.table_id, item.version)
        if commit is None or checksum(commit) != item.checksum:
            raise self.damaged(item.version)
        yield commit_path(item.version), commit
        if item.has_checkpoint:
            try:
                data = checkpoints.render(versions.snapshot(self.db, item.table_id, item.version))
            except (ValueError, TypeError) as error:
                raise self.damaged(item.version) from error
            yield checkpoints.path_of(item.version), data

    def publish(self, path: str, data: bytes) -> None:
        if not self.store.create(path, data) and self.read(path) != data:
            raise Conflict(f"{self.store}/{path} is not the catalog's; {CONFLICT_REMEDY}")

    def point_at(self, version: int, checkpoint: bytes) -> None:
        """The one file that is replaced. It is only a hint, so a race for it does no harm."""
        if checkpoints.version_in(self.read(checkpoints.POINTER)) <= version:
            self.store.publish(checkpoints.POINTER, checkpoints.pointer(version, checkpoint))

    def read(self, path: str) -> bytes | None:
        try:
            return self.store.get(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise Error(f"cannot read {self.store}/{path}: {error.strerror}; mend that") from error

    def damaged(self, version: int) -> Error:
        return Error(
            f"the catalog {self.db} is damaged at version {version} of {self.store}; restore it "
            "from a backup"
        )

    def _waiting(self, table: Listed, most: int) -> list[MirrorStatus]:
        waiting = range(table.mirrored_version + 1, table.version + 1)
        return queue.items(self.db, table.id, waiting[:most])

    def _mirror_some(self, table: Listed, step: Callable[[], bool]) -> bool:
        item = None
        try:
            self._require(MARK_FILE)  # or this is not the table's folder, as if nothing is mounted
            with self.store.lock(LOCK, shared=True):
                # Read under the lock, so that nothing is published for a table that has gone.
                for number, item in enumerate(self._waiting(table, _AT_ONCE)):
                    if item.state in (DEAD, CONFLICT):
                        return False
                    if number == 0 and item.version > table.first_version:
                        self._require(commit_path(item.version - 1))  # no reader can pass a hole
                    self._mirror(item)
                    if not step():
                        return False
        except Error as error:
            for failed in [item] if item else self._waiting(table, 1):
                state = DEAD if failed.attempts + 1 >= self.most_attempts else PENDING
                state = CONFLICT if isinstance(error, Conflict) else state
                queue.failed(self.db, failed, str(error), state)
            return False
        return True

    def _require(self, path: str) -> None:
        if self.read(path) is None:
            raise Error(
                f"{self.store}/{path} is not there; put it back, or restore it with `ctingest "
                "catalog reconcile --rebuild`"
            )

    def _mirror(self, item: MirrorStatus) -> None:
        digest = None
        for path, data in self.files_of(item):
            self.publish(path, data)
            if path == checkpoints.path_of(item.version):
                self.point_at(item.version, data)
                digest = checksum(data)
        queue.succeeded(self.db, item, digest)
