"""A ctingest sink that keeps each entry's names in SQLite: `--sink sqlite:FILE`."""

import json
import sqlite3

import ctingest


class SqliteSink:
    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path)
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS entries"
            " (source_url, cert_index, all_domains, PRIMARY KEY (source_url, cert_index))"
        )

    def write(self, batch) -> None:
        rows = batch.select(["source_url", "cert_index", "all_domains"]).to_pylist()
        values = [(r["source_url"], r["cert_index"], json.dumps(r["all_domains"])) for r in rows]
        try:
            with self.db:  # commits, so the rows are durable on return
                self.db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", values)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_BUSY":
                raise ctingest.Retryable(str(error)) from error
            raise

    def coverage(self):
        import pyarrow as pa  # here, so that `ctingest --help` does not wait for it

        # In a run of consecutive indexes, the index minus its rank is constant.
        spans = self.db.execute(
            "SELECT source_url, min(cert_index), max(cert_index) + 1 FROM (SELECT *, cert_index"
            " - rank() OVER (PARTITION BY source_url ORDER BY cert_index) AS run FROM entries)"
            " GROUP BY source_url, run"
        ).fetchall()
        return pa.table([[s[n] for s in spans] for n in range(3)], ["source_url", "start", "stop"])

    def close(self) -> None:
        self.db.close()


@ctingest.hookimpl
def ctingest_sink(url: str) -> SqliteSink | None:
    if url.startswith("sqlite:"):
        return SqliteSink(url.removeprefix("sqlite:"))
    return None
