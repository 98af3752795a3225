import dataclasses
import json
import pickle
from datetime import UTC, date, datetime, timedelta
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pytest

import ctingest
from ctingest import Client, Error, Span, UsageError
from ctingest_demo.server import Reply
from tests.support.tables import assert_equals_log, indexes

ECHO = """
    @ctingest.hookimpl
    def ctingest_commands():
        def run(context):
            return ctingest.Report({"settings": dict(context.settings), "items": iter("ab")})

        topics = ("logs", "range", "storage", "fetching", "upkeep")
        return [ctingest.Command("echo all", "Show the settings", run, topics)]
"""


@pytest.fixture
def ct_log(filled):
    return filled(40, (10, 20), (30, 40))


@pytest.fixture
def ct(ct_log):
    return Client(table="ct")


def test_the_main_job(ct, ct_log):
    assert ct.gaps().gaps == [Span(ct_log.url, 20, 30)]
    assert ct.run(from_=0, staging_path="stg").written == 20
    assert ct.merge(staging_path="stg") == ctingest.Merged(20, 0, 20, 0, 0)
    assert ct.verify(deep=True).verified == 40
    assert_equals_log("ct", ct_log)


@pytest.mark.parametrize("command", ["run", "gaps", "status", "verify", "plugins", "optimize"])
def test_a_result_has_the_keys_and_values_of_the_json(cli, ct, ct_log, command):
    head = Reply(ct_log.head(ct_log.size))  # or each would have another time
    ct_log.fault = lambda request, reply: head if request.kind == "head" else None
    flags = () if command == "plugins" else ("--table", "ct")
    getattr(ct, command)()  # so that both calls find the same work to do
    result = dataclasses.asdict(getattr(ct, command)())
    assert json.loads(json.dumps(result)) == cli(command, *flags, "--json").json


def test_search_gives_an_arrow_table(cli, ct):
    found, printed = ct.search("*"), cli("search", "*", "--table", "ct", "--json").json
    assert isinstance(found.rows, pa.Table)
    assert found.rows["cert_index"].to_pylist() == [r["cert_index"] for r in printed["results"]]
    assert found.results == printed["results"] != []
    assert (found.complete, found.logs[0].missing) == (False, 10)


def test_a_search_with_no_match_still_has_its_columns(ct):
    assert ct.search("nothing.invalid").rows.schema == ct.search("*").rows.schema


def test_export_and_logs(ct, ct_log, listed):
    assert ct.export(sink="jsonl:out", columns=["sha256", "seen"]).written == 20
    assert len(json.loads(Path("out").read_text().splitlines()[0])) == 4
    assert [each.source_url for each in ct.logs(log_list=listed(ct_log)[1]).logs] == [ct_log.url]


def test_the_catalog_commands_are_methods(ct):
    ct = Client(table="ct", catalog="sqlite:///catalog.db")
    assert ct.catalog_import().imported == [str(Path("ct").resolve())]
    assert ct.catalog_status().tables[0].lag_versions == 0
    assert ct.catalog_reconcile(rebuild=True).bad == ct.catalog_verify().bad == []
    assert ct.catalog_retry().retried == 0
    assert len(ct.call("catalog detach").detached) == 1


def test_a_plugins_command_is_a_method(install):
    install("echo", ECHO)
    assert "echo_all" in dir(Client())
    assert Client().echo_all.__doc__ == "Show the settings"
    assert Client().echo_all().items == ["a", "b"]


def test_values_may_be_pythons_own(install):
    install("echo", ECHO)
    since = datetime(2026, 5, 1, 12, tzinfo=UTC)
    times = {"retry_for": timedelta(minutes=2), "retention": timedelta(days=10)}
    found = Client().echo_all(table=Path("a b"), since=since, log=("x", "y"), force=True, **times)
    expected = {"table": "a b", "since": since, "log": ("x", "y"), "force": True}
    assert found.settings.items() >= (expected | {"retry-for": 120, "retention": 864_000}).items()


def test_the_nearest_setting_wins(install, monkeypatch):
    install("echo", ECHO)
    Path("ctingest.toml").write_text("table = 'file'")
    assert Client().echo_all().settings["table"] == "file"
    monkeypatch.setenv("CTINGEST_TABLE", "variable")
    assert Client().echo_all(table=None).settings["table"] == "variable"
    assert Client(table="client").echo_all().settings["table"] == "client"
    assert Client(table="client").echo_all(table="method").settings["table"] == "method"


def test_a_methods_start_replaces_the_clients(log):
    assert Client(log=log.url, from_=0).run(last=5).written == 5


def test_an_incomplete_run_raises_with_its_result(log):
    log.fault = lambda r, _: Reply(status=500) if r.kind == "entries" and 7 in r.indexes else None
    with pytest.raises(Error, match="1 entry missing") as caught:
        Client().run(log=log.url, from_=0, retry_for=0)
    error = caught.value
    assert not isinstance(error, UsageError)
    assert str(error) == f"{error.cause}; {error.remedy}"
    assert (error.result.written, error.result.missing[0].start) == (39, 7)
    assert len(indexes("ct-table")) == 39
    assert pickle.loads(pickle.dumps(error)).result == error.result


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: Client().run(tabel="x"), "does not take tabel; did you mean table?"),
        (lambda: Client(tabel="x").gaps(), "does not take tabel; did you mean table?"),
        (lambda: Client().merge(last=1), "merge() does not take last"),
        (lambda: Client().run(from_=-1), "from_ is '-1'; give it a whole number"),
        (lambda: Client().run(from_=True), "from_ is 'True'"),
        (lambda: Client().run(table=["a", "b"]), "give it a value"),
        (lambda: Client().sql(), "call it as sql(query, **settings)"),
        (lambda: Client().sql("a", "b"), "call it as sql(query, **settings)"),
        (lambda: Client().call("demo"), "run `ctingest demo` in a terminal"),
        (lambda: Client().call("gap"), "did you mean gaps?"),
    ],
)
def test_wrong_usage_raises_usage_error(call, says):
    with pytest.raises(UsageError) as caught:
        call()
    assert says in str(caught.value)
    assert caught.value.result is None


def test_an_unknown_method_is_an_attribute_error():
    with pytest.raises(AttributeError, match="did you mean search"):
        Client().serach("x")


def test_an_error_does_not_show_a_password(log):
    with pytest.raises(Error) as caught:
        Client().run(log=log.url, last=1, sink="postgresql://me:hunter2x@127.0.0.1:1/db")
    error = caught.value
    assert "cannot connect" in error.cause
    assert "hunter2x" not in repr((error, error.cause, error.remedy))


def test_a_switch_that_is_off_excludes_no_other(log):
    assert Client(verbose=False, quiet=True).gaps(log={log.url: 1}.keys(), last=3).entries == 3


def test_arguments_are_in_the_order_of_the_command_line(cli, install):
    source = """
        @ctingest.hookimpl
        def ctingest_options():
            return [ctingest.Option(name, "", "X", topic=name, is_argument=True) for name in "ab"]

        @ctingest.hookimpl
        def ctingest_commands():
            run = lambda context: ctingest.Report({name: context.settings[name] for name in "ab"})
            return [ctingest.Command("pair", "", run, ("b", "a"))]
    """
    install("mine", source)
    assert vars(Client().pair(1, 2)) == cli("pair", 1, 2, "--json").json == {"a": "2", "b": "1"}


TYPED = """
    from dataclasses import dataclass
    from datetime import date

    @dataclass(frozen=True)
    class Counted:
        numbers: list[int]
        day: date
        dry_run: bool = False

    async def count(context, *, from_: int, to: int, dry_run: bool, last="not an option's"):
        assert last == "not an option's"
        result = Counted(ctingest.streamed(range(from_, to)), date(2026, 5, 1), dry_run)
        return ctingest.Report(result, map(str, result.numbers), omit=["dry_run"])

    @ctingest.hookimpl
    def ctingest_commands():
        return [ctingest.Command("count", "", f"{__name__}:count", ("--from", "--to", "--dry-run"))]
"""


def test_one_typed_result_gives_the_json_the_text_and_the_methods_result(cli, install):
    counted = import_module(install("typed", TYPED))
    assert cli("count", "--from", 1, "--to", 3).out == "1\n2\n"
    printed = cli("count", "--from", 1, "--to", 3, "--json").json
    assert printed == {"numbers": [1, 2], "day": "2026-05-01"}
    result = Client().count(from_=1, to=3, dry_run=True)
    assert result == counted.Counted([1, 2], date(2026, 5, 1), dry_run=True)


def test_call_runs_a_command_that_no_plugin_adds():
    def echo(context, *, last):
        return ctingest.Report({"last": last})

    assert Client().call(ctingest.Command("echo", "", echo, ("range",)), last="1,000").last == 1000


def test_a_command_calls_another_with_typed_values(cli, install, ct, ct_log):
    source = """
        from ctingest.commands import gaps

        async def checkup(context):
            return await gaps(context.with_settings({"table": "ct", "from": 0}), check=True)

        @ctingest.hookimpl
        def ctingest_commands():
            return [ctingest.Command("checkup", "", checkup)]
    """
    install("checkup", source)
    with pytest.raises(Error, match="20 entries missing") as caught:
        Client().checkup()
    assert caught.value.result.gaps == [Span(ct_log.url, 0, 10), Span(ct_log.url, 20, 30)]
