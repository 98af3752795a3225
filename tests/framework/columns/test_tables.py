"""A table has the columns that it was created with."""

import re
import shutil
from collections import namedtuple
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import Field, Schema

from ctingest_certificates.batch import fields
from ctingest_ct_source.decode import batch
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.local import LocalStore
from ctingest_demo.certificates import MIDNIGHT
from ctingest_demo.sharing import sharing_logs
from tests.support.commands import Result, contents, wait_until
from tests.support.replicas import received
from tests.support.tables import EARLIER_NAMES, assert_equals_log, delta, indexes, rows, stored

KEY = {"source_url", "cert_index"}
NAMES = {"seen", "seen_date", "update_type", "all_domains", "ip_addresses", "issuer_aggregated"}
IN_BOTH = {"tbs_sha256", "issuer_organization", "key_algorithm", "key_bits"}
NAMES |= {"not_before", "not_after", *IN_BOTH, *KEY}
METADATA = {*SCHEMA.names, "ip_addresses", "spki_sha256", *IN_BOTH} - {"as_der"}
CHOICES = {
    "names": NAMES,
    "metadata": METADATA,
    " All_Domains, key_bits": {"all_domains", "key_bits", *KEY},
}


def run(log, *flags):
    return "run", "--log", log.url, "--from", 0, *flags


@pytest.mark.parametrize(
    ("choice", "where"),
    [*((choice, "disk") for choice in CHOICES), ("names", "s3"), (" All_Domains, key_bits", "sql")],
)
def test_every_command_works_on_any_choice(cli, log, request, monkeypatch, choice, where):
    place = request.getfixturevalue("s3") if where == "s3" else "."
    if where == "sql":
        monkeypatch.setenv("CTINGEST_CATALOG", "sqlite:///catalog.db")
    monkeypatch.setenv("CTINGEST_TABLE", table := f"{place}/ct")
    staging = ("--staging-path", f"{place}/stg")
    assert cli(*run(log, "--to", 10, "--columns", choice, "--json")).json["verified"] == 10
    cli(*run(log, "--to", 25, *staging))
    cli(*run(log, "--to", 15))
    assert cli("merge", *staging, "--json").merged == (10, 5)
    cli(*run(log))
    assert cli("optimize", "--vacuum", "--retention", 0, "--json").json["removed"]
    cli("gaps", "--check")
    assert set(cli("status", "--json").json["columns"]) == CHOICES[choice]
    assert len(cli("search", ".example", "--json").json["results"]) == 40
    cli("export", "--sink", "jsonl:out")
    assert {frozenset(row) for row in received("out")} == {frozenset(CHOICES[choice])}
    if where == "sql":
        cli("catalog", "verify")
    cli(*run(log, "--table", "full", "--columns", "all,metadata,key_bits"))
    assert rows(table) == [{name: row[name] for name in CHOICES[choice]} for row in rows("full")]


def test_follow_creates_a_table_and_goes_on_without_the_flag(spawn, log):
    for log.size, flags in ((20, ("--columns", "names")), (40, ())):
        follower = spawn("follow", "--log", log.url, "--from", 0, "--commit-every", 0, *flags)
        wait_until(lambda: stored("ct-table") == log.size)
        follower.terminate()
        assert Result.of(follower).code == 0
    assert set(rows("ct-table")[-1]) == NAMES


def test_a_merge_creates_main_with_the_staged_columns(cli, log):
    cli(*run(log, "--columns", "names", "--staging-path", "stg", "--table", "ct"))
    cli("merge", "--staging-path", "stg", "--also", "jsonl:out")
    assert set(rows("ct")[0]) == set(received("out")[0]) == NAMES


def test_columns_that_nobody_chose_are_not_computed(cli, log, monkeypatch):
    for owner, name in ((batch, "_digests"), (batch._Batch, "chain"), (batch._Batch, "as_der")):
        monkeypatch.delattr(owner, name)
    monkeypatch.delattr(fields.Certificates, "_serial_number")
    cli(*run(log, "--columns", "names"))
    assert stored("ct-table") == 40


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (("verify",), "lacks cert_link, as_der, chain, so its leaves cannot be rebuilt"),
        (("export", "--sink", "jsonl:out", "--columns", "sha1,sha256"), "lacks sha256, sha1"),
        (("export", "--sink", "jsonl:out", "--columns", "spki_sha256"), "computed from as_der"),
        (("run", "--from", 0, "--columns", "all"), "issuer_organization, and lacks source_name"),
        (("run", "--from", 0, "--columns", "all", "--staging-path", "stg"), "differs"),
        (("follow", "--columns", "names,sha1"), "which lacks sha1"),
        (("run", "--from", 0, "--columns", "nmaes"), "did you mean names? the columns are cert_"),
    ],
)
def test_what_a_table_lacks_is_named_before_any_change(cli, log, command, says):
    cli(*run(log, "--to", 10, "--columns", "names"))
    before = contents()
    assert says in cli(*command, "-q", code=2).line
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (("search", "x"), "search needs all_domains"),
        (("export", "--sink", "jsonl:out", "--match", "x"), "the filter reads all_domains"),
        (("optimize", "--keep", "1d"), "--keep needs seen"),
    ],
)
def test_a_table_of_keys_alone_says_what_each_feature_needs(cli, log, command, says):
    cli(*run(log, "--columns", "cert_index"))
    assert says in cli(*command, "-q", code=2).line


@pytest.mark.parametrize("flag", [("--since", "1d"), ("--issuer", "x"), ("--unexpired",)])
def test_a_search_filter_never_answers_without_its_column(cli, log, flag):
    cli(*run(log, "--columns", "all_domains"))
    assert f"{flag[0]} needs" in cli("search", ".example", *flag, "-q", code=2).line


def test_unique_needs_a_column_that_tells_certificates_apart(cli, log):
    cli(*run(log, "--columns", EARLIER_NAMES))
    line = cli("search", "x", "--unique", "-q", code=2).line
    assert "--unique needs tbs_sha256" in line


@pytest.mark.parametrize("form", ["table", "csv", "names", "json"])
def test_search_leaves_blank_what_the_table_lacks(cli, log, form):
    cli(*run(log, "--columns", "all_domains"))
    out = cli("search", ".example", "--format", form).out
    assert rows("ct-table")[0]["all_domains"][0] in out
    assert "1970" not in out.split()
    assert "1970-" not in out


def test_verify_needs_only_the_columns_of_the_leaf_and_compares_derived_ones(cli, log):
    cli(*run(log, "--columns", "update_type,seen,cert_link,as_der,chain,key_bits"))
    assert cli("verify", "--deep", "--json").json["verified"] == 40
    before = rows("ct-table")
    delta("ct-table").update({"key_bits": "1"}, predicate="cert_index = 7")
    assert cli("verify", "--deep", "--repair", "--json").spans("repaired") == [(7, 8)]
    assert rows("ct-table") == before


def test_staging_with_other_columns_is_not_merged(cli, log, fill):
    cli(*run(log, "--columns", "names", "--table", "stg"))
    fill(log, "ct", (0, 5))
    before = contents()
    line = cli("merge", "--staging-path", "stg", "--table", "ct", code=2).line
    assert "lacks source_name" in line
    assert contents() == before


def test_a_table_that_is_created_meanwhile_with_other_columns_gets_no_rows(cli, log, monkeypatch):
    cli(*run(log, "--to", 5, "--table", "other"))
    prepare = LocalStore.prepare

    def create_first(store):
        shutil.copytree("other", "ct-table", dirs_exist_ok=True)
        prepare(store)

    monkeypatch.setattr(LocalStore, "prepare", create_first)
    assert "other columns" in cli(*run(log, "--columns", "names", "-q"), code=1).line
    assert stored("ct-table") == 5


Added = namedtuple("Added", "kind sql value")
ADDED = [
    Added(pa.string(), "'mine'", "mine"),
    Added(pa.decimal128(5, 2), "1.5", Decimal("1.50")),
    Added(pa.list_(pa.int64()), "[1, 2]", [1, 2]),
    Added(pa.struct({"a": pa.int64()}), "named_struct('a', 1)", {"a": 1}),
]


def add_column(table, kind):
    (field,) = Schema.from_arrow(pa.schema({"Note": kind})).fields
    delta(table).alter.add_columns([Field(field.name, field.type, nullable=True)])


@pytest.mark.parametrize("added", ADDED, ids=lambda added: str(added.kind))
def test_an_added_column_keeps_its_values(cli, log, fill, added, strategy):
    fill(log, "ct", (0, 10))
    cli(*run(log, "--to", 30, "--table", "ct", "--staging-path", "stg"))
    add_column("ct", added.kind)
    delta("ct").update({'"Note"': added.sql}, predicate="cert_index < 3")
    cli("merge", "--staging-path", "stg", "--strategy", strategy)
    cli(*run(log, "--table", "ct", "--columns", "all"))
    assert cli("optimize", "--table", "ct", "--json").json["removed"]
    assert [row["Note"] for row in rows("ct")] == [added.value] * 3 + [None] * 37
    assert_equals_log("ct", log)
    cli("verify", "--deep", "--table", "ct")
    cli("export", "--table", "ct", "--sink", "delta:copy")
    assert rows("copy") == rows("ct")


def test_run_estimates_what_optimize_leaves_only_if_there_are_several_logs(cli, serve):
    assert "optimize" not in cli(*run(serve(100), "--table", "one")).err
    with sharing_logs(Path("logs.json")) as shared:
        for number in range(1000):
            shared.issue(MIDNIGHT + number)
        shared.publish_until(2 * MIDNIGHT)
        said = cli("run", "--log-list", "logs.json", "--logs", "all", "--from", 0).err
    fetched, optimized = map(float, re.findall(r"(?:about|as little as) ([\d.]+) MB", said))
    actual = sum(path.stat().st_size for path in Path("ct-table").glob("seen_date*/*"))
    assert fetched == pytest.approx(actual / 1e6, rel=0.1)
    assert 0.3 < optimized / fetched < 0.4


def test_run_estimates_the_disk_and_warns_if_there_is_less(cli, serve, monkeypatch):
    log = serve(3000)
    estimate = cli(*run(log, "--to", 2500)).err.partition("will take about ")[2].split()
    actual = sum(path.stat().st_size for path in Path("ct-table").glob("seen_date*/*"))
    assert (estimate[1], float(estimate[0])) == ("MB", pytest.approx(actual / 1e6, rel=0.25))
    monkeypatch.setattr(LocalStore, "free_bytes", lambda store: 1000)
    assert "has only 1.0 kB free" in cli(*run(log)).err
    assert indexes("ct-table") == list(range(3000))
