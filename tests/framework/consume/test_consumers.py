"""What the one loop does for a plugin's consumer."""

from pathlib import Path

import pytest

import ctingest
from tests.support.commands import free_port, get, wait_until
from tests.support.following import stop

COUNTER = """
    from dataclasses import dataclass
    from pathlib import Path

    @dataclass
    class Counter(ctingest.Consumer):
        name, backoff, rows = "counter", ctingest.Backoff(0.01, 0.01), 0

        async def catch_up(self, snapshot):
            if Path("broken").exists():
                raise ctingest.Error("its file is broken")
            if Path("buggy").exists():
                raise KeyError("oops")
            self.rows = sum(map(len, snapshot.coverage.values()))
            Path("count").write_text(str(self.rows))

        def lag(self):
            return sum(map(len, self.host.stored.values())) - self.rows

    @ctingest.hookimpl
    def ctingest_consumers():
        return [Counter()]
"""


@pytest.fixture(autouse=True)
def counter(install):
    install("counter", COUNTER)


def counted():
    return Path("count").read_text() if Path("count").exists() else None


def test_run_ends_once_it_has_caught_up(cli, log):
    cli("run", "--log", log.url, "--from", 0)
    assert counted() == "40"


@pytest.mark.parametrize(
    ("fault", "cause"), [("broken", "its file is broken"), ("buggy", "KeyError: 'oops'")]
)
def test_run_fails_if_it_cannot_catch_up(cli, log, fault, cause):
    Path(fault).touch()
    result = cli("run", "--log", log.url, "--from", 0, "--retry-for", 0, code=1)
    last = result.err.splitlines()[-1]
    assert "counter lacks 40 rows" in last
    assert cause in last
    assert "plugin counter" in last


def test_a_follower_warns_once_reports_the_failure_and_retries(spawn, log):
    def page(path):
        return get(f"http://127.0.0.1:{port}/{path}")

    def failures():
        name = 'ctingest_consumer_errors_total{consumer="counter"} '
        return float(page("metrics").text.partition(name)[2].split("\n")[0] or 0)

    Path("broken").touch()
    port = free_port()
    follower = spawn(
        "follow", "--log", log.url, "--from", 0, "--commit-every", 0, "--metrics", port
    )
    wait_until(lambda: log.requests)
    wait_until(lambda: failures() >= 3)
    assert page("health").json()["replicas"] == {"counter": "its file is broken (plugin counter)"}
    assert 'ctingest_consumer_up{consumer="counter"} 0' in page("metrics").text
    Path("broken").unlink()
    wait_until(lambda: counted() == "40" and not page("health").json()["replicas"])
    messages = stop(follower).err
    assert (messages.count("is behind"), messages.count("works again")) == (1, 1)


def test_a_follower_that_is_stopped_gives_it_the_last_commit(spawn, log):
    timing = ("--poll", 0.05, "--commit-every", 1000)
    follower = spawn("follow", "--log", log.url, "--from", 0, *timing)
    wait_until(lambda: sum(request.kind == "head" for request in log.requests) > 20)
    stop(follower)
    assert counted() == "40"


def test_an_object_of_another_type_is_refused(cli, log, install):
    install("other", "@ctingest.hookimpl\ndef ctingest_consumers(): return [object()]")
    assert "type Consumer" in cli("run", "--log", log.url, "--from", 0, code=1).line


def test_an_error_of_the_command_keeps_its_cause(log, install):
    source = """
        @ctingest.hookimpl
        def ctingest_planner():
            return type("Planner", (), {"plan": lambda *arguments: {}["boom"]})()
    """
    install("mine", source)
    with pytest.raises(ctingest.Error) as caught:
        ctingest.Client(plugin="mine").run(log=log.url, last=5)
    assert isinstance(caught.value.__cause__, KeyError)
