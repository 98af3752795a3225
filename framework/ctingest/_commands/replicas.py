"""`replicas`: list the table's replicas, or remove one."""

from collections.abc import Iterator, Mapping, Sequence

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.text import wrap
from ctingest._plugin.command import Context, Report
from ctingest._replicas.registry import Registry, replica_id
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import IndexSet, count_keys
from ctingest.jobs import open_job
from ctingest.results import ReplicasResult, ReplicaStatus


def run(context: Context) -> Report:
    found = trio.run(_replicas, context)
    return Report(ReplicasResult(found), describe(found))


async def _replicas(context: Context) -> list[ReplicaStatus]:
    async with open_job(context) as job:
        table = job.main
        for url in context.settings["remove"]:
            await trio.to_thread.run_sync(_remove, Registry(await table.notes()), url)
        found = await inspect_replicas(table, await table.coverage())
    if not found:
        logger.info("%s has no replicas", table.url)
    return found


def _remove(registry: Registry, url: str) -> None:
    records = registry.records()
    by_name = [key for key, record in records.items() if record.name == url]
    named = [replica_id(url)] if replica_id(url) in records else by_name
    if not named:
        names = ", ".join(record.name for record in records.values())
        remedy = f"choose from {names}" if names else "check --table, since this one has none"
        raise UsageError(f"there is no replica {url}", remedy=remedy)
    for replica in named:
        with registry.lock(replica) as is_idle:
            if not is_idle:
                raise Error(f"a running command is feeding {url}", remedy="stop it first")
            registry.remove(replica)
        logger.info("Removed the replica %s; its rows stay where they are", records[replica].name)


async def inspect_replicas(
    table: SinkHandle, stored: Mapping[str, IndexSet]
) -> list[ReplicaStatus]:
    registry = Registry(await table.notes())

    def read() -> list[ReplicaStatus]:
        return [
            ReplicaStatus(
                record.name, count_keys(registry.lacking(key, record, stored)), record.error
            )
            for key, record in registry.records().items()
        ]

    return sorted(await trio.to_thread.run_sync(read), key=lambda replica: replica.url)


def describe(replicas: Sequence[ReplicaStatus]) -> Iterator[str]:
    for replica in replicas:
        yield from wrap(["replica", f"{replica.url}:", f"lag {replica.lag:,}"])
        if replica.error:
            yield from wrap(replica.error.split(), indent="  ")
