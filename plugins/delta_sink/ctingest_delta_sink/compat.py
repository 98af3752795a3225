"""Keeps plugins working that were written against the seam's earlier names."""

from dataclasses import dataclass
from functools import partial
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
    """A `TransactionLog` that has some of its members under their earlier names."""

    forgetting: str
    """The earlier name of `lost_file_remedy`."""

    def claim(self) -> None:
        """The earlier name of `begin_write`."""

    def settle(self) -> bool:
        """The earlier name of `wait_for_mirror`."""

    def removed_since(self, moment: float) -> dict[str, float]:
        """The earlier form of `removals`."""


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
        members = {name: getattr(history, earlier) for name, earlier in _EARLIER_NAMES.items()}
        members["removals"] = partial(_removals, history)
        # With no summary, its own `open` and `listing` are called, as it expects.
        members |= {"bookmark": lambda: None, "resume": lambda bookmark: False}
        for name, member in members.items():
            setattr(history, name, member)
        return history


def _removals(history: History, since: float, until: float) -> list[tuple[str, float]]:
    return [(path, at) for path, at in history.removed_since(since).items() if at <= until]


def find_catalog(plugins: Plugins, settings: Settings) -> Catalog | None:
    """The catalog that a plugin offers by the hook, or else in the earlier way."""
    if offer := plugins.offer("catalog", settings=settings):
        if not hasattr(offer.value, "transaction_log"):
            raise offer.guard.wrong_result("ctingest_catalog", offer.value, "a seam.Catalog")
        catalog: Catalog = offer.value
        return catalog
    keeper = settings.get("catalog")
    return KeeperCatalog(keeper, settings) if keeper else None
