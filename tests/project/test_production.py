"""The page on production is run in order, with loopback in place of every other machine."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.project.service import FeedClient, Service
from tests.support.commands import ROOT, free_port, get, program, status_of, wait_until
from tests.support.examples import blocks
from tests.support.following import polled
from tests.support.named import dated
from tests.support.receiver import Receiver
from tests.support.tables import rows

PAGE = (ROOT / "docs/production.md").read_text()
(UNIT,) = (code for _, title, code in blocks(PAGE) if title == "ctingest.service")
TOKEN = "0123456789abcdef0123456789abcdef"


def test_systemd_accepts_the_unit():
    Path("ctingest.service").write_text(UNIT.replace("/opt/ctingest/bin/ctingest", sys.executable))
    command = [program("systemd-analyze"), "verify", "--man=no", "./ctingest.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    # It only warns of a key or a value that it does not know.
    assert (result.returncode, "ctingest" in result.stderr) == (0, False), result.stderr


class Operator:
    """Types the page's commands. The unit's command stands in for `systemctl`."""

    def __init__(self, cli, log, page, url):
        self.cli, self.log, self.url, self.names = cli, log, url, []
        flags = re.search(r"^ExecStart=\S+ (.*)", UNIT, re.M)[1].split()
        self.service = Service(*flags, "--poll", 0.1, "--commit-every", 0.1)
        for _, title, code in blocks(page):
            if title:
                Path(title).write_text(code)
        sections = (section.partition("\n") for section in page.split("\n## ")[1:])
        self.untyped = [
            (heading, code)
            for heading, _, text in sections
            for kind, _, code in blocks(text)
            if kind == "sh"
        ]

    def type_next(self, heading):
        found, code = self.untyped.pop(0)
        assert found == heading
        for line in code.splitlines():
            name, *words = shlex.split(line)
            if name == "ctingest":
                self.cli(*words)
            elif name == "systemctl":
                self._systemctl(words[0])
            elif not name.endswith("/pip"):  # tests/released opens what earlier releases stored
                subprocess.run(line, shell=True, check=True)

    def _systemctl(self, verb):
        if verb in ("stop", "restart"):
            self.service.process.terminate()
            assert self.service.process.wait(60) == 0
            self.issue()
        if verb != "stop":
            self.service.start()
            wait_until(lambda: self.service.process.poll() or status_of(f"{self.url}/health"))
            assert self.service.process.poll() is None, Path("messages").read_text()
            polled(self.log)

    def issue(self):
        self.names.append(name := f"n{len(self.names)}.corp.example")
        self.log.append(dated(name))
        return name

    def alerts(self, status):
        found = get(f"{self.url}/api/alerts?status={status}&token={TOKEN}").json()["alerts"]
        return sorted(name for alert in found for name in alert["matched"])


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


def test_the_page_runs_in_order(cli, serve, listed, s3, resources, monkeypatch):
    log, hook, port = serve([]), resources.enter_context(Receiver()), free_port()
    for age in range(40, 0, -1):
        log.append(dated("earlier.test", age=age / 100))
    monkeypatch.setenv("CTINGEST_LOG_LIST", listed(log)[1])
    page, url = PAGE, f"http://127.0.0.1:{port}"
    for theirs, ours in {
        "https://hooks.corp.example/ct": hook.url,
        "8080": str(port),
        "REPLACE": TOKEN,
        "/mnt/backup": "backup",
        "s3://BUCKET": s3,
    }.items():
        page = page.replace(theirs, ours)
    operator = Operator(cli, log, page, url)
    resources.callback(operator.service.close)
    everything, filtered = clients = [
        FeedClient(url, token=TOKEN, **more) for more in ({}, {"q": ".corp.example"})
    ]

    def settle(sessions):
        """A new certificate reaches each client, and no entry or alert is missing."""
        wait_until(lambda: all(len(c.sessions) == sessions and c.cursor for c in clients))
        name = operator.issue()
        wait_until(lambda: all(name in client.sessions[-1] for client in clients))
        wait_until(lambda: set(hook.names()) >= set(operator.names))
        wait_until(lambda: operator.alerts("all") == sorted(operator.names))
        assert [row["all_domains"] for row in rows("ct")] == [[n] for n in operator.names]
        return name

    operator.type_next("Setting up")
    hook.alerts.clear()
    for client in clients:
        resources.callback(setattr, client, "is_stopped", True)
        client.start()
    first = settle(sessions=1)
    assert hook.alerts[0]["url"].startswith("https://ct.corp.example/alerts?id=")
    operator.type_next("Checking on it")
    cli("watch", "--ack", "all")
    backing_up = operator.untyped[0]
    operator.type_next("Backing up")
    after_backup = settle(sessions=1)

    operator.type_next("Restoring")
    settle(sessions=2)
    assert operator.alerts("acknowledged") == [first]
    assert [name for name in operator.names if hook.names().count(name) > 1] == [after_backup]
    wait_until(Path("ct/_ctingest/index/manifest").exists)
    # The restored table goes on with the same backup.
    operator.untyped.insert(0, backing_up)
    operator.type_next("Backing up")
    backed_up = cli("watch", "--list", "--json", "--table", "backup/ct").json["alerts"]
    assert len(backed_up) == len(rows("backup/ct")) == len(operator.names)

    operator.type_next("Changing columns")
    settle(sessions=3)
    assert "sha256" in rows("ct-old")[0].keys() - rows("ct")[0].keys()
    assert len(hook.alerts) == len(operator.names) + 1

    operator.type_next("A standby on S3")
    settle(sessions=3)
    count = ("sql", "SELECT count(*) AS n FROM ct", "--table", f"{s3}/ct", "--format", "json")
    wait_until(lambda: f'"n": {len(operator.names)}' in cli(*count, code=None).out)
    operator.type_next("A standby on S3")
    operator.service.kill()
    shutil.rmtree("ct")
    operator.issue()
    operator.type_next("A standby on S3")
    settle(sessions=4)
    assert operator.alerts("acknowledged") == [first]

    operator.type_next("Upgrading")
    settle(sessions=4)
    assert operator.untyped == []
    assert operator.names[-2] in everything.names & filtered.names  # logged while it was stopped
    assert hook.names().count(first) == 1
    assert len({alert["id"] for alert in hook.alerts}) == len(operator.names)
    assert "Traceback" not in Path("messages").read_text()
