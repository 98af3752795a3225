"""The whole service, through kills, a changing log list and a restore, against what was logged."""

import random
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from ctingest_ct_source.leaf import rebuild
from ctingest_demo.certificates import make_entry, prefixed
from ctingest_demo.server import Reply
from tests.project.service import FeedClient, Service
from tests.support.aged import DAY
from tests.support.commands import free_port, status_of, wait_until
from tests.support.following import polled, write_list
from tests.support.receiver import Receiver
from tests.support.replicas import received
from tests.support.tables import rows

LISTED = ("--log-list", "list.json", "--logs", "all")
EXPIRED, EARLIER = 20, 30
"""How many entries a log has from before --keep, and from then until following began."""


class Model:
    """What the logs have served. Each entry has a name of its own, and a third are watched."""

    def __init__(self, rng):
        self.rng, self.names, self.expired, self.live = rng, {}, set(), set()

    def add(self, log, count, days_ago=0):
        for _ in range(count):
            domain = self.rng.choice(["corp.test", "other.test", "third.test"])
            name, key = f"n{len(self.names)}.{domain}", (log.url, log.size)
            index = b"\0" + prefixed(2, log.size.to_bytes(5)) if log.tiled else b""
            logged = round((time.time() - days_ago * DAY) * 1000)
            self.names[key] = name
            (self.expired if days_ago > 10 else self.live if not days_ago else set()).add(key)
            log.append(make_entry(self.rng, logged, index, [name]))

    def grow(self, *logs):
        for _ in range(4):
            self.add(self.rng.choice(logs), self.rng.randrange(1, 30))
            time.sleep(self.rng.uniform(0, 0.3))

    @property
    def kept(self):
        return self.names.keys() - self.expired

    def watched(self, keys):
        return {self.names[key] for key in keys if self.names[key].endswith(".corp.test")}


def keys_of(found):
    return [(row["source_url"], row["cert_index"]) for row in found]


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("crashes")))


def test_nothing_is_lost_in_silence(cli, serve, resources, seed):
    model = Model(random.Random(seed))
    logs = steady, retiring, joining = [serve([], tiled=tiled) for tiled in (False, True, False)]
    for log in (steady, retiring):
        model.add(log, EXPIRED, days_ago=30)
        model.add(log, EARLIER, days_ago=5)
    write_list(steady, retiring)
    Path("watched").write_text(".corp.test")
    hook, url = resources.enter_context(Receiver()), f"http://127.0.0.1:{(port := free_port())}"
    # Rows that are stored after the first check each give an alert, and not one summary.
    cli("run", *LISTED, "--from", 0, "--to", 1)
    cli("watch", "--watchlist", "watched", "--notify", hook.url)
    cli("run", *LISTED, "--from", 0, "--to", EXPIRED + 5)
    cli("index")

    server = Service("serve", "--listen", port, "--feed-window", "1d")
    follower = Service(
        *("follow", *LISTED, "--keep", "10d", "--also", "jsonl:replica", "--watchlist", "watched"),
        *("--notify", hook.url, "--poll", 0.1, "--commit-every", 0.1, "--list-every", 0.3),
    )
    everything, filtered = clients = FeedClient(url), FeedClient(url, q=".corp.test")
    for service in (server, follower):
        resources.callback(service.close)
        service.start()
    for client in clients:
        resources.callback(setattr, client, "is_stopped", True)
        client.start()
    wait_until(lambda: all(client.cursor for client in clients))
    for log in (steady, retiring):
        polled(log)

    def kill_while_busy(service, *growing):
        polled(steady)
        model.grow(*growing)
        service.kill()
        model.grow(*growing)
        service.start()

    def clients_catch_up():
        live = {model.names[key] for key in model.live}
        wait_until(lambda: everything.names >= live and filtered.names >= model.watched(model.live))

    kill_while_busy(follower, steady, retiring)
    cli("run", *LISTED, "--staging-path", "staged", "--from", 0, "--to", EXPIRED + EARLIER)
    kill_while_busy(server, steady, retiring)
    cli("merge", "--staging-path", "staged")
    clients_catch_up()
    wait_until(lambda: not model.expired & set(keys_of(rows("ct-table", "cert_index"))))

    follower.kill()
    shutil.copytree("ct-table", "backup")
    follower.start()
    model.add(joining, 10)
    write_list(steady, retiring, joining)
    kill_while_busy(follower, *logs)
    clients_catch_up()

    follower.kill()
    model.grow(retiring)
    write_list(steady, joining, retired=[retiring])
    Path("ct-table").rename("lost")
    Path("backup").rename("ct-table")
    wait_until(lambda: all(len(client.sessions) > 1 and client.cursor for client in clients))
    follower.start()
    kill_while_busy(follower, steady, joining)
    clients_catch_up()
    wait_until(lambda: set(keys_of(rows("ct-table", "cert_index"))) == model.kept)
    wait_until(lambda: set(keys_of(received("replica"))) >= model.kept)
    wait_until(lambda: set(hook.names()) >= model.watched(model.kept))
    assert status_of(f"{url}/health") == 200
    follower.process.terminate()
    assert follower.process.wait(60) == 0
    assert "Traceback" not in Path("messages").read_text()

    table, by_url = rows("ct-table"), {log.url: log for log in logs}
    assert keys_of(table) == sorted(model.kept)
    assert list(map(rebuild, table)) == [by_url[log].entries[n].leaf for log, n in keys_of(table)]
    # `--keep` deletes no row before the replica and the watcher have had it.
    replica = received("replica")
    assert set(keys_of(replica)) == model.names.keys()
    assert [row["all_domains"] for row in replica] == [[model.names[k]] for k in keys_of(replica)]
    # An alert may come again after a kill or the restore, but then with the same id.
    assert set(hook.names()) == model.watched(model.names)
    assert len({alert["id"] for alert in hook.alerts}) == len(model.watched(model.names))
    assert everything.names == {model.names[key] for key in model.live}
    assert filtered.names == model.watched(model.live)
    for client in clients:
        assert len(client.sessions) == 2
        assert [len(set(names)) for names in client.sessions] == list(map(len, client.sessions))

    retiring.fault = lambda *_: Reply(status=503)
    for flags in ((), ("--no-index",)):
        answer = cli("search", ".corp.test", "--json", *flags).json
        found = sorted(result["all_domains"][0] for result in answer["results"])
        assert (found, answer["complete"]) == (sorted(model.watched(model.kept)), True)
    assert cli("gaps", "--check", "--json").json["entries"] == 0
    assert cli("verify", "--retry-for", 0, "--json").json["bad"] == []
    status = cli("status", "--retry-for", 0, "--json").json
    assert [(log["missing"], log["lag"]) for log in status["logs"]] == [(0, 0)] * 3
