import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from ctingest_catalog.db import versions
from ctingest_catalog.db.database import Database
from ctingest_catalog.db.url import CatalogUrl
from ctingest_delta_sink.storage.factory import locate


class Catalog:
    """The catalog that every command of a test uses, and a view into it."""

    def __init__(self, url):
        self.url = url

    @contextmanager
    def open(self):
        with closing(Database(CatalogUrl.parse(self.url))) as db:
            yield db

    def sql(self, query, *parameters):
        with self.open() as db, db.writing():
            return db.rows(query, *parameters)

    def table(self, table):
        with self.open() as db:
            return versions.find(db, str(locate(table)))

    def files(self, table, version):
        found = self.table(table)
        with self.open() as db:
            return sorted(r.subject for r in versions.live_actions(db, found.id, version, "add"))

    @contextmanager
    def left_out(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("CTINGEST_CATALOG")
            yield


def use(engine, request, monkeypatch):
    is_server = engine == "postgresql"
    url = request.getfixturevalue("postgres") if is_server else f"{engine}:///{os.getcwd()}/db/cat"
    monkeypatch.setenv("CTINGEST_CATALOG", url)
    return Catalog(url)


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def catalog(request, monkeypatch):
    return use(request.param, request, monkeypatch)


@pytest.fixture
def sqlite(request, monkeypatch):
    """For what has nothing to do with the database."""
    return use("sqlite", request, monkeypatch)


@pytest.fixture
def outage(monkeypatch):
    """While entered, a table's log folder cannot be written, even by root."""

    @contextmanager
    def block(table):
        folder, aside = Path(table, "_delta_log"), Path(f"{table}.aside")
        folder.mkdir(parents=True, exist_ok=True)
        folder.rename(aside)
        folder.touch()
        with monkeypatch.context() as patch:
            patch.setenv("CTINGEST_DRAIN", "0.15")
            yield aside
        folder.unlink()
        aside.rename(folder)

    return block
