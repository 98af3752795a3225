"""A sink that is fed from the table, and the part of the table that it wants."""

from dataclasses import dataclass, field

from ctingest import redact
from ctingest.coverage import Keys
from ctingest.jobs import Destination
from ctingest.notes import ReplicaRecord, ReplicaScope, replica_id


@dataclass(frozen=True)
class Target:
    destination: Destination
    scope: ReplicaScope = field(default_factory=ReplicaScope)

    @property
    def id(self) -> str:
        return replica_id(self.destination.url)

    @property
    def filter(self) -> str:
        return self.destination.filter

    def record(self, sent: Keys, error: str | None) -> ReplicaRecord:
        return ReplicaRecord.of(redact(self.destination.url), self.scope, self.filter, sent, error)
