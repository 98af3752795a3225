"""Which main table a staging table belongs to, and which pairs of tables are refused."""

import pyarrow as pa

from ctingest import Route, UsageError
from ctingest_delta_sink.store import Store, locate
from ctingest_delta_sink.table import Table

_MAIN, _MAIN_ID = "ctingest.mainTable", "ctingest.mainTableId"


def mark(main: Table) -> dict[str, str]:
    """The properties of a new staging table. The id still finds a main table that has moved."""
    return {_MAIN: str(main.store)} | ({_MAIN_ID: main.header.id} if main.exists else {})


def is_marked(table: Table) -> bool:
    return _MAIN in table.properties


def pair(route: Route, schema: pa.Schema, *, force: bool) -> tuple[Table, Table]:
    """The staging and the main table that a route means, opened."""
    assert route.staging is not None
    staging, main = Table(locate(route.staging), schema), Table(locate(route.main), schema)
    if route.main_is_named:
        _refuse_nesting(staging.store, main.store)
    staging.open()
    marks = staging.properties
    if _MAIN in marks and not route.main_is_named:
        main = Table(locate(marks[_MAIN]), schema)
    _refuse_nesting(staging.store, main.store)
    main.open()
    if is_marked(main) and not force:
        raise UsageError(
            f"{main} is itself the staging table of {main.properties[_MAIN]}; swap --table and "
            "--staging-path, or pass --force"
        )
    if _MAIN in marks and not force:
        same_place = _same(locate(marks[_MAIN]), main.store)
        if not same_place and not (main.exists and main.header.id == marks.get(_MAIN_ID)):
            raise UsageError(
                f"{staging} is the staging table of {marks[_MAIN]}, not of {main}; leave --table "
                "out, or pass --force"
            )
    # Creating a main table where nobody asked for one would move the rows out of sight.
    if staging.exists and not main.exists and not route.main_is_named:
        if _MAIN not in marks:
            raise UsageError(f"{staging} does not say which table it is for; name it with --table")
        if _MAIN_ID in marks:
            raise UsageError(
                f"the main table of {staging} is gone from {main}; name it with --table"
            )
    return staging, main


def _same(one: Store, other: Store) -> bool:
    return one.contains(other) and other.contains(one)


def _refuse_nesting(staging: Store, main: Store) -> None:
    if staging.contains(main) or main.contains(staging):
        relation = "contains" if staging.contains(main) else "lies inside"
        raise UsageError(
            f"the staging path {staging} {'is' if _same(staging, main) else relation} the main "
            f"table {main}; give staging a folder of its own"
        )
