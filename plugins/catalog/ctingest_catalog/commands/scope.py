"""The tables that a `catalog` command is about: those named and their staging, or else all."""

from dataclasses import dataclass

from ctingest import Error, Settings
from ctingest_catalog.db import versions
from ctingest_catalog.db.database import Database
from ctingest_catalog.mirror.mirror import Lag, Mirror
from ctingest_delta_sink.seam import MAIN_PROPERTY, Store, locate


def named(settings: Settings) -> list[Store]:
    names = [name for name in ("table", "staging-path") if name in settings.given]
    return [locate(settings[name], settings["retry-for"]) for name in names]


@dataclass(frozen=True)
class Scope:
    db: Database
    settings: Settings

    def mirror(self, store: Store) -> Mirror:
        return Mirror(self.db, store, self.settings["mirror-attempts"])

    def mirrors(self) -> list[Mirror]:
        wanted = {str(store) for store in named(self.settings)}
        return [
            self.mirror(locate(table.location, self.settings["retry-for"]))
            for table in versions.tables(self.db)
            if not wanted or table.location in wanted or self._main_of(table) in wanted
        ]

    def lags(self) -> list[Lag]:
        return [lag for mirror in self.mirrors() if (lag := mirror.lag())]

    def check(self) -> None:
        if not self.db.exists():
            raise Error(f"there is no catalog at {self.db}", remedy="check --catalog")
        # A merge deletes a staging table, so that one need not exist.
        if "table" in self.settings.given and not self.mirrors():
            raise Error(
                f"the catalog {self.db} has no table at {locate(self.settings['table'])}",
                remedy="check --table, or import it with `ctingest catalog import`",
            )

    def _main_of(self, table: versions.TableRow) -> str | None:
        found = versions.live_actions(self.db, table.id, table.version, "metaData")
        return next((each.fields["configuration"].get(MAIN_PROPERTY) for each in found), None)
