"""Keeps plugins working that were written against the seam's earlier names."""

from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from ctingest import Plugins, Settings
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.txlog.base import Catalog, TableMetadata, TransactionLog

Header = TableMetadata

_EARLIER_NAMES = {
    "begin_write": "claim",
    "wait_for_mirror": "settle",
    "lost_file_remedy": "forgetting",
}


class History(TransactionLog, Protocol):
    """A `TransactionLog` that has three of its members under their earlier names."""

    forgetting: str
    """The earlier name of `lost_file_remedy`."""

    def claim(self) -> None:
        """The earlier name of `begin_write`."""

    def settle(self) -> bool:
        """The earlier name of `wait_for_mirror`."""


class Keeper(Protocol):
    """The earlier form of `Catalog`: the value of a plugin's setting called `catalog`."""

    def history(self, store: Store, source_schema: pa.Schema, settings: Settings) -> History:
        """The transaction log of the table in `store`."""


@dataclass(frozen=True)
class KeeperCatalog:
    """A `Keeper` as a `Catalog`."""

    keeper: Keeper
    settings: Settings

    def transaction_log(self, store: Store, source_schema: pa.Schema) -> TransactionLog:
        history = self.keeper.history(store, source_schema, self.settings)
        # Not wrapped, because `commit` is given the logs themselves as keys.
        for name, earlier in _EARLIER_NAMES.items():
            setattr(history, name, getattr(history, earlier))
        return history


def find_catalog(plugins: Plugins, settings: Settings) -> Catalog | None:
    """The catalog that a plugin offers by the hook, or else in the earlier way."""
    if offer := plugins.offer("catalog", settings=settings):
        if not hasattr(offer.value, "transaction_log"):
            raise offer.guard.wrong_result("ctingest_catalog", offer.value, "a seam.Catalog")
        catalog: Catalog = offer.value
        return catalog
    keeper = settings.get("catalog")
    return KeeperCatalog(keeper, settings) if keeper else None
