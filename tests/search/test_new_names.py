"""`--new-since`."""

import random
from datetime import UTC, datetime

import pytest

from ctingest import Client
from ctingest_demo.certificates import MIDNIGHT
from tests.support.named import entry

DAY = 86_400_000


def ago(days):
    return datetime.fromtimestamp((MIDNIGHT - days * DAY) / 1000, UTC)


def text(days):
    return ago(days).isoformat(timespec="milliseconds")


def logged(days, *names, **details):
    return entry(*names, time=MIDNIGHT - days * DAY, **details)


def build_table(serve, is_indexed):
    old = serve(
        [logged(30, "WWW.corp.test", "other.test"), logged(20, "a.test", addresses=["::1"])]
    )
    new = serve(
        [
            logged(5, "www.corp.test", "vpn.corp.test"),
            logged(2, "vpn.corp.test", serial=2),
            logged(1, "other.test", "b.test", addresses=["::1", "::2"], serial=3),
        ]
    )
    Client().run(log=[old.url, new.url], from_=0)
    if is_indexed:
        Client().index()
    return old, new


@pytest.fixture(params=["scan", "index"])
def logs(request, shared):
    return shared(build_table, request.param == "index")


def new(*patterns, **flags):
    return Client().search(*patterns, new_since=ago(7), **flags).names


def test_a_renewal_is_not_new(cli, logs):
    words = ("search", ".corp.test", "--format", "names", "--new-since", text(7))
    assert cli(*words).out == "vpn.corp.test\n"
    assert cli(*words, "--details").out == f"vpn.corp.test {text(5)} {text(2)}\n"
    result = cli(*words, "--details", "--json").json
    assert result["names"] == [
        {"name": "vpn.corp.test", "first_seen": text(5), "last_seen": text(2)}
    ]
    assert result["complete"]


def test_a_filter_chooses_names_and_makes_none_new(logs):
    assert (
        new(".corp.test", log=logs[1].url) == new(".corp.test", since=ago(3)) == ["vpn.corp.test"]
    )
    assert new(".corp.test", log=logs[0].url) == []
    assert new(serial="03") == ["::2", "b.test"]
    assert new("::/64") == ["::2", "b.test"]
    assert new("*") == ["::2", "b.test", "vpn.corp.test"]
    assert new("*", limit=1) == ["::2"]


def test_a_table_that_begins_later_cannot_tell(cli, serve):
    log = serve([logged(30, "a.test"), logged(2, "a.test")])
    cli("run", "--log", log.url, "--from", 1)
    result = cli("search", "a.test", "--new-since", text(7), "--json").json
    assert (result["names"], result["complete"]) == (["a.test"], False)


def test_what_cannot_be_given_is_refused(cli, log):
    cli("run", "--log", log.url, "--from", 0, "--columns", "all_domains")
    words = ("search", "*", "--new-since", "7d", "-q")
    assert "--new-since needs seen" in cli(*words, code=2).line
    assert "leave --format out" in cli(*words, "--format", "pem", code=2).line


def test_it_agrees_with_a_plain_model(serve):
    rng, pool = random.Random(0), [f"h{n}.{d}.test" for n in range(40) for d in "ab"]
    rows = [(rng.randrange(1, 15), rng.sample(pool, 2)) for _ in range(120)]
    for part in (rows[:60], rows[60:]):
        Client().run(log=serve([logged(days, *names) for days, names in part]).url, from_=0)
    ages = {name: [days for days, names in rows if name in names] for name in sorted(pool)}
    expected = [
        (name, text(max(days)), text(min(days)))
        for name, days in ages.items()
        if name.endswith(".a.test") and days and max(days) <= 7
    ]
    assert len(expected) > 3
    assert [tuple(vars(each).values()) for each in new(".a.test", details=True)] == expected
