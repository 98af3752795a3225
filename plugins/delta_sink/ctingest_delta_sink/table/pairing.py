"""Which main table a staging table belongs to, and which pairs of tables are refused."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from ctingest import KeepPolicy, Route, UsageError, is_added_column
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table import keep_policy
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_delta_sink.txlog.base import Catalog

MAIN_PROPERTY = "ctingest.mainTable"
"""The property of a staging table that holds the location of its main table."""
_MAIN_ID = "ctingest.mainTableId"


def mark(main: OpenTable) -> dict[str, str]:
    """The properties of a new staging table. The id identifies main even if it moves."""
    return {MAIN_PROPERTY: str(main.store)} | ({_MAIN_ID: main.header.id} if main.exists else {})


def is_marked(table: OpenTable) -> bool:
    return MAIN_PROPERTY in table.properties


@contextmanager
def pair(
    route: Route, schema: pa.Schema, catalog: Catalog | None, *, force: bool, retry_for: float
) -> Iterator[tuple[OpenTable, OpenTable]]:
    """Open the staging table and the main table of a route."""
    assert route.staging is not None
    place = locate(route.main, retry_for)
    staging = OpenTable(locate(route.staging, retry_for), schema, catalog)
    if route.main_is_named:
        _refuse_nesting(staging.store, place)
    with closing(staging.txlog):
        staging.open()
        if is_marked(staging) and not route.main_is_named:
            place = locate(staging.properties[MAIN_PROPERTY], retry_for)
        _refuse_nesting(staging.store, place)
        main = OpenTable(place, schema, catalog)
        with closing(main.txlog):
            main.open()
            _refuse_mismatch(staging, main, route, force=force)
            require_same_columns(staging, main)
            yield staging, main


def _refuse_mismatch(staging: OpenTable, main: OpenTable, route: Route, *, force: bool) -> None:
    marks = staging.properties
    if is_marked(main) and not force:
        raise UsageError(
            f"{main} is itself the staging table of {main.properties[MAIN_PROPERTY]}",
            remedy="swap --table and --staging-path, or pass --force",
        )
    if MAIN_PROPERTY in marks and not force:
        same_place = _same(locate(marks[MAIN_PROPERTY]), main.store)
        if not same_place and not (main.exists and main.header.id == marks.get(_MAIN_ID)):
            raise UsageError(
                f"{staging} is the staging table of {marks[MAIN_PROPERTY]}, not of {main}",
                remedy="leave --table out, or pass --force",
            )
    # Otherwise the rows would end up in a new table that the user does not know about.
    if staging.exists and not main.exists and not route.main_is_named:
        if MAIN_PROPERTY not in marks:
            raise UsageError(
                f"{staging} does not say which table it is for", remedy="name it with --table"
            )
        if _MAIN_ID in marks:
            raise UsageError(
                f"there is no table at {main}, which {staging} records as its main table",
                remedy="name it with --table",
            )


def merged_policy(staging: OpenTable, main: OpenTable) -> KeepPolicy:
    """Main's policy, with the floors that staged runs have set or lowered."""
    return main.policy.lowered_to(keep_policy.STAGED.read(staging.properties, staging).floors)


def require_same_columns(staging: OpenTable, main: OpenTable) -> None:
    """Only main may have more, and only those that another program added."""
    if not (staging.exists and main.exists):
        return
    needed = (field.name for field in main.schema if not is_added_column(field, main.source_schema))
    lacking = [name for name in needed if name not in staging.schema.names]
    extra = [name for name in staging.schema.names if name not in main.schema.names]
    if details := [
        f"{verb} {', '.join(n)}" for verb, n in (("lacks", lacking), ("has", extra)) if n
    ]:
        raise UsageError(
            f"the staging table {staging} {', and '.join(details)}, unlike {main}",
            remedy="use a new staging path, or copy its rows with `ctingest export`",
        )


def _same(one: Store, other: Store) -> bool:
    return one.contains(other) and other.contains(one)


def _refuse_nesting(staging: Store, main: Store) -> None:
    if staging.contains(main) or main.contains(staging):
        relation = "contains" if staging.contains(main) else "lies inside"
        raise UsageError(
            f"the staging path {staging} {'is' if _same(staging, main) else relation} the main "
            f"table {main}",
            remedy="give staging a folder of its own",
        )
