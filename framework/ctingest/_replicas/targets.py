"""The sinks that are fed from a table: those of `--also`, of the config file, and of plugins."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from ctingest._base.errors import UsageError
from ctingest._base.redaction import redact, remember_password
from ctingest._base.text import suggest
from ctingest._config import core_options
from ctingest._config.file import key_of
from ctingest._config.settings import FILE_RANK, Layer, Option, Settings, resolve
from ctingest._contracts.consumer import Replica
from ctingest._plugin.command import Context
from ctingest._plugin.guard import Guard
from ctingest._replicas.registry import Keys, Record, Scope, replica_id
from ctingest._sink.columns.known import KnownColumns
from ctingest._sink.columns.projection import Projection, find_projection
from ctingest._sink.handle import SinkHandle, open_sink
from ctingest._sink.ledger import hashed


@dataclass(frozen=True)
class Origin:
    """The table from which rows are copied."""

    url: str
    schema: pa.Schema
    known: KnownColumns


@dataclass(frozen=True)
class Target:
    url: str
    context: Context
    """With the sink's own settings."""
    origin: Origin
    projection: Projection
    scope: Scope = field(default_factory=Scope)

    @property
    def id(self) -> str:
        return replica_id(self.url)

    @property
    def filter(self) -> str:
        return hashed(key) if (key := self.projection.filter_key) else ""

    def record(self, sent: Keys, error: str | None) -> Record:
        return Record.of(redact(self.url), self.scope, self.filter, sent, error)

    @asynccontextmanager
    async def open(self, *, as_replica: bool) -> AsyncIterator[SinkHandle]:
        context, origin = self.context, self.origin
        async with open_sink(
            self.url, context, self.projection, origin.known, is_replica=as_replica
        ) as sink:
            sink.feed_from(origin.schema, origin.url)
            sink.check_columns()
            yield sink


def sink_target(context: Context, origin: Origin, scope: Scope) -> Target:
    """The `--sink` of `export`."""
    settings = context.settings
    projection = find_projection(context.plugins, settings, origin.known, origin.schema)
    projection.fed_from(origin.schema, origin.known, origin.url)
    return Target(settings["sink"], context, origin, projection, scope)


def find_replicas(context: Context) -> list[Replica]:
    """Each URL once. A section of the config file wins over `--also`."""
    found = [*map(Replica, context.settings["also"]), *_configured(context)]
    for offer in context.plugins.collect("replicas", settings=context.settings):
        replica = Guard(offer.plugin).expect(offer.value, Replica, "an item from ctingest_replicas")
        found.append(replica)
    for replica in found:
        remember_password(replica.url)
    return list({replica_id(replica.url): replica for replica in found}.values())


def replica_target(context: Context, origin: Origin, replica: Replica) -> Target:
    """The command's own `--columns`, filters and `--ledger` are for its table, and do not apply."""
    if replica_id(replica.url) == replica_id(origin.url):
        raise UsageError(
            f"the replica {replica.url} is the table itself", remedy="name another sink"
        )
    options = _choices(context)
    own = {key_of(name): value for name, value in replica.choices.items()}
    for key in own.keys() - options.keys():
        cause = f"the replica {replica.url} cannot set {key!r}"
        raise UsageError(cause, remedy=suggest(key, options))
    layer = Layer(
        FILE_RANK,
        lambda option: own.get(option.name),
        lambda option: f"{option.name} of the replica {replica.url}",
    )
    values = {**resolve(list(options.values()), [layer]), "ledger": None, "sink": replica.url}
    return sink_target(
        replace(_with_settings(context, values), has_projection=True), origin, Scope()
    )


def _configured(context: Context) -> Iterator[Replica]:
    for url, table in (context.settings["replica"] or {}).items():
        remember_password(url)
        if not isinstance(table, Mapping):
            raise UsageError(
                f"replica has {url} = {table!r}",
                remedy='make it a section of the config file, [replica."URL"]',
            )
        yield Replica(url.strip(), table)


def _choices(context: Context) -> dict[str, Option]:
    options = [*core_options.CORE, *(offer.value for offer in context.plugins.collect("options"))]
    return {option.name: option for option in options if option.topic == "thinning"}


def _with_settings(context: Context, values: Mapping[str, object]) -> Context:
    settings = context.settings
    return replace(context, settings=Settings({**settings, **values}, settings.given))
