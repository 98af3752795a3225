"""Planning over the union of main and staging."""

from pathlib import Path

import pytest

from tests.support.commands import write_state
from tests.support.tables import keys, write_foreign

URL = "http://127.0.0.1:9/never-asked"


@pytest.fixture
def gaps(cli):
    def plan(*flags, main=(), staging=(), ceiling=None, url=URL):
        for table, held in (("ct", main), ("stg", staging)):
            if held:
                write_foreign(table, keys(url, held))
        if ceiling is not None:
            write_state(**{url: ceiling})
        result = cli("gaps", "--table", "ct", "--staging-path", "stg", "--json", *flags)
        assert result.json["entries"] == sum(b - a for a, b in result.spans("gaps"))
        return result.spans("gaps")

    return plan


def test_entries_in_either_table_are_no_gaps(gaps):
    assert gaps(main=[10, 11, 15, 16], staging=[12, 13], ceiling=20) == [(14, 15)]


def test_gaps_shrink_as_staging_grows(gaps):
    assert gaps(main=[10, 15]) == [(11, 15)]
    assert gaps(staging=[11, 12]) == [(13, 15)]


def test_a_staged_row_past_the_ceiling_does_not_raise_it(gaps):
    assert gaps(main=[10, 11, 12], staging=[13, 14, 25], ceiling=20) == [(15, 20)]


def test_with_no_staging_table_yet_main_alone_counts(gaps, cli):
    assert gaps(main=[10, 11, 15]) == [(12, 15)]
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(12, 15)]
    assert not Path("stg").exists()


def test_with_no_main_table_yet_staging_alone_counts(gaps):
    assert gaps(staging=[10, 11, 15]) == [(12, 15)]


def test_with_neither_table_catch_up_has_nothing_and_history_has_all(gaps, log):
    assert gaps(ceiling=20, url=log.url) == []
    assert gaps("--from", 5) == [(5, 20)]


def test_a_key_in_both_tables_hides_no_gap(gaps):
    assert gaps(main=[10, 11], staging=[11, 13]) == [(12, 13)]


def test_catch_up_looks_only_between_the_lowest_and_highest_stored_index(gaps):
    assert gaps(main=[10, 11, 12], ceiling=20) == []


def test_history_takes_all_that_is_missing_up_to_the_ceiling(gaps, log):
    expected = [(5, 10), (12, 15), (16, 30)]
    assert gaps("--from", 5, main=[10, 11], staging=[15], ceiling=30, url=log.url) == expected


def test_history_may_start_inside_what_is_stored(gaps, log):
    assert gaps("--from", 13, main=[10, 11, 15], url=log.url) == [(13, 15), (16, 40)]


def test_the_range_below_the_lowest_stored_index_is_under_the_ceiling_too(gaps, log):
    assert gaps("--from", 0, main=[30, 31], ceiling=20, url=log.url) == [(0, 20)]
    assert gaps() == []


@pytest.mark.parametrize("command", ["gaps", "run", "merge"])
def test_a_staging_table_that_fails_to_open_is_an_error_and_not_absent(cli, command):
    write_foreign("ct", keys(URL, [10, 15]))
    write_foreign("stg", keys(URL, [11]))
    Path("stg/_delta_log", f"{0:020}.json").write_text('{"protocol": {"minRe')
    line = cli(command, "--table", "ct", "--staging-path", "stg", code=1).line
    assert "stg is damaged" in line
