"""A table that was created before a set gained columns still takes that set."""

from pathlib import Path

import pytest

from ctingest_ct_source.schema import SCHEMA
from tests.support.commands import Result, contents, wait_until
from tests.support.replicas import received
from tests.support.tables import EARLIER_NAMES, rows, stored

KEY = {"source_url", "cert_index"}
EARLIER = {
    "names": {*EARLIER_NAMES.split(","), *KEY},
    "metadata": {*SCHEMA.names, "ip_addresses", "spki_sha256", "tbs_sha256"} - {"as_der"},
}
LACKING = {"metadata": "key_algorithm, key_bits, issuer_organization"}
LACKING["names"] = f"tbs_sha256, {LACKING['metadata']}"


def run(log, *flags):
    return "run", "--log", log.url, "--from", 0, *flags


@pytest.fixture(params=EARLIER)
def name(request, cli, log):
    """The name of a set, with whose earlier columns `ct-table` has been created."""
    cli(*run(log, "--to", 10, "--columns", ",".join(EARLIER[request.param])))
    return request.param


def assert_warns_once(result, name, table="ct-table"):
    (warning,) = (line for line in result.err.splitlines() if "created without" in line)
    assert warning.startswith("warning: ")
    assert f"{table} was created without {LACKING[name]}, which --columns leaves out" in warning


def assert_has_earlier_columns(found, name, count):
    assert [set(row) for row in found] == [EARLIER[name]] * count


def test_run(cli, log, name):
    assert_warns_once(cli(*run(log, "--columns", name)), name)
    assert_has_earlier_columns(rows("ct-table"), name, 40)


def test_follow(spawn, log, name):
    flags = ("--from", 0, "--commit-every", 0, "--columns", name)
    follower = spawn("follow", "--log", log.url, *flags)
    wait_until(lambda: stored("ct-table") == 40)
    follower.terminate()
    result = Result.of(follower)
    assert result.code == 0
    assert_warns_once(result, name)


def test_staging_and_merge(cli, log, name):
    Path("ctingest.toml").write_text(f'columns = "{name}"\nstaging-path = "stg"')
    for stop in (20, 40):
        assert_warns_once(cli(*run(log, "--to", stop)), name)
    assert cli("merge", "--json").merged == (30, 0)
    assert_has_earlier_columns(rows("ct-table"), name, 40)


def test_export_and_read_from_it(cli, name):
    assert_warns_once(cli("export", "--sink", "delta:copy", "--columns", name), name)
    assert_has_earlier_columns(rows("copy"), name, 10)
    assert_warns_once(read := cli("read", "--columns", name, "--json"), name)
    assert_has_earlier_columns(read.json["rows"], name, 10)


def test_export_to_it(cli, log, name):
    cli(*run(log, "--table", "full"))
    export = ("export", "--table", "full", "--sink", "delta:ct-table", "--columns", name)
    assert_warns_once(cli(*export), name)
    assert_has_earlier_columns(rows("ct-table"), name, 40)


def test_a_replica_of_it(cli, log, name):
    Path("ctingest.toml").write_text(f'[replica."jsonl:out"]\ncolumns = "{name}"')
    assert_warns_once(cli(*run(log, "--columns", name, "--also", "jsonl:out")), name)
    assert_has_earlier_columns(received("out"), name, 40)


def test_as_a_replica(cli, log, name):
    Path("ctingest.toml").write_text(f'[replica."delta:ct-table"]\ncolumns = "{name}"')
    assert_warns_once(cli(*run(log, "--table", "full", "--also", "delta:ct-table")), name)
    assert_has_earlier_columns(rows("ct-table"), name, 40)


def test_a_column_that_is_named_itself_is_never_left_out(cli, log, name):
    before, flags = contents(), ("--columns", f"{name},key_bits", "-q")
    assert "which lacks key_bits;" in cli(*run(log, *flags), code=2).line
    assert "key_bits is computed from" in cli("export", "--sink", "jsonl:out", *flags, code=2).line
    assert contents() == before


def test_it_cannot_feed_a_table_with_the_whole_set(cli, log, name):
    cli(*run(log, "--to", 5, "--table", "whole", "--columns", name))
    line = cli("export", "--sink", "delta:whole", "--columns", name, "-q", code=2).line
    assert "is computed from as_der, which delta:./ct-table lacks" in line
    assert stored("whole") == 5


def test_a_table_with_the_whole_set_gets_no_warning(cli, log):
    for stop in (5, 10):
        assert "created without" not in cli(*run(log, "--to", stop, "--columns", "names")).err
