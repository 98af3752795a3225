"""What an answer covers: `covers_since` and `complete`."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ctingest import Client
from ctingest.disk import publish, short_hash
from ctingest_demo.server import Reply
from tests.support.aged import DAY, aged
from tests.support.commands import wait_until
from tests.support.tables import data_files, delta, keys, rows, stored, write_foreign

QUESTIONS = {
    "search": lambda days: ("search", "*", "--since", f"{days}d"),
    "read": lambda days: ("read", "--since", f"{days}d"),
    "sql": lambda days: ("sql", f"SELECT 1 FROM ct WHERE seen > now() - INTERVAL {days} DAY"),
}


def days_covered(answer):
    """How many days ago `covers_since` is."""
    age = datetime.now(UTC) - datetime.fromisoformat(answer.covers_since)
    return round(age / timedelta(days=1), 1)


def search(**settings):
    return Client().search("*", limit=0, **settings)


@pytest.fixture
def daily(serve):
    """Entry N was logged 20 - N days ago."""
    return serve(aged(*((1, days) for days in range(20, 0, -1))))


@pytest.mark.parametrize("command", QUESTIONS)
def test_a_time_before_the_first_row_is_not_covered(cli, daily, command):
    cli("run", "--log", daily.url, "--last", 5)
    first = rows("ct-table")[0]["seen"]
    result = cli(*QUESTIONS[command](30), "--json")
    assert result.json["complete"] is False
    assert datetime.fromisoformat(result.json["covers_since"]) == first
    assert f"Covers 1 log since {first.day} {first:%B}" in result.err
    assert "may be incomplete: the table reaches back only to" in result.err
    assert cli(*QUESTIONS[command](4), "--json").json["complete"]
    cli("run", "--log", daily.url, "--from", 0)
    answer = cli(*QUESTIONS[command](30), "--json").json
    assert (answer["complete"], answer["covers_since"]) == (True, None)


def test_every_format_and_result_says_what_it_covers(cli, daily):
    cli("run", "--log", daily.url, "--last", 5)
    for form in ("table", "jsonl", "csv", "names", "pem"):
        said = cli("search", "*", "--since", "30d", "--format", form).err
        assert "Covers 1 log since" in said
        assert "may be incomplete" in said
    ct, names = Client(), search(format="names", since="30d")
    assert (names.complete, days_covered(names), search().complete) == (False, 5, True)
    since = names.covers_since.encode()
    assert ct.read(since="30d").schema.metadata == {b"complete": b"false", b"covers_since": since}
    assert ct.sql("FROM ct").schema.metadata == {b"complete": b"true", b"covers_since": since}


def test_the_log_that_starts_last_decides(serve, daily, fill, place):
    whole, table = serve(aged((3, 15))), f"{place}/ct"
    fill(whole, table, (0, 3))
    fill(daily, table, (12, 20))
    assert days_covered(search(table=table)) == 8
    assert not search(table=table, until="10d").complete
    alone = search(table=table, log=whole.url, since="30d")
    assert (alone.complete, alone.covers_since) == (True, None)


def test_a_log_that_is_named_and_absent_is_not_covered(cli, daily, fill):
    fill(daily, "ct-table", (0, 20))
    result = cli("search", "*", "--log", daily.url, "--log", "absent.example", "--json")
    assert not result.json["complete"]
    assert "no rows of https://absent.example" in result.err


def test_times_that_are_out_of_order_delay_the_start(serve, fill):
    log = serve(aged((1, 9.2), (1, 9.6), (1, 9.1), (1, 9.3), (1, 3), (1, 2)))
    fill(log, "ct-table", (1, 6))
    assert days_covered(search()) == 9.1
    assert not search(since="9.4d").complete


def test_late_disorder_delays_it_by_no_more_than_a_merge_delay(serve, fill):
    fill(serve(aged((2, 9), (1, 2), (1, 2.1))), "ct-table", (1, 4))
    assert days_covered(search()) == 8


def test_keep_covers_its_period_even_if_the_log_was_quiet(cli, serve):
    for log in (serve(aged((5, 30), (5, 1))), serve(aged((5, 40)))):
        cli("run", "--log", log.url, "--from", 0)
    cli("optimize", "--keep", "7d")
    assert (search(since="7d").complete, search(since="8d").complete) == (True, False)
    assert days_covered(search()) == 7


def test_a_table_without_times_vouches_only_for_what_follows_its_last_commit(cli, daily):
    cli("run", "--log", daily.url, "--last", 5, "--columns", "all_domains")
    assert (search().complete, days_covered(search())) == (True, 0)


def test_staging_and_an_earlier_version_have_their_own_start(cli, daily, fill):
    fill(daily, "ct-table", (15, 20))
    version = delta("ct-table").version()
    fill(daily, "ct-table", (10, 15))
    cli("run", "--log", daily.url, "--from", 5, "--staging-path", "staged")
    answers = search(at_version=version), search(), search(staging_path="staged")
    assert list(map(days_covered, answers)) == [5, 10, 15]


def test_a_time_after_the_last_row_is_covered_only_if_the_log_had_no_more(serve, daily, fill):
    fill(serve(aged((1, 1))), "ct-table", (0, 1))
    fill(daily, "ct-table", (0, 10))
    asked = {"since": "5d"}, {"until": "5d"}, {"since": "12d"}, {"until": "2999-01-01"}
    assert [search(**each).complete for each in asked] == [False, False, False, True]
    assert search(since="15d", until="12d").complete
    fill(daily, "ct-table", (10, 20))
    assert search(since="1h").complete
    assert not search(since="2999-01-01").complete


def test_a_table_that_is_no_longer_filled_does_not_cover_the_present(cli, daily, fill):
    fill(daily, "ct-table", (0, 10), (10, 20))
    after = datetime.now(UTC)
    cli("optimize", "--keep", "5d")
    assert not search(since=after).complete


def test_another_programs_table_goes_by_its_rows():
    write_foreign("ct-table", keys("https://ct.example/", [4, 5]))
    assert search().covers_since == "2026-06-09T00:00:00.000+00:00"
    assert [search(since=f"2026-06-{day:02}").complete for day in (8, 9, 10)] == [0, 1, 0]


def test_a_log_that_has_a_head_and_no_rows_does_not_cover_a_time(cli, serve, daily, fill):
    fill(daily, "ct-table", (0, 20))
    failing = serve(5)
    failing.fault = lambda request, _: Reply(status=500) if request.kind == "entries" else None
    cli("run", "--log", failing.url, "--from", 0, "--retry-for", 0, code=1)
    assert not search(since="30d").complete
    assert search(since="30d", log=daily.url).complete


def test_a_cutoff_stands_for_a_quiet_log(daily, fill):
    def write(log, index, days):
        name = f"{short_hash(log)}-{index}-{round((time.time() - days * DAY) * 1000)}.json"
        publish(Path("ct-table/_ctingest/cutoffs", name), b"{}")

    fill(daily, "ct-table", (18, 20))
    write(daily.url, 18, 2.5)
    assert days_covered(search()) == 2.5
    write("https://no-rows.example", 7, 1)
    assert days_covered(search()) == 1


def test_run_since_covers_its_time_in_staging_after_a_merge_and_in_a_copy(cli, serve):
    logs = ("--log", serve(aged((3, 60), (3, 5))).url, "--log", serve(aged((3, 60))).url)
    cli("run", *logs, "--since", "30d", "--staging-path", "staged")
    assert search(since="30d", staging_path="staged").complete
    cli("merge", "--staging-path", "staged")
    cli("run", *logs, "--since", "1d")
    assert len(list(Path("ct-table/_ctingest/cutoffs").iterdir())) == 2
    cli("export", "--sink", "delta:copy")
    for table in ("ct-table", "copy"):
        assert [search(table=table, since=since).complete for since in ("30d", "31d")] == [1, 0]


def test_a_followed_log_counts_before_it_has_a_row(serve, daily, fill):
    fill(daily, "ct-table", (0, 20))
    quiet, growing, follower = serve(aged((3, 2))), serve([]), Client(poll=0.05, commit_every=0.05)
    with ThreadPoolExecutor() as pool:
        following = pool.submit(follower.follow, log=[quiet.url, growing.url])
        try:
            wait_until(lambda: len(list(Path("ct-table/_ctingest").glob("following/*.json"))) == 2)
            growing.append(*aged((1, 0)))
            wait_until(lambda: stored("ct-table") == 21)
        finally:
            follower.interrupt()
        following.result()
    assert (search(since="3d").complete, days_covered(search())) == (False, 0)


def test_the_first_rows_are_read_only_once(daily, fill):
    fill(daily, "ct-table", (10, 20))
    expected, oldest = search(since="2d").covers_since, data_files("ct-table")[0]
    oldest.write_bytes(bytes(oldest.stat().st_size))
    assert search(since="2d").covers_since == expected


@pytest.mark.parametrize(
    ("condition", "is_complete"),
    [
        ("true", True),
        ("seen IS NOT NULL", True),
        ("seen_date >= '{held}'", True),
        ("seen_date > '{lacking}'", False),
        ("seen_date IN ('{held}', '{lacking}')", False),
        ("seen::DATE = '{lacking}'", False),
        ("seen < '{lacking}'", False),
        ("seen BETWEEN '{held}' AND now()", True),
        ("seen BETWEEN '{lacking}' AND now()", False),
        ("cert_index = 17 OR seen > '{lacking} 10:00'", False),
        ("seen > '2999-01-01'", False),
        ("dayofweek(seen) = 1", False),
        ("seen > (SELECT min(seen) - INTERVAL 9 DAY FROM ct)", False),
        ("seen > to_timestamp(not_before)", True),
        ("source_url = '{log}'", True),
        ("source_url IN ('{log}', 'https://absent.example')", False),
    ],
)
def test_sql_goes_by_the_times_and_logs_that_it_names(daily, fill, condition, is_complete):
    fill(daily, "ct-table", (15, 20))
    held, lacking = (datetime.now(UTC).date() - timedelta(days) for days in (3, 10))
    where = condition.format(held=held, lacking=lacking, log=daily.url)
    metadata = Client().sql(f"SELECT count(*) FROM ct WHERE {where}").schema.metadata
    assert metadata[b"complete"] == str(is_complete).lower().encode()


def test_a_period_is_not_covered_if_the_rows_end_before_the_stored_head(serve, fill):
    fill(log := serve(aged((40, 1))), "ct-table", (0, 5))
    assert not search(since="30d").complete
    fill(log, "ct-table", (0, 40))
    assert search(since="30d").complete
