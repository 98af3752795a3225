"""All the columns that a command knows: the source's standard ones, and the derived ones."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from ctingest._base.console import logger
from ctingest._base.errors import UsageError
from ctingest._base.text import suggest
from ctingest._contracts.columns import DERIVED_BY, DerivedColumn
from ctingest._contracts.hints import SourceHints, hints_of
from ctingest._contracts.optional import SupportsColumnChoice, supports
from ctingest._contracts.source import PARTITION_BY, Source
from ctingest._plugin.guard import Guard
from ctingest._plugin.manager import Plugins
from ctingest._plugin.resolve import KEY_COLUMNS
from ctingest._sink.columns.recipe import Derivation, Recipe, is_same_kind

_NO_COLUMNS = pa.schema([])


class KnownColumns:
    def __init__(self, plugins: Plugins, source: Source, guard: Guard) -> None:
        self.standard: pa.Schema = source.schema
        self._plugins, self._source, self._guard = plugins, source, guard
        self._warned_of: set[tuple[str, ...]] = set()
        self._recipes: tuple[pa.Schema, dict[tuple[str, ...], Recipe | None]] = _NO_COLUMNS, {}

    def time_column(self, feature: str) -> str:
        """The source's column of times, or a `UsageError` that names what needs one."""
        if name := hints_of(self._source, SourceHints).time_column:
            return name
        cause = f"{feature} needs the time of each entry, and the source names no column for it"
        raise UsageError(cause, remedy="give the source a time_column")

    @cached_property
    def derived(self) -> Mapping[str, Derivation]:
        """Only a command that meets a derived column asks the plugins."""
        found: dict[str, Derivation] = {}
        for offer in self._plugins.collect("columns"):
            column, owner = _checked(offer.value, offer.plugin), self._plugins.owner(offer.plugin)
            name, other = column.name, found.get(column.name)
            is_taken = name in self.standard.names or name in self._sets
            # A plugin's column overrides a built-in one, so a later release cannot break it.
            if owner is None and (is_taken or other):
                continue
            if is_taken or (other and other.guard.plugin):
                rival = f"plugin {other.plugin}" if other else "the source"
                raise UsageError(
                    f"plugin {offer.plugin} adds the column {name}, as {rival} does",
                    remedy=f"rename it, or pass --no-plugin {offer.plugin}",
                )
            found[name] = Derivation(column, offer.plugin, Guard(owner))
        return found

    @property
    def set_names(self) -> list[str]:
        """The sets that `--columns` takes."""
        return list(self._sets)

    def choose(
        self, texts: Iterable[str], stored: pa.Schema = _NO_COLUMNS, origin: str = "the table"
    ) -> pa.Schema | None:
        """The schema that `--columns` names, or None if it names nothing.

        `stored` is the schema of `origin`, which the rows come from. It may have other columns
        too. The optional columns that it cannot give are left out.
        """
        if not (words := _words(texts)):
            return None
        fields = {field.name.lower(): field for field in self.standard}
        fields |= {name: derivation.field for name, derivation in self.derived.items()}
        fields |= {field.name.lower(): field for field in self.of_table(stored)}
        named = set(KEY_COLUMNS)
        for word in words:
            if word not in fields and word not in self._sets:
                close = suggest(word, [*fields, *self._sets], " ").strip()
                known = f"the columns are {', '.join(fields)}; the sets are {', '.join(self._sets)}"
                raise UsageError(f"there is no column {word}", remedy=f"{close} {known}".strip())
            named.update([word] if word in fields else map(str.lower, self._sets[word]))
        if unknown := sorted(named - fields.keys()):
            raise UsageError(f"no plugin offers {', '.join(unknown)}", remedy="name other columns")
        optional = self.optional_in(words) if stored else ()
        lacking = [name for name in optional if not self.recipe_for([name], stored)]
        self.warn_of_lacking(lacking, origin)
        named.difference_update(lacking)
        return self._schema(field for name, field in fields.items() if name in named)

    def optional_in(self, texts: Iterable[str]) -> list[str]:
        """The derived columns that `--columns` names only through a set.

        A set can gain such columns, so a table that was created with it may lack them.
        """
        if not (words := _words(texts)):
            return []
        in_sets = {name.lower() for word in words for name in self._sets.get(word, ())}
        return [name for name in self.derived if name in in_sets and name not in words]

    def warn_of_lacking(self, names: Sequence[str], url: str) -> None:
        """Say that these optional columns are left out, once however often a sink is opened."""
        if names and (url, *names) not in self._warned_of:
            self._warned_of.add((url, *names))
            cause = f"{url} was created without {', '.join(names)}, which --columns leaves out"
            logger.warning("%s; for the whole set, fetch into a new table", cause)

    def of_table(self, stored: pa.Schema) -> pa.Schema:
        """A table's columns, with the standard ones as the source has them."""
        return self._schema(
            self.standard.field(field.name) if field.name in self.standard.names else field
            for field in stored
        )

    def source_for(self, wanted: Collection[str]) -> Source:
        """The source, set up to compute only what these columns need, if it can be."""
        source = self._source
        if set(wanted) == set(self.standard.names) or not supports(source, SupportsColumnChoice):
            return self._source
        own = [name for name, each in self.derived.items() if each.guard == self._guard]
        with self._guard.calling("with_columns()"):
            offered = source.with_columns([*self.standard.names, *own]).schema.names
            narrowed = source.with_columns(list(self._inputs(wanted, offered, ())))
        # A source that wraps another may have passed the call on to that one.
        return narrowed if type(narrowed) is type(self._source) else self._source

    def recipe(self, wanted: pa.Schema, available: pa.Schema, origin: str) -> Recipe:
        """How to get `wanted` from the rows of `origin`. Raises `UsageError` if there is no way."""
        inputs: list[str] = []
        steps: dict[str, tuple[Derivation, pa.Schema]] = {}

        def resolve(name: str, needed_by: tuple[str, ...]) -> pa.Field:
            if name in available.names:
                inputs.append(name)
                return available.field(name)
            if name not in self.derived or name in needed_by:
                raise self._unavailable(name, needed_by, wanted, available, origin)
            column = (derivation := self.derived[name]).column
            if name not in steps:
                given = [*column.needs, *(each for each in column.uses if each in available.names)]
                fields = [resolve(each, (*needed_by, name)) for each in given or KEY_COLUMNS]
                steps[name] = derivation, pa.schema(fields)
            return derivation.field

        for field in wanted:
            if not is_same_kind(kind := resolve(field.name, ()).type, field.type):
                raise UsageError(
                    f"the column {field.name} is stored as {field.type}, but is now {kind}",
                    remedy="change its plugin back, or use a new table",
                )
        return Recipe(list(dict.fromkeys(inputs)), list(steps.values()))

    def recipe_for(self, names: Sequence[str], available: pa.Schema) -> Recipe | None:
        """How to get some columns from those that are available. None if there is no way."""
        # A search asks a dozen times. Hashing a schema is slow, so only the last one is kept.
        schema, recipes = self._recipes
        if schema is not available:
            self._recipes = available, (recipes := {})
        if (key := tuple(names)) not in recipes:
            recipes[key] = self._find_recipe(names, available)
        return recipes[key]

    def _find_recipe(self, names: Sequence[str], available: pa.Schema) -> Recipe | None:
        if not all(name in available.names or name in self.derived for name in names):
            return None
        fields = (
            available.field(n) if n in available.names else self.derived[n].field for n in names
        )
        try:
            return self.recipe(pa.schema(fields), available, "the table")
        except UsageError:
            return None

    @cached_property
    def _sets(self) -> Mapping[str, Sequence[str]]:
        sets: dict[str, Sequence[str]] = {"all": self.standard.names}
        with self._guard.calling("column_sets()"):
            sets.update(hints_of(self._source, SourceHints).column_sets())
        return sets

    def _schema(self, fields: Iterable[pa.Field]) -> pa.Schema:
        schema, metadata = pa.schema(fields), self.standard.metadata or {}
        is_partitioned = metadata.get(PARTITION_BY, b"").decode() in schema.names
        return schema.with_metadata(metadata) if is_partitioned else schema

    def _inputs(
        self, names: Iterable[str], offered: Collection[str], needed_by: tuple[str, ...]
    ) -> Iterator[str]:
        for name in names:
            if name in offered:
                yield name
            elif name in self.derived and name not in needed_by:
                column = self.derived[name].column
                yield from self._inputs([*column.needs, *column.uses], offered, (*needed_by, name))

    def _unavailable(
        self,
        name: str,
        needed_by: tuple[str, ...],
        wanted: pa.Schema,
        available: pa.Schema,
        origin: str,
    ) -> UsageError:
        if name in needed_by:
            return UsageError(f"the column {name} needs itself", remedy="correct its plugin")
        if needed_by:
            return UsageError(
                f"the column {needed_by[0]} is computed from {name}, which {origin} lacks",
                remedy=f"leave {needed_by[0]} out",
            )
        if plugin := (wanted.field(name).metadata or {}).get(DERIVED_BY):
            return UsageError(
                f"the column {name} comes from plugin {plugin.decode()}, which is not loaded",
                remedy="install that plugin, or pass it with --plugin",
            )
        lacking = [n for n in wanted.names if n not in available.names and n not in self.derived]
        return UsageError(
            f"{origin} lacks {', '.join(lacking)}",
            remedy="choose other columns with --columns, or use another table",
        )


def _words(texts: Iterable[str]) -> list[str]:
    return list(filter(None, (part.strip().lower() for text in texts for part in text.split(","))))


def _checked(column: object, plugin: str) -> DerivedColumn:
    guard, what = Guard(plugin), "in an item from ctingest_columns"
    column = guard.expect(column, DerivedColumn, "an item from ctingest_columns")
    if not (isinstance(column.name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", column.name)):
        raise guard.wrong_result(f"`name` {what}", column.name, "a name in lower_case")
    guard.expect(column.type, pa.DataType, f"`type` {what}")
    for field, names in (("needs", column.needs), ("uses", column.uses)):
        if not isinstance(names, list | tuple):
            raise guard.wrong_result(f"`{field}` {what}", names, "a list of columns")
    return column
