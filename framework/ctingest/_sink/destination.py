"""A sink that is sent a table's rows, with its own choice of rows and columns."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

from ctingest._base.errors import UsageError
from ctingest._base.text import suggest
from ctingest._config.file import key_of
from ctingest._config.settings import FILE_RANK, Layer, resolve
from ctingest._plugin.command import Context
from ctingest._sink.columns.projection import find_projection
from ctingest._sink.handle import SinkHandle, open_sink
from ctingest._sink.ledger import hashed


class Destination:
    """The `--sink` of the context, to be fed from a table. It is checked, and not yet opened."""

    def __init__(self, context: Context, table: SinkHandle) -> None:
        settings = context.settings
        self.url: str = settings["sink"]
        """The sink's URL."""
        self._context, self._table = context, table
        self._projection = find_projection(
            context.plugins, settings, table.known, table.columns, table.url
        )
        self._projection.fed_from(table.columns, table.known, table.url)

    @classmethod
    def of_replica(
        cls, context: Context, table: SinkHandle, url: str, choices: Mapping[str, object]
    ) -> "Destination":
        """`choices` has its own `columns` and `match`. Those of the command are for the table."""
        options = context.plugins.options_of("thinning")
        own = {key_of(name): value for name, value in choices.items()}
        for key in own.keys() - options.keys():
            raise UsageError(f"the replica {url} cannot set {key!r}", remedy=suggest(key, options))
        layer = Layer(
            FILE_RANK,
            lambda option: own.get(option.name),
            lambda option: f"{option.name} of the replica {url}",
        )
        values = {**resolve(list(options.values()), [layer]), "ledger": None, "sink": url}
        return cls(replace(context.with_settings(values), has_projection=True), table)

    @property
    def filter(self) -> str:
        """A hash of the key of its filter, or "" if it is sent every row."""
        return hashed(key) if (key := self._projection.filter_key) else ""

    @asynccontextmanager
    async def open(self, *, as_replica: bool) -> AsyncIterator[SinkHandle]:
        """A replica fails without long retries, and a call to it that hangs can be cancelled."""
        table = self._table
        async with open_sink(
            self.url, self._context, self._projection, table.known, is_replica=as_replica
        ) as sink:
            sink.feed_from(table.columns, table.url)
            sink.check_columns()
            yield sink
