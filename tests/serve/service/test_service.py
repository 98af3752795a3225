"""`follow --listen`, with real processes."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import websocket

from ctingest import Client
from ctingest_demo.server import Reply
from tests.support.commands import contents, free_port, get, status_of, wait_until
from tests.support.following import polled, stop
from tests.support.named import issued
from tests.support.receiver import SECRET_PATH, Receiver

QUICK = ("--poll", 0.1, "--commit-every", 0.1)
TOKEN = "a-token-that-must-not-show"


@dataclass
class Service:
    process: object
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def server(self):
        (server,) = psutil.Process(self.process.pid).children()
        return server

    def get(self, path):
        return get(self.url + path)

    def wait(self):
        wait_until(lambda: self.process.poll() is not None or status_of(f"{self.url}/health"))
        assert self.process.poll() is None, self.process.communicate()


@pytest.fixture
def service(spawn, log):
    def run(*flags):
        port = free_port()
        started = Service(spawn("follow", "--log", log.url, *QUICK, "--listen", port, *flags), port)
        started.wait()
        polled(log)
        return started

    return run


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_one_command_follows_indexes_alerts_and_serves(service, log):
    Path("list").write_text(".corp.test")
    with Receiver() as hook:
        running = service("--watchlist", "list", "--notify", hook.url, "--log-format", "json")
        assert "no rows" in running.get("/api/query/certs?q=.corp.test").json()["error"]
        url = f"ws://127.0.0.1:{running.port}/domains-only?heartbeat=false"
        with closing(websocket.create_connection(url, timeout=60)) as stream:
            log.append(issued("www.corp.test"))
            assert json.loads(stream.recv())["data"] == ["www.corp.test"]
        wait_until(lambda: hook.alerts)
        assert hook.alerts[0]["url"].startswith(f"{running.url}/alerts?id=")
        assert "corp" in get(hook.alerts[0]["url"]).text
        assert running.get("/api/inventory").json()["names"][0]["name"] == "www.corp.test"
        assert len(running.get("/api/query/certs?q=.corp.test").json()["results"]) == 1
        metrics = running.get("/metrics").text
        for line in (
            "follower_up 1",
            "serve_up 1",
            "watch_up 1",
            f'entries_total{{log="{log.url}"}} 1',
        ):
            assert f"\nctingest_{line}" in metrics
        assert running.get("/health").json() == {
            "healthy": True,
            "table": "readable",
            "follower": "working",
            "consumers": "working",
            "storage": None,
            "logs": {},
            "replicas": {},
        }
        wait_until(Path("ct-table/_ctingest/index/manifest").exists)
        children = psutil.Process(running.process.pid).children(recursive=True)
        messages = list(map(json.loads, stop(running.process).err.splitlines()))
    assert any(each["message"].startswith("Serving") for each in messages)
    assert {each["logger"] for each in messages if each["level"] != "info"} == {"ctingest.ct"}
    assert all(map(has_ended, children))


def test_the_server_is_restarted_and_all_ends_with_the_follower(service, log, hanging, monkeypatch):
    Path("list").write_text(".corp.test")
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))
    running = service("--watchlist", "list", "--plugin", "hang.py")
    log.append(issued("a.test"))
    wait_until(lambda: running.get("/api/query/certs?q=a.test").json().get("results"))
    first = [running.server, *running.server.children()]
    Path("list").write_text("~~~ not an item")
    running.server.kill()
    wait_until(lambda: all(map(has_ended, first)))
    running.wait()
    assert "ctingest_serve_restarts_total 1" in running.get("/metrics").text
    wait_until(lambda: [*running.get("/health").json()["replicas"]] == ["the watch list"])

    with socket.create_connection(("127.0.0.1", running.port)) as client:
        client.sendall(b"GET /api/query/certs?q=hang HTTP/1.1\r\nHost: localhost\r\n\r\n")
        busy = hanging()
        second = [running.server, *running.server.children()]
        assert busy in [each.pid for each in second]
        running.process.kill()
        wait_until(lambda: all(map(has_ended, second)))
    assert "the server was killed by signal 9" in running.process.communicate()[1]
    assert os.listdir("temporary") == []
    socket.create_server(("127.0.0.1", running.port)).close()


def test_secrets_stay_off_command_lines_and_out_of_an_open_health(service, log, monkeypatch):
    Path("list").write_text(".corp.test")
    with Receiver() as hook:
        hook.answer = lambda alert: (503, {})
        monkeypatch.setenv("CTINGEST_TOKEN", TOKEN)
        monkeypatch.setenv("CTINGEST_NOTIFY", hook.url)
        running = service("--watchlist", "list")
        log.append(issued("www.corp.test"))
        wait_until(lambda: running.get("/health").json()["consumers"] == "failing")
        assert running.get("/health").json().keys() == {"healthy", "table", "follower", "consumers"}
        details = running.get(f"/health?token={TOKEN}")
        assert details.json()["replicas"]
        assert SECRET_PATH not in details.text + running.get(f"/metrics?token={TOKEN}").text
        for path in ("/metrics", "/alerts", "/health?token=wrong"):
            assert running.get(path).status_code == 401
        for process in (running.server, *running.server.children()):
            shown = str([process.cmdline(), process.environ()])
            assert TOKEN not in shown
            assert SECRET_PATH not in shown
        log.fault = lambda *_: Reply(status=404)
        wait_until(lambda: running.get("/health").status_code == 503)
        assert running.get("/health").json()["follower"] == "failing"


def test_a_public_server_says_nothing_of_the_watcher(service):
    Path("list").write_text(".corp.test")
    running = service("--watchlist", "list", "--public", "--metrics", port := free_port())
    assert running.get("/alerts").status_code == 404
    assert "logs" not in running.get("/health").json()
    metrics = running.get("/metrics").text
    assert ("ctingest_tree_size" in metrics, "ctingest_watch_up" in metrics) == (True, False)
    assert "ctingest_watch_up" in get(f"http://127.0.0.1:{port}/metrics").text


def test_a_follower_that_hangs_is_unhealthy(service):
    (running := service()).process.send_signal(signal.SIGSTOP)
    wait_until(lambda: running.get("/health").status_code == 503)
    assert running.get("/health").json()["follower"] == "silent"
    running.process.send_signal(signal.SIGCONT)
    wait_until(lambda: running.get("/health").status_code == 200)


def test_without_a_table_it_serves_the_alerts(service, log):
    Path("list").write_text(".corp.test")
    running = service("--watchlist", "list", "--no-table")
    log.append(issued("www.corp.test"))
    wait_until(lambda: running.get("/api/alerts").json()["alerts"])
    stop(running.process)
    assert not Path("ct-table").exists()


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (("--listen", "TAKEN"), 1, "cannot listen"),
        (("--listen", 0, "--allow-host", "ct.corp.test"), 2, "other machines"),
        (("--listen", 0, "--token", "x", "--public"), 2, "cannot be used together"),
        (("--listen", 0, "--sink", "jsonl:-"), 2, "--listen"),
        (("--max-clients", 5), 2, "none is started"),
    ],
)
def test_a_mistake_fails_before_anything_is_stored(cli, log, flags, code, cause):
    Path("list").write_text(".corp.test")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [taken.getsockname()[1] if each == "TAKEN" else each for each in flags]
        result = cli("follow", "--log", log.url, "--watchlist", "list", *flags, code=code)
    assert cause in result.line
    assert (list(contents()), log.requests) == ([Path("list")], [])


@pytest.mark.parametrize("source", ["key", "variable"])
def test_a_shared_listen_is_left_to_serve(spawn, log, monkeypatch, source):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        if source == "key":
            Path("ctingest.toml").write_text(f"listen = {port}\nmax-clients = 5")
        else:
            monkeypatch.setenv("CTINGEST_LISTEN", str(port))
        follower = spawn("follow", "--log", log.url, *QUICK)
        polled(log)
        assert "left to `serve`" in stop(follower).err
    assert not Path("ct-table/_ctingest/index").exists()


@pytest.mark.parametrize("topic", ["storage", "its own"])
def test_a_plugin_keeps_its_option_unless_the_server_needs_it(cli, install, log, topic):
    source = f"""
        @ctingest.hookimpl
        def ctingest_options():
            return [ctingest.Option("token", "For the sink", "TEXT", topic={topic!r})]

        @ctingest.hookimpl
        def ctingest_consumers(settings):
            if settings["token"] == "first":
                raise ctingest.Error("it has arrived", remedy="go on")
    """
    install("mine", source)
    follow = ("follow", "--log", log.url, "--token")
    assert "it has arrived" in cli(*follow, "first", code=1).line
    assert "which the server needs" in cli(*follow, "second", "--listen", 0, code=2).line


def test_a_client_runs_it_and_stops_it(log, caplog):
    caplog.set_level("INFO", "ctingest")
    client, before = Client(log=log.url, poll=0.1, commit_every=0), psutil.Process().children()
    url = f"http://127.0.0.1:{(port := free_port())}"
    with ThreadPoolExecutor() as threads:
        result = threads.submit(client.follow, listen=port, from_=0)
        try:
            wait_until(lambda: result.done() or status_of(f"{url}/api/query/certs?q=a.test") == 200)
            wait_until(
                lambda: f'_entries_total{{log="{log.url}"}} 40' in get(f"{url}/metrics").text
            )
        finally:
            client.interrupt()
        assert result.result(60).written == 40
    assert f"at {url}/" in caplog.text
    assert (psutil.Process().children(), status_of(url)) == (before, None)
