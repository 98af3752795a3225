import math
import re
import shlex
from dataclasses import replace

import pytest

from ctingest._ingest.estimate.forecast import Forecast
from ctingest_demo.server import Reply
from tests.support.aged import DAY, aged
from tests.support.commands import free_port, get, status_of, wait_until
from tests.support.following import stop

GB = 10**9
MILLION = 10**6


def test_the_rate_comes_from_real_timestamps(serve, doctor, tiled):
    log = serve(aged(*((1, n / 200) for n in range(600, 0, -1))), tiled=tiled)
    found = doctor("--log", log.url)
    assert found.entries_per_day == pytest.approx(200, rel=0.05)
    assert found.download_bytes_per_day == pytest.approx(200 * (700 if tiled else 5000), rel=0.05)


@pytest.mark.parametrize(
    ("age_of", "expected"),
    [
        (lambda n: n / MILLION * DAY, MILLION),
        (lambda n: 1800 + n / MILLION * DAY, MILLION),
        (lambda n: 0 if n < 50_000 else n / MILLION * DAY, MILLION),
        (lambda n: 90 * DAY + n / MILLION * DAY, 0),
    ],
    ids=["steady", "publishes late", "a burst", "idle"],
)
def test_a_few_requests_find_the_rate(growing, doctor, age_of, expected):
    log = growing(MILLION, age_of=age_of)
    assert doctor("--log", log.url).entries_per_day == pytest.approx(expected, rel=0.05)
    assert len(log.requests) <= 7


def test_logs_that_can_share_certificates_take_less_for_a_row(growing, doctor):
    flags = [word for _ in range(6) for word in ("--log", growing(MILLION).url)]
    one, six = doctor(*flags[:2]), doctor(*flags)
    assert 800 < one.bytes_per_day / one.entries_per_day < 950
    assert 300 < six.bytes_per_day / six.entries_per_day < 450


def test_an_index_takes_space_too(growing, doctor, filled, cli):
    filled(40)
    flags = "--table", "ct", "--log", growing(MILLION).url
    before = doctor(*flags).bytes_per_day
    cli("index", "--table", "ct")
    assert doctor(*flags).bytes_per_day - before == pytest.approx(22 * MILLION, rel=0.05)


@pytest.mark.parametrize("space", [10 * GB, 100 * GB])
def test_each_remedy_for_a_small_disk_works(growing, doctor, free, space):
    flags = "--log", growing(20 * MILLION).url
    free(space)
    found = doctor(*flags)
    assert found.days_until_full < space / found.bytes_per_day
    remedies = re.findall("`(.*?)`", found.failed["disk"].remedy)
    assert len(remedies) == 3
    for remedy in remedies:
        after = doctor(*flags, *shlex.split(remedy))
        assert (after.failed, after.days_until_full) == ({}, None)


def test_keep_on_a_new_table_counts_the_period_that_is_fetched_first(growing, doctor, free):
    flags = "--log", growing(MILLION).url, "--keep", "300d"
    free(100 * GB)
    assert doctor(*flags).days_until_full < 1
    assert doctor(*flags, "--last", 0).days_until_full > 100


def test_a_table_that_has_reached_its_period_needs_no_more_room():
    new = Forecast(1000, 0, 0, 0, replaced_bytes=9, kept_bytes=3, retention=1, period=10)
    assert new.needed_after(100) == pytest.approx(11 * 3000 + 9000 + 500)
    assert new.days_until_full(15_500) == pytest.approx(2, rel=0.03)
    settled = replace(new, held=10_000, followed=50_000)
    assert settled.needed_after(100) == pytest.approx(500)
    assert settled.days_until_full(1000) is None
    assert replace(settled, period=None).days_until_full(3500) == pytest.approx(1, rel=0.03)


def test_a_log_that_serves_no_entries_is_a_failure_and_no_zero(growing, doctor):
    good, bad = growing(MILLION), growing(MILLION)
    bad.fault = lambda request, _: Reply(b"", 404) if request.kind == "entries" else None
    found = doctor("--log", good.url, "--log", bad.url)
    assert "not its entries" in found.failed["log"].detail
    assert "not counting 1 log" in next(c["detail"] for c in found.checks if c["name"] == "disk")
    assert doctor("--log", bad.url).entries_per_day is None


def test_timestamps_in_the_future_give_no_estimate(growing, doctor):
    found = doctor("--log", growing(MILLION, age_of=lambda _: -DAY).url)
    assert "clock" in found.failed["log"].remedy
    assert found.entries_per_day is None


def follow(spawn, log):
    address = f"127.0.0.1:{free_port()}"
    process = spawn("follow", "--log", log.url, "--metrics", address)
    wait_until(lambda: status_of(f"http://{address}/metrics"))
    wait_until(lambda: "disk_full_seconds NaN" not in get(f"http://{address}/metrics").text)
    seconds = re.search(r"^ctingest_disk_full_seconds (.*)", get(f"http://{address}").text, re.M)
    health = get(f"http://{address}/health")
    return float(seconds[1]), health, stop(process).err


def test_follow_gives_the_same_estimate_and_warns(growing, spawn, cli):
    log = growing(10**13, days=10)
    report = " ".join(cli("doctor", "--log", log.url, code=1).out.split())
    seconds, health, messages = follow(spawn, log)
    assert re.search("Estimate for 1 log: .*to store", messages)[0] in report
    assert messages.count("warning: the disk is filling") == 1
    assert seconds < DAY
    assert health.status_code == 200
    assert "follow fewer logs" in health.json()["disk"]


def test_follow_does_not_warn_of_a_disk_that_lasts(growing, spawn):
    seconds, health, messages = follow(spawn, growing(100, days=2000))
    assert "about 100 entries a day" in messages
    assert "disk is filling" not in messages
    assert 14 * DAY < seconds <= math.inf
    assert "disk" not in health.json()
