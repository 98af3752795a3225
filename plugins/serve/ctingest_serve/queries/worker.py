"""A process that runs one query at a time, on a table that it keeps open between them."""

import gc
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

from ctingest import Client, Command, Context, Error, UsageError
from ctingest.jobs import open_job
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.errors import Refusal

T = TypeVar("T")

Query = Callable[[SearchSnapshot], Awaitable[T]]
"""It is pickled, and so is its result."""


def work(descriptor: int) -> None:
    """Receive the settings, and then answer queries until the server closes the connection."""
    with suppress(EOFError, ConnectionError), Connection(descriptor) as server:
        client = Client(**server.recv())
        while True:
            answer_queries = partial(_answer_queries, server, server.recv())
            try:
                client.call(Command("query", "", answer_queries))
            except Error as error:
                # The table or a log has failed. The next query opens everything again.
                server.send(error)


async def _answer_queries(server: Connection, query: Query[object], context: Context) -> NoReturn:
    while True:
        async with open_job(context) as job:
            snapshot = await SearchSnapshot.load(job)
            while True:
                server.send(await _outcome(query, snapshot))
                _freeze_once()
                query = server.recv()
                # This moves on to new commits, and to a table that was replaced or restored.
                snapshot = await SearchSnapshot.load(job, last=snapshot)
                if snapshot.main.schema.names != job.main.columns.names:
                    break  # a job learns its table's columns only when it is opened


@cache
def _freeze_once() -> None:
    """Keep collections from visiting the imported modules. `gc.get_freeze_count` would, too."""
    gc.freeze()


async def _outcome(query: Query[object], snapshot: SearchSnapshot) -> object:
    try:
        return await query(snapshot)
    except (UsageError, Refusal) as mistake:
        return mistake
