"""Derived columns from plugins."""

from pathlib import Path

import pytest

from tests.support.commands import contents
from tests.support.replicas import received
from tests.support.tables import rows, stored

PLUGIN = """
    import pyarrow as pa
    import pyarrow.compute as pc

    def count(rows):
        return {count}

    def is_strong(rows):
        return [bits > 2000 for bits in rows["key_bits"].to_pylist()]

    @ctingest.hookimpl
    def ctingest_columns():
        return [
            ctingest.DerivedColumn({name!r}, {kind}, {needs!r}, count),
            ctingest.DerivedColumn("is_strong", pa.bool_(), ["key_bits"], is_strong),
        ]
"""


@pytest.fixture
def plugin(install):
    def run(**changes):
        parts = {"name": "name_count", "kind": "pa.int64()", "needs": ["all_domains"]}
        parts["count"] = 'pc.list_value_length(rows["all_domains"])'
        install("mine", PLUGIN.format(**parts | changes))

    return run


def run(log, *flags):
    return "run", "--log", log.url, "--from", 0, *flags


def test_a_column_is_the_same_stored_sent_or_computed_on_reading(cli, log, fill, plugin):
    plugin()
    choice = ("--columns", "name_count,is_strong")
    fill(log, "full", (0, 40))
    cli(*run(log, "--to", 10, *choice))
    cli(*run(log))
    cli(*run(log, "--sink", "jsonl:sent", *choice))
    cli("export", "--table", "full", "--sink", "jsonl:read", *choice)
    found = rows("ct-table")
    assert [row["name_count"] for row in found] == [len(r["all_domains"]) for r in rows("full")]
    assert {row["is_strong"] for row in found} == {True, False}
    for path in ("sent", "read"):
        assert sorted(received(path), key=lambda row: row["cert_index"]) == found


def test_workers_compute_a_plugins_column(cli, serve, plugin):
    plugin()
    result = cli(*run(serve(8200), "--workers", 2, "--columns", "name_count"))
    assert "one process" not in result.err
    assert {row["name_count"] for row in rows("ct-table")} == {1, 2}


def test_a_function_gets_plain_types_and_only_its_columns(cli, log, plugin):
    count = '[len(rows.columns) * (rows["chain"].type == pa.list_(pa.string()))] * len(rows)'
    plugin(needs=["chain"], count=count)
    cli(*run(log, "--columns", "name_count,sha1"))
    assert {row["name_count"] for row in rows("ct-table")} == {1}


@pytest.mark.parametrize(
    ("changes", "says", "code"),
    [
        ({"count": '["1"] * len(rows)'}, "gave values of type string", 1),
        ({"count": "[1.5] * len(rows)"}, "gave values of type double", 1),
        ({"count": "[1]"}, "gave 1 values for 3 rows", 1),
        ({"count": "None"}, "gave one NoneType", 1),
        ({"count": "7"}, "do not fit", 1),
        ({"kind": '"long"'}, "`type` in an item from ctingest_columns", 1),
        ({"needs": "all_domains"}, "`needs` in an item", 1),
        ({"needs": ["nothing"]}, "computed from nothing, which the source lacks", 2),
        ({"needs": ["name_count"]}, "needs itself", 2),
        ({"name": "sha1"}, "adds the column sha1, as the source does", 2),
        ({"name": "Name Count"}, "a name in lower_case", 1),
    ],
)
def test_a_wrong_column_is_one_line_before_anything_is_written(
    cli, log, plugin, changes, says, code
):
    plugin(**changes)
    assert says in cli(*run(log, "--columns", "name_count", "-q"), code=code).line
    assert not Path("ct-table").exists()


def test_a_replicas_wrong_column_is_found_as_early(cli, log, plugin):
    plugin(count='["1"] * len(rows)')
    Path("ctingest.toml").write_text('[replica."jsonl:out"]\ncolumns = "name_count"')
    assert "gave values of type string" in cli(*run(log, "-q"), code=1).line
    assert not Path("ct-table").exists()


def test_a_function_that_fails_on_real_rows_stores_none(cli, log, plugin):
    plugin(count='[1 // (1 - len(names[:1])) for names in rows["all_domains"].to_pylist()]')
    line = cli(*run(log, "--columns", "name_count", "-q"), code=1).line
    assert "plugin mine failed in the column name_count: ZeroDivisionError" in line
    assert stored("ct-table") == 0


def test_without_its_plugin_a_table_is_read_but_not_written(cli, log, plugin):
    plugin()
    cli(*run(log, "--to", 10, "--columns", "names,name_count"))
    before, off = contents(), ("--no-plugin", "mine", "-q")
    for command in (run(log), ("follow",)):
        assert "name_count comes from plugin mine" in cli(*command, *off, code=2).line
    assert contents() == before
    cli("optimize", *off)
    cli("export", "--sink", "jsonl:out", *off)
    assert all(row["name_count"] == len(row["all_domains"]) for row in received("out"))


def test_a_plugins_column_takes_the_name_of_a_built_in_one(cli, log, fill, plugin):
    plugin(name="key_bits")
    cli(*run(log, "--columns", "key_bits"))
    assert {row["key_bits"] for row in rows("ct-table")} == {1, 2}
