"""A ctingest merger between two databases of the sink in ctingest-sqlite."""

import sqlite3
from contextlib import closing
from pathlib import Path

import ctingest


class SqliteMerger:
    def __init__(self, route):
        self.route = route
        self.main = Path(route.main.removeprefix("sqlite:")).resolve()
        self.staging = Path(route.staging.removeprefix("sqlite:")).resolve()

    def pair(self):
        """Every command that has staging calls this first, so it can refuse a harmful pair."""
        if self.main == self.staging:
            raise ctingest.UsageError(
                "staging is the main database", remedy="give --staging-path another file"
            )
        return self.route

    def merge(self, progress, checkpoint):
        with closing(sqlite3.connect(self.main)) as db:
            db.execute("ATTACH ? AS staging", [str(self.staging)])
            with db:  # one transaction for both files, so a failure leaves staging intact
                copy = "INSERT OR IGNORE INTO main.entries SELECT * FROM staging.entries"
                inserted = db.execute(copy).rowcount
                checkpoint()  # raises if the user has interrupted the command
                staged = db.execute("DELETE FROM staging.entries").rowcount
        return ctingest.Merged(inserted=inserted, skipped=staged - inserted)


@ctingest.hookimpl
def ctingest_merger(route):
    if route.main.startswith("sqlite:") and route.staging.startswith("sqlite:"):
        return SqliteMerger(route)
    return None
