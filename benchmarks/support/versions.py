"""The same rows, in the tables of this version of ctingest and of another."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support.measure import Cost, ctingest
from benchmarks.support.tables import clone, fetch, kept, optimize
from benchmarks.support.traffic import Traffic

OURS = sys.executable


@dataclass(frozen=True)
class Versions:
    """A version is given by its Python. Each table is made when it is first asked for."""

    other: str
    traffic: Traffic

    @property
    def pythons(self) -> tuple[str, str]:
        return OURS, self.other

    def folder(self, python: str) -> Path:
        return self.traffic.folder / f"tables-{hashlib.sha256(python.encode()).hexdigest()[:8]}"

    def full(self, python: str, traffic: Traffic | None = None) -> Path:
        """An optimized table with the standard columns."""
        traffic = traffic or self.traffic
        self.optimizing(python, traffic)
        return self.folder(python) / traffic.label / "full"

    def optimizing(self, python: str, traffic: Traffic) -> Cost:
        """The other version fetches the rows. This one starts from its table, as in an upgrade."""

        def make(table: Path) -> Cost:
            if python == OURS:
                clone(self.full(self.other, traffic), table)
            else:
                fetch(traffic, table, python=python)
            return optimize(table, python)

        return kept(self.folder(python) / traffic.label / "full", make)

    def names(self, python: str) -> Path:
        """An optimized table with the version's own set `names`."""

        def make(table: Path) -> Cost:
            copy = ("--table", self.full(self.other), "--sink", f"delta:{table}")
            ctingest("export", *copy, "--columns", "names", python=python)
            return optimize(table, python)

        kept(table := self.folder(python) / self.traffic.label / "names", make)
        return table

    def indexed(self, python: str) -> Path:
        def make(table: Path) -> Cost:
            clone(self.full(python), table)
            return ctingest("index", "--table", table, python=python)

        kept(table := self.folder(python) / self.traffic.label / "indexed", make)
        return table
