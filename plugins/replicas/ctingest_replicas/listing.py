"""`replicas`: list the table's replicas, or remove one."""

import logging
from collections.abc import Sequence

import trio

from ctingest import Context, Error, Report, UsageError
from ctingest.jobs import open_job
from ctingest.notes import ReplicaRegistry, replica_id
from ctingest.results import ReplicasResult

logger = logging.getLogger("ctingest.replicas")


async def run(context: Context, *, remove: Sequence[str]) -> Report[ReplicasResult]:
    async with open_job(context) as job:
        registry = ReplicaRegistry(await job.main.notes())
        for url in remove:
            await trio.to_thread.run_sync(_remove, registry, url)
        found = await trio.to_thread.run_sync(registry.statuses, await job.main.coverage())
    if not found:
        logger.info("%s has no replicas", job.main.url)
    return Report(ReplicasResult(found), [line for each in found for line in each.describe()])


def _remove(registry: ReplicaRegistry, url: str) -> None:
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
