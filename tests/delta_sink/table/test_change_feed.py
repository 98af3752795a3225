"""A table's change data feed shows the rows that changed, and not those that were only moved."""

import pyarrow as pa
import pytest

from tests.delta_sink.readers import chdb_indexes
from tests.support.aged import aged
from tests.support.tables import assert_equals_log, delta, indexes, keys, rows, write_foreign

TABLE, URL = "ct-table", "https://log.example"


def feed_since(version):
    feed = pa.table(delta(TABLE).load_cdf(starting_version=version).read_all()).to_pylist()
    return sorted((row["_change_type"], row["cert_index"]) for row in feed)


@pytest.fixture(params=["plain", "catalog"])
def changes_by(cli, request):
    """Turn the feed on, run a command, and return what deltalake reads from the feed."""
    catalog = ("--catalog", "sqlite:///c.db") if request.param == "catalog" else ()

    def run(*words):
        delta(TABLE).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
        version = delta(TABLE).version()
        if catalog:
            cli("catalog", "import", "--table", TABLE, *catalog)
        cli(*words, *catalog)
        return feed_since(version)

    return run


@pytest.mark.parametrize("files", [[range(50), [7]], [[*range(50), 7]], [range(8), range(7, 50)]])
def test_a_dropped_duplicate_is_one_delete(changes_by, files):
    for numbers in files:
        write_foreign(TABLE, keys(URL, numbers))
    assert changes_by("optimize") == [("delete", 7)]
    assert indexes(TABLE) == list(range(50))
    assert len(delta(TABLE).file_uris()) == 1


def test_a_clustered_file_shows_only_the_rows_that_it_loses(changes_by, cli, log, serve, fill):
    for each in (log, serve(log.entries)):
        fill(each, TABLE, (0, 40))
    delta(TABLE).update(
        {"not_after": "1"}, predicate=f"source_url = '{log.url}' AND cert_index = 7"
    )
    cli("optimize")
    assert changes_by("verify", "--deep", "--repair") == [("delete", 7), ("insert", 7)]


def test_the_duplicate_that_goes_is_the_other_programs(changes_by, log, fill):
    fill(log, TABLE, (0, 10))
    write_foreign(TABLE, keys(log.url, [9, 10]))
    assert changes_by("optimize") == [("delete", 9)]
    assert [row["sha1"] == "foreign" for row in rows(TABLE)] == [False] * 10 + [True]
    assert chdb_indexes(TABLE) == list(range(11))


def test_a_row_whose_url_is_respelled_has_changed(changes_by):
    write_foreign(TABLE, keys(URL, range(5)) + keys(URL + "/", [5]))
    assert changes_by("optimize") == [("delete", 5), ("insert", 5)]
    assert indexes(TABLE, URL) == list(range(6))


def test_keep_shows_only_the_rows_that_it_deletes(changes_by, cli, serve):
    log = serve(aged((5, 100), (5, 1)))
    cli("run", "--log", log.url, "--from", 0, "--columns", "seen")
    assert changes_by("optimize", "--keep", "30d") == [("delete", n) for n in range(5)]
    assert indexes(TABLE) == list(range(5, 10))


def test_a_repair_shows_only_the_row_that_it_replaces(changes_by, log, fill):
    fill(log, TABLE, (0, 40))
    delta(TABLE).update({"seen": "'2020-01-01T00:00:00Z'"}, predicate="cert_index = 7")
    assert changes_by("verify", "--repair") == [("delete", 7), ("insert", 7)]
    assert_equals_log(TABLE, log)


def test_a_merge_shows_only_the_new_rows(cli, log, fill, strategy):
    fill(log, TABLE, (0, 10))
    fill(log, "stg", (5, 12))
    delta(TABLE).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    version = delta(TABLE).version()
    cli("merge", "--staging-path", "stg", "--strategy", strategy)
    assert feed_since(version) == [("insert", 10), ("insert", 11)]
