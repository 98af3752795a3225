"""The record of a replica that reads the table for itself."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from trio import to_thread

from ctingest._base.redaction import redact
from ctingest._replicas.registry import Record, Registry, Scope, replica_id
from ctingest.coverage import IndexSet


class ReplicaRecord:
    """What a table knows of one of its readers. `Job.replica_record` creates it."""

    def __init__(self, registry: Registry, url: str) -> None:
        self._registry, self._id, self._name = registry, replica_id(url), redact(url)

    async def save(self, keys: Mapping[str, IndexSet]) -> None:
        """Say which rows it has. `replicas` lists it, and `--keep` spares the others."""
        record = Record.of(self._name, Scope(), "", keys, None)
        await to_thread.run_sync(self._registry.save, self._id, record)

    @asynccontextmanager
    async def replaced_rows(self) -> AsyncIterator[Mapping[str, IndexSet]]:
        """The keys that `verify --repair` has replaced. A block that succeeds clears them."""
        notes, keys = await to_thread.run_sync(self._registry.to_resend, self._id)
        if not notes or await to_thread.run_sync(self._registry.is_replacing):
            yield {}
            return
        yield keys
        await to_thread.run_sync(self._registry.forget, notes)
