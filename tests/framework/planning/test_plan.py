import pytest

from tests.support.commands import write_state
from tests.support.tables import indexes, keys, write_foreign


@pytest.mark.parametrize(
    ("to", "state", "stop", "set_by"),
    [
        (99, 98, 40, "the tree size"),
        (20, 30, 20, "--to"),
        (30, 20, 20, "the state file certstream_state.json"),
    ],
)
def test_the_ceiling_is_the_least_of_its_sources_and_is_named(cli, log, to, state, stop, set_by):
    write_state(**{log.url: state})
    result = cli("run", "--from", 0, "--to", to, "--json")
    assert indexes("ct-table") == list(range(stop))
    assert f"[0, {stop})" in result.err
    assert f"the ceiling is {stop}, set by {set_by}" in result.err
    assert result.json["logs"][0]["ceiling"] == set_by


@pytest.mark.parametrize("start", [40, 41, 2**63 - 1])
def test_from_at_or_past_the_ceiling_is_nothing_to_do_and_says_why(cli, log, tmp_path, start):
    result = cli("run", "--log", log.url, "--from", start, "--json")
    assert (result.json["planned"], result.json["missing"]) == (0, [])
    assert (
        f"nothing to do from {start} on, as the ceiling is 40, set by the tree size" in result.err
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("last", "start"), [(10, 30), (1000, 0)])
def test_last_counts_back_from_the_ceiling(cli, log, last, start):
    cli("run", "--log", log.url, "--last", last)
    assert indexes("ct-table") == list(range(start, 40))


def test_catch_up_fails_for_a_log_with_no_rows_and_says_how_to_start_it(cli, log):
    assert "start a log with --log" in cli("run", code=1).line
    write_foreign("ct-table", keys("https://other.example", [1]))
    result = cli("run", "--log", log.url, code=1)
    assert "start it with --from N or --last N" in result.err
    assert f"error: nothing was fetched from {log.url}" in result.err
    assert not log.requests


def test_catch_up_gaps_needs_no_network_and_check_sets_the_exit_code(cli, log, fill):
    fill(log, "ct-table", (3, 5), (8, 9))
    assert cli("gaps").out.splitlines()[1:] == ["  [5, 8)  3 entries"]
    assert "3 entries missing" in cli("gaps", "--check", code=1).line
    assert not log.requests
    cli("run")
    assert "[3, 9): no gaps" in cli("gaps", "--check").out


def test_catch_up_asks_for_nothing_past_the_tree_size(cli, log):
    write_foreign("ct-table", keys(log.url, [*range(5), 30]))
    log.size = 10
    assert cli("run", "--json").json["planned"] == 5


def test_naming_a_log_leaves_the_tables_others_alone(cli, serve, fill):
    named, other = serve(10), serve(10)
    fill(other, "ct-table", (0, 1), (5, 6))
    cli("run", "--log", named.url, "--from", 0)
    assert not other.requests


def test_a_huge_head_is_planned_in_one_span(cli, serve):
    log = serve(1, first=2**62 - 1)
    assert cli("gaps", "--log", log.url, "--from", 0, "--json").spans("gaps") == [(0, 2**62)]
