"""The tables from which a sink's rows of each log have come.

A key names an entry only within one history of its log. A table holds one history of each log,
and so does every copy of it, so progress that was made on one of them applies to the others.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ctingest._contracts.metadata import MetadataStore
from ctingest.notes.records import Record

Lineages = Mapping[str, frozenset[str]]
"""For each log, the ids of the tables that are known to hold the same history of it."""


class Lineage(Record, frozen=True):
    FOLDER = "lineage"
    tables: dict[str, list[str]]


def read_lineages(store: MetadataStore) -> dict[str, frozenset[str]]:
    return _joined(Lineage.read(store).values())


def set_lineages(store: MetadataStore, changed: Lineages) -> None:
    """Record which tables share the sink's history of some logs. The other logs keep theirs."""
    old = Lineage.read(store)
    tables = _joined(old.values()) | dict(changed)
    Lineage({log: sorted(ids) for log, ids in sorted(tables.items())}).replace(store, old)


def _joined(records: Collection[Lineage]) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = defaultdict(frozenset)
    for record in records:
        for log, ids in record.tables.items():
            found[log] |= frozenset(ids)
    return dict(found)
