import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from ctingest import Client
from tests.support.named import entry
from tests.support.receiver import Receiver


@pytest.fixture
def receive():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Receiver())


@pytest.fixture
def hook(receive):
    return receive()


@pytest.fixture
def watchlist():
    def write(*lines):
        Path("new").write_text("\n".join(lines))
        Path("new").rename("list")

    write(".corp.test")
    return write


@pytest.fixture
def store(serve):
    """Put a new log in the table. An entry may be given by its name."""

    def run(*entries, **flags):
        log = serve([entry(e) if isinstance(e, str) else e for e in entries])
        Client().run(log=log.url, from_=0, **flags)
        return log

    return run


@pytest.fixture
def watch(cli, watchlist):
    return lambda *flags, code=0: cli("watch", "--watchlist", "list", *flags, code=code)


@pytest.fixture
def past_first_day(store, watch):
    """What is stored from now on is new, and so gives no summary."""
    store("first.test")
    watch()


@pytest.fixture
def alerts(watch):
    return lambda *flags: watch("--json", *flags).json["alerts"]


@pytest.fixture
def matched(alerts):
    return lambda *flags: sorted(name for alert in alerts(*flags) for name in alert["matched"])


@pytest.fixture
def script():
    def write(body, name="hook"):
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
        return f"exec:{name}"

    return write


@pytest.fixture
def make_version_1():
    """Remove from an alerts file what the later versions have added."""

    def run(path="ct-table/_ctingest/alerts.sqlite", version=1):
        tables = ["findings", "backfills", "sightings", "warned", "marks"]
        tables += ["lineages", "watchlist"] if version == 1 else []
        columns = "reason", "acknowledged", "note", "summary"
        script = [f"DROP TABLE {name}" for name in tables]
        script += ["DROP INDEX summarized", "DROP INDEX statuses"]
        script += [f"ALTER TABLE alerts DROP COLUMN {name}" for name in columns]
        with closing(sqlite3.connect(path)) as db:
            db.executescript(";".join([*script, f"PRAGMA user_version = {version}"]))

    return run
