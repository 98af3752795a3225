"""When a cursor has expired. Every reply with the status 410 has one of these causes."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from ctingest import Bookmark, Snapshot
from ctingest_serve.cursors import Cursor
from ctingest_serve.errors import Expired

OTHER_TABLE = "the cursor is of another table"
RESTORED = "the cursor is of a commit that the table lacks, as after a restore"
VACUUMED = "the cursor has expired, as after a vacuum"
"""The cursor's commit is gone, or the table no longer knows what a later commit added."""
REPLACED = "the table has been deleted, replaced or restored"
"""For a connected client of the feed, once `is_same_history` is false."""
ROWS_DELETED = "rows after the cursor have been deleted, as by --keep"
"""For a client of the feed. `feed/subscription.py` checks the rows that it should still get."""


def expired(cause: str) -> Expired:
    return Expired(cause, remedy="connect without a cursor, and search for what you missed")


async def check_commit(
    cursor: Cursor, latest: Cursor, time_of: Callable[[int], Awaitable[int]]
) -> Cursor:
    """Raise `Expired` unless the table has the cursor's commit. Returns it with that commit's time.

    `latest` is the end of the table, and `time_of` gives the `commit_time` of an earlier version.
    """
    if cursor.table != latest.table:
        raise expired(OTHER_TABLE)
    if cursor.version > latest.version:
        raise expired(RESTORED)
    time = latest.time if cursor.version == latest.version else await time_of(cursor.version)
    if cursor.time not in (None, time):
        raise expired(RESTORED if time else VACUUMED)
    return replace(cursor, time=time)


def is_same_history(snapshot: Snapshot, seen: Bookmark) -> bool:
    """False if the table was replaced or restored since that commit, however it has grown."""
    if snapshot.changes_since(seen) is not None:
        return True
    # A vacuum may have deleted the commit a moment ago, which leaves only its number to go by.
    is_numbered = snapshot.changes_since(replace(seen, digest="")) is not None
    return is_numbered and snapshot.committed_at(seen.version) is None
