"""Whatever happens to the table and to its index, a search gives what a scan gives."""

import random
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from deltalake import DeltaTable

from ctingest import Client, Error
from ctingest_delta_sink.table.metadata import TableFolder
from tests.support.aged import DAY
from tests.support.named import entry, random_name, random_pattern
from tests.support.tables import keys, rows, write_foreign

FOLDER = Path("ct-table/_ctingest/index")
SIZE = 120
ODD_NAMES = [
    "192.0.2.1",
    "192.0.2.200",
    "2001:db8::ab",
    "2001:DB8::1",
    "2001:db9::f",
    "exarnple.com",
    "example.net",
]


def random_entries(rng):
    """Over twelve days up to now, a little out of order, with several in one second."""
    start = round(time.time() - 12 * DAY)
    return [
        entry(
            *(random_name(rng) for _ in range(rng.randrange(4))),
            *rng.sample(ODD_NAMES, rng.random() < 0.3),
            time=(start + (n // 10) * DAY + rng.randrange(3)) * 1000 + rng.randrange(3) * 400,
            serial=rng.randrange(40),
            addresses=[f"192.0.2.{rng.randrange(9)}"] * (rng.random() < 0.2),
        )
        for n in range(SIZE)
    ]


def random_search(rng, logs):
    patterns = [random_pattern(rng) for _ in range(rng.choice([1, 1, 8]))]
    special = [
        "192.0.2.0/30",
        "foreign",
        ".changed.test",
        rng.choice(rows("ct-table", "sha256"))["sha256"],
    ]
    chosen = rng.choice(
        [*[{"pattern": patterns}] * 3, {"pattern": special}, {"serial": f"{rng.randrange(40):x}"}]
    )
    since = datetime.now(UTC) - timedelta(hours=100)
    extras = [{}, {"limit": rng.randrange(9)}, {"format": "names"}, {"log": logs[0].url}]
    return chosen | rng.choice(
        [*extras, {"unique": True, "limit": 5}, {"since": since, "limit": 3}]
    )


def rarer_searches():
    """One of each kind of pattern that has its own way through the index."""
    hashes = Client().sql("SELECT min(tbs_sha256) FROM ct WHERE tbs_sha256 != ''")[0].to_pylist()
    many = [f"*.{n}.test" for n in range(1500)] + ["*.ab.test"]
    patterns = (hashes, ["~example.com"], ["192.0.2.0/25", "2001:db8::/32"], many)
    patterns += ([".test", "!.ab.test", "!w*"], ["192.0.2.0/24", "!192.0.2.0/30"])
    return [{"pattern": each} for each in patterns]


class Killed(BaseException):
    pass


class Events:
    """Each public method is something that can happen."""

    def __init__(self, rng, logs, monkeypatch, index_without_tbs):
        self.go_back_to_the_earlier_index = index_without_tbs
        self._rng, self._logs, self._monkeypatch, self._ct = rng, logs, monkeypatch, Client()

    def fetch(self, **flags):
        start = self._rng.randrange(SIZE - 40)
        self._ct.run(log=self._rng.choice(self._logs).url, from_=start, to=start + 40, **flags)

    def merge(self):
        self._ct.run(log=self._logs[1].url, from_=0, to=50, staging_path="stg")
        if Path("stg").exists():
            self._ct.merge(staging_path="stg", strategy=self._rng.choice(["auto", "merge-into"]))

    def optimize(self):
        self._ct.optimize()

    def optimize_without_the_index(self):
        self._ct.optimize(no_plugin="search")

    def keep_fewer_days(self):
        self._ct.optimize(keep="9d", no_plugin=self._rng.choice([[], ["search"]]))

    def foreign_update(self):
        names = f"['x{self._rng.randrange(99)}.changed.test']"
        DeltaTable("ct-table").update({"all_domains": names}, predicate=self._some_rows())

    def foreign_update_and_compaction(self):
        self.foreign_update()
        self._rng.choice(
            [DeltaTable("ct-table").optimize.compact, self.optimize_without_the_index]
        )()

    def foreign_delete(self):
        DeltaTable("ct-table").delete(self._some_rows())
        self.fetch()

    def foreign_duplicates(self):
        write_foreign("ct-table", keys(self._logs[0].url, self._rng.choices(range(60, SIZE), k=3)))
        self._ct.index()
        DeltaTable("ct-table").delete(
            f"sha256 {self._rng.choice(['=', '!='])} 'foreign' AND cert_index > 90"
        )

    def foreign_restore(self):
        self.foreign_update()
        self._ct.index()
        (table := DeltaTable("ct-table")).restore(table.version() - 1)

    def repair(self):
        self.foreign_update()
        self._ct.optimize()
        with suppress(Error):  # of another program's rows
            self._ct.verify(deep=True, repair=True)

    def damage(self):
        found = sorted(FOLDER.glob("*"))
        for path in self._rng.sample(found, len(found) // 2):
            data = bytearray(path.read_bytes())
            data[self._rng.randrange(len(data))] ^= 1 << self._rng.randrange(8)
            path.write_bytes(self._rng.choice([data, data, data[:-9]]))
            if self._rng.random() < 0.2:
                path.unlink()

    def delete_the_index(self):
        shutil.rmtree(FOLDER, ignore_errors=True)

    def kill_the_indexer(self):
        writes_left, write = iter(range(self._rng.randrange(12))), TableFolder.write

        def write_and_die(*arguments):
            write(*arguments)
            if next(writes_left, None) is None:
                raise Killed

        self.fetch()
        with self._monkeypatch.context() as patch:
            patch.setattr(TableFolder, "write", write_and_die)
            with suppress(Killed, BaseExceptionGroup):
                self._ct.index()

    def _some_rows(self):
        start = self._rng.randrange(50, 90)
        return f"cert_index >= {start} AND cert_index < {start + self._rng.randrange(1, 20)}"


@pytest.mark.parametrize("seed", range(3))
def test_the_index_never_changes_the_answer(serve, monkeypatch, scanned, index_without_tbs, seed):
    rng, ct = random.Random(seed), Client()
    logs = [serve(random_entries(rng)) for _ in range(2)]
    events = Events(rng, logs, monkeypatch, index_without_tbs)
    names = [name for name in dir(events) if name[0] != "_"]
    ct.run(log=[log.url for log in logs], from_=20, to=100)
    ct.index()
    work = {True: 0, False: 0}
    rarer = rarer_searches()
    assert all(ct.search(**flags).rows for flags in rarer)
    for name in rng.sample(names, len(names)):
        getattr(events, name)()
        everything = {"pattern": ".test,foreign", "format": "names"}
        for flags in (
            everything,
            random_search(rng, logs),
            random_search(rng, logs),
            rng.choice(rarer),
        ):
            answers = []
            for no_index in (True, False):
                answers.append(ct.search(**flags, no_index=no_index))
                work[no_index] += scanned()
            assert answers[0] == answers[1], (name, flags)
        if rng.random() < 0.8:
            ct.index()
    assert work[False] < 0.7 * work[True]
