import signal
import ssl
from pathlib import Path

import pytest

from ctingest import Client
from ctingest.disk import state_folder
from ctingest.jobs import LogState
from ctingest_demo.server import Reply
from ctingest_watch.messages import trouble
from tests.support import commands
from tests.support.commands import Result, free_port, wait_until
from tests.support.named import entry, made
from tests.support.tables import stored

NAMES = ["0.corp.test", "b.test", "2.corp.test", "3.corp.test"]


@pytest.fixture
def log(serve):
    log = serve([entry(name) for name in NAMES])
    log.size = 2
    return log


@pytest.fixture
def follow(spawn, log, watchlist):
    words = ("--log", log.url, "--from", 0, "--poll", 0.05, "--commit-every", 0)
    return lambda *flags: spawn("follow", *words, "--watchlist", "list", *flags)


def stop(process, code=0):
    process.terminate()
    result = Result.of(process)
    assert result.code == code, result
    return result


def get(port, path):
    return commands.get(f"http://127.0.0.1:{port}/{path}")


@pytest.mark.parametrize("flags", [[], ["--no-table"]])
def test_a_follower_alerts_and_fills_its_downtime(follow, log, hook, flags):
    follower = follow("--notify", hook.url, *flags)
    wait_until(lambda: hook.alerts)
    stop(follower)
    log.size = 4
    log.requests.clear()
    follower = follow("--notify", hook.url, *flags)
    wait_until(lambda: len(hook.alerts) >= 3)
    stop(follower)
    assert hook.names() == ["0.corp.test", "2.corp.test", "3.corp.test"]
    assert min(r.indexes.start for r in log.requests if r.kind == "entries") == 2
    assert Path("ct-table").exists() == (not flags)


def test_with_no_table_the_alerts_file_alone_is_enough_to_go_on(spawn, log, watchlist, hook):
    words = "follow", "--log", log.url, "--poll", 0.05, "--commit-every", 0, "--no-table"
    words += "--watchlist", "list", "--notify", hook.url
    follower = spawn(*words, "--alerts", "first/file", "--from", 0)
    wait_until(lambda: hook.alerts)
    stop(follower)
    Path("first/file").rename("moved")
    log.size = 4
    follower = spawn(*words, "--alerts", "moved")
    wait_until(lambda: len(hook.alerts) == 3)
    stop(follower)


def test_a_bad_expected_file_does_not_hold_up_the_list(follow, watchlist, hook):
    Path("ours").mkdir()
    follower = follow("--notify", hook.url, "--expect", "ours")
    wait_until(lambda: hook.alerts)
    Path("ours/a.pem").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----")
    watchlist("b.test")
    wait_until(lambda: "b.test" in hook.names())
    assert "a.pem has a damaged certificate" in stop(follower).err


@pytest.mark.parametrize("flags", [[], ["--no-table"]])
def test_removing_an_expected_certificate_makes_it_alert(follow, log, hook, flags):
    log.size = 3
    Path("ours").mkdir()
    Path("ours/a.pem").write_text(ssl.DER_cert_to_PEM_cert(made("0.corp.test")))
    follower = follow("--notify", hook.url, "--expect", "ours", *flags)
    wait_until(lambda: hook.names() == ["2.corp.test"])
    Path("ours/a.pem").unlink()
    wait_until(lambda: hook.names() == ["0.corp.test", "2.corp.test"])
    stop(follower)


def test_with_no_table_a_moved_list_keeps_its_progress(spawn, cli, log, watchlist, hook):
    words = "follow", "--log", log.url, "--poll", 0.05, "--commit-every", 0, "--no-table"
    follower = spawn(*words, "--notify", hook.url, "--watchlist", "list", "--from", 0)
    wait_until(lambda: hook.alerts)
    stop(follower)
    Path("list").rename("moved").write_text(".corp.test\nnew.test")
    log.size = 4
    follower = spawn(*words, "--notify", hook.url, "--watchlist", "moved")
    wait_until(lambda: len(hook.alerts) >= 3)
    stop(follower)
    assert hook.names() == ["0.corp.test", "2.corp.test", "3.corp.test"]
    files = (state_folder() / "alerts").iterdir()
    (path,) = (each for each in files if each.suffix != ".lock")
    watchlist("b.test")
    refusal = cli(*words, "--notify", hook.url, "--watchlist", "list", "--alerts", path, code=2)
    assert "belongs to the watch list" in refusal.line


def test_a_list_that_stays_bad_is_reported(follow, watchlist, hook):
    follower = follow("--notify", hook.url, "--trouble-after", "0s")
    wait_until(lambda: hook.alerts)

    def notices():
        return [alert for alert in hook.alerts if not alert["source_url"]]

    watchlist("not a name")
    wait_until(notices)
    watchlist("a.test")
    wait_until(lambda: notices()[1:])
    stop(follower)
    assert [alert["reason"] for alert in notices()] == ["log_trouble", "log_recovered"]
    assert "line 1 of list" in notices()[0]["text"]


def test_progress_is_recorded_again_after_a_failure(follow, log, hook):
    records = Path("ct-table/_ctingest/replicas")
    records.parent.mkdir(parents=True)
    records.touch()  # in the way of the folder
    follower = follow("--notify", hook.url, "--metrics", port := free_port())
    wait_until(lambda: hook.alerts)
    assert "the watcher's record" in get(port, "health").json()["replicas"]
    records.unlink()
    wait_until(lambda: [each.lag for each in Client().replicas().replicas] == [0])
    wait_until(lambda: get(port, "health").json()["replicas"] == {})
    stop(follower)


def test_by_default_it_prints_them(follow):
    follower = follow()
    assert "`0[.]corp[.]test` (matches .corp.test)" in follower.stdout.readline()
    stop(follower)


def test_an_edited_list_is_noticed_and_a_bad_one_ignored(follow, log, watchlist, hook, cli):
    follower = follow("--notify", hook.url, "--metrics", port := free_port())
    wait_until(lambda: hook.alerts)
    watchlist(".corp.test", "b.test")
    wait_until(lambda: "b.test" in hook.names())
    watchlist("b.test", "not a name")
    wait_until(lambda: "line 2" in get(port, "health").json()["replicas"].get("the watch list", ""))
    log.size = 3
    wait_until(lambda: "2.corp.test" in hook.names())
    assert len(cli("watch", "--list").out.splitlines()) == 3
    Path("other").write_text("b.test")
    assert "another command is watching" in cli("watch", "--watchlist", "other", code=1).line
    assert "the last good list stays" in stop(follower).err


def test_a_failing_channel_shows_and_stops_nothing(follow, log, hook):
    hook.answer = lambda alert: (500, {})
    follower = follow("--notify", hook.url, "--metrics", port := free_port())
    wait_until(lambda: hook.requests)
    log.size = 4
    labels = '{channel="channel 1 (http)"}'
    wait_until(lambda: f"ctingest_channel_waiting_alerts{labels} 3" in get(port, "metrics").text)
    assert stored("ct-table") == 4
    assert f"ctingest_channel_up{labels} 0" in get(port, "metrics").text
    assert get(port, "health").json()["replicas"] == {"channel 1 (http)": "HTTP 500"}
    follower.send_signal(signal.SIGKILL)
    follower.wait()
    hook.answer = lambda alert: (200, {})
    follower = follow("--notify", hook.url)
    wait_until(lambda: len(hook.alerts) == 3)
    stop(follower)


def test_an_outage_is_reported_once_across_a_restart(follow, log, hook):
    flags = ("--notify", hook.url, "--trouble-after", "0s", "--retry-for", 0)
    log.fault = lambda request, reply: Reply(status=503)
    follower = follow(*flags)
    wait_until(lambda: hook.alerts)
    stop(follower)
    follower = follow(*flags)
    log.requests.clear()
    wait_until(lambda: len(log.requests) > 5)
    log.fault = lambda request, reply: None
    wait_until(lambda: "log_recovered" in hook.reasons())
    stop(follower)
    notices = [alert for alert in hook.alerts if alert["reason"] != "match"][:2]
    assert [alert["reason"] for alert in notices] == ["log_trouble", "log_recovered"]
    assert {alert["source_url"] for alert in notices} == {log.url}


def test_a_log_that_contradicts_itself_is_reported_before_the_exit(follow, log, serve, hook):
    follower = follow("--notify", hook.url)
    wait_until(lambda: hook.alerts)
    log.tree = serve(4).tree
    assert Result.of(follower).code == 1
    assert "no longer followed" in hook.alerts[-1]["text"]


def test_a_log_is_behind_until_it_keeps_up_again(monkeypatch):
    monitor = trouble.TroubleMonitor(600, 0, set(), _began=1)

    def at(now, size, complete_to, is_stale=False):
        monkeypatch.setattr(trouble.time, "time", lambda: now)
        state = LogState("log", size, complete_to, now, None, is_stale, is_stopped=False)
        return [alert["reason"] for alert in monitor.changes([state])]

    assert at(1, 100, 90) == at(500, 200, 100) == at(1000, 300, 150) == []
    assert at(1200, 400, 150) == ["log_trouble"]
    assert at(1300, 500, 150) == at(2000, 900, 250) == []
    assert at(2100, 950, 900) == ["log_recovered"]
    assert at(2101, 950, 950, is_stale=True) == ["log_trouble"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--notify", "exec:true"], "--notify needs a watch list"),
        (["--no-table"], "needs a watch list"),
        (["--watchlist", "list", "--no-table", "--table", "t"], "excludes"),
        (["--watchlist", "list", "--sink", "jsonl:out"], "cannot be searched"),
        (["--watchlist", "absent"], "cannot read the watch list"),
    ],
)
def test_wrong_flags_are_refused_before_anything_is_stored(cli, log, watchlist, flags, cause):
    assert cause in cli("follow", "--log", log.url, *flags, code=2).line
    assert not Path("ct-table").exists()


def test_a_plugin_adds_a_service(install, cli, log):
    source = """
        from contextlib import asynccontextmanager

        class Refusing(ctingest.Consumer):
            name = "refusing"

            @asynccontextmanager
            async def running(self):
                raise ctingest.Error(f"not for {self.host.table.url}", remedy="go away")
                yield

        @ctingest.hookimpl
        def ctingest_consumers():
            return [Refusing()]
    """
    install("refusing", source)
    assert "ct-table (plugin refusing)" in cli("follow", "--log", log.url, code=1).line
