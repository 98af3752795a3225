import hmac
import json
import logging
import os
import socketserver
import subprocess
import sys
import threading
import time
from email import message_from_bytes, policy
from pathlib import Path

import pytest

from ctingest import Client, Error
from ctingest_watch.messages.alert import notice
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import AlertsFile
from tests.support.commands import free_port, wait_until
from tests.support.named import entry
from tests.support.receiver import SECRET_PATH
from tests.support.shared import store_spans

HOSTILE = "<!channel> `$(touch pwned)` @all\r\nBcc: x\x1b[2J\u202e.corp.test"


def build_table(serve):
    store_spans(log := serve([entry("a.corp.test"), entry("b.corp.test")]), "ct-table", (0, 2))
    return log


@pytest.fixture(autouse=True)
def table(shared):
    shared(build_table)


def test_a_webhook_gets_each_alert_once(watch, hook):
    result = watch("--notify", hook.url, "--json")
    watch("--notify", hook.url)
    assert hook.names() == ["a.corp.test", "b.corp.test"]
    assert result.json["alerts"] == hook.alerts


def test_a_post_is_signed(watch, hook):
    watch("--notify", hook.url, "--notify-secret", "sesame")
    _, headers, body = hook.requests[0]
    signed = headers["X-Ctingest-Timestamp"].encode() + b"." + body
    expected = hmac.new(b"sesame", signed, "sha256").hexdigest()
    assert headers["X-Ctingest-Signature"] == f"sha256={expected}"


def test_a_failing_channel_holds_up_no_other_and_loses_nothing(watch, receive):
    good, bad = receive(), receive()
    # Without Retry-After, an alert that fails twice goes to the back of the queue.
    bad.answer = lambda alert: (503, {"Retry-After": "1"})
    flags = ("--notify", bad.url, "--notify", good.url, "--retry-for", 0)
    assert "2 alerts did not reach channel 1 (http): HTTP 503" in watch(*flags, code=1).err
    bad.answer = good.answer
    watch(*flags)
    assert bad.alerts == good.alerts
    assert len(good.alerts) == 2


def test_alerts_that_no_channel_took_go_to_a_corrected_one(watch, hook):
    watch("--notify", f"http://127.0.0.1:{free_port()}/typo", "--retry-for", 0, code=1)
    watch("--notify", hook.url)
    assert len(hook.alerts) == 2


def test_a_corrected_channel_gets_what_another_has_taken(watch, receive):
    good, corrected = receive(), receive()
    typo = f"http://127.0.0.1:{free_port()}/typo"
    watch("--notify", good.url, "--notify", typo, "--retry-for", 0, code=1)
    for _ in range(2):
        watch("--notify", good.url, "--notify", corrected.url)
    assert corrected.names() == good.names() == ["a.corp.test", "b.corp.test"]


def test_an_alert_that_always_breaks_the_receiver_blocks_no_other(watch, hook):
    hook.answer = lambda alert: (500 if alert["matched"] == ["a.corp.test"] else 200, {})
    watch("--notify", hook.url, "--retry-for", 3, code=1)
    assert hook.names() == ["b.corp.test"]


def test_a_digest_that_is_refused_is_split(watch, hook):
    hook.answer = lambda alert: (413 if alert["reason"] == "digest" else 200, {})
    watch("--notify", f"{hook.url}#digest=2")
    assert hook.names() == ["a.corp.test", "b.corp.test"]


def test_a_digest_that_breaks_the_receiver_is_split(watch, hook):
    hook.answer = lambda alert: (500 if alert["reason"] == "digest" else 200, {})
    watch("--notify", f"{hook.url}#digest=2", "--retry-for", 5)
    assert hook.names() == ["a.corp.test", "b.corp.test"]


def test_digests_grow_again_after_an_outage(watch, store, past_first_day, hook):
    store(*(f"{number}.corp.test" for number in range(32)))
    watch("--notify", f"http://127.0.0.1:{free_port()}/typo", "--retry-for", 0, code=1)
    hook.answer = lambda alert: (200 if hook.requests[4:] else 400, {})
    watch("--notify", f"{hook.url}#digest=2")
    assert [len(digest["alerts"]) for digest in hook.alerts] == [2, 4, 8, 16, 2]


def test_a_logs_notices_stay_in_order_after_a_failure():
    alerts, notices = Alerts(AlertsFile(Path("file"))), []
    for reason in ("log_trouble", "log_recovered"):
        notices.append(notice(reason, "", "https://log.test"))
        alerts.record(notices[-1], ["channel"])
    alerts.mark_failed("channel", notices[:1])
    assert alerts.queued("channel", 1) == notices[:1]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "SSL_CERT_FILE"])
def test_a_bad_variable_fails_only_the_channel(watch, hook, monkeypatch, variable):
    monkeypatch.setenv(variable, "ftp://127.0.0.1:1")
    assert "did not reach" in watch("--notify", hook.url, "--retry-for", 0, code=1).err


def test_a_url_without_its_flag_is_not_shown(watch, hook):
    assert SECRET_PATH not in watch("--notify", hook.url, hook.url, code=2).line
    Path("ctingest.toml").write_text(f'notify = [["{hook.url}"]]')
    assert SECRET_PATH not in watch(code=2).line


def test_an_alert_that_is_always_refused_blocks_no_other(watch, hook):
    hook.answer = lambda alert: (400 if alert["matched"] == ["a.corp.test"] else 200, {})
    assert "1 alert did not reach" in watch("--notify", hook.url, code=1).err
    assert hook.names() == ["b.corp.test"]


def test_several_alerts_that_are_refused_block_no_other(watch, store, hook):
    store("c.corp.test", "d.corp.test")
    watch("--notify", f"http://127.0.0.1:{free_port()}/typo", "--retry-for", 0, code=1)
    hook.answer = lambda alert: (200 if len(hook.requests) == 4 else 422, {})
    assert "3 alerts did not reach" in watch("--notify", hook.url, code=1).err
    assert len(hook.alerts) == 1


def test_retry_after_is_honoured(watch, hook):
    hook.answer = lambda alert: (200, {}) if hook.requests[1:] else (429, {"Retry-After": "1"})
    watch("--notify", hook.url)
    assert hook.requests[1][0] - hook.requests[0][0] >= 1
    assert hook.requests[1][2] == hook.requests[0][2]


def test_a_redirect_is_not_followed(watch, receive):
    hook, other = receive(), receive()
    hook.answer = lambda alert: (307, {"Location": other.url})
    assert "redirects" in watch("--notify", hook.url, "--retry-for", 0, code=1).err
    assert other.requests == []


def test_a_webhook_has_a_time_limit(watch, hook):
    released = threading.Event()
    hook.answer = lambda alert: released.wait(60) and (500, {})
    result = watch("--notify", hook.url, "--notify-timeout", 0.2, "--retry-for", 0, code=1)
    released.set()
    assert "did not finish within 0.2 s" in result.err


def test_a_flood_comes_as_a_digest(watch, receive):
    small, large = receive(), receive()
    watch("--notify", f"{small.url}#digest=2", "--notify", f"{large.url}#digest")
    assert (small.reasons(), large.reasons()) == (["digest"], ["match", "match"])
    assert small.alerts[0]["alerts"] == large.alerts


def test_a_url_is_in_no_message_and_no_file(watch, hook, caplog):
    hook.answer = lambda alert: (500, {})
    result = watch("--notify", hook.url, "--retry-for", 0, "-v", "--json", code=1)
    with caplog.at_level(logging.INFO), pytest.raises(Error) as caught:
        Client().watch(watchlist="list", notify=hook.url, retry_for=0)
    files = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert SECRET_PATH not in f"{result} {caught.value} {caplog.text} {files}"


@pytest.mark.parametrize(
    "url",
    ["hunter2", "https://", "https://h:port/hunter2", "nope://hunter2", "exec:hunter2 -x"],
)
def test_a_bad_channel_is_refused_without_showing_it(watch, url):
    line = watch("--notify", url, code=2).line
    assert "--notify number 1" in line
    assert "hunter2" not in line


def test_test_sends_a_sample_and_needs_no_list(cli, hook):
    cli("watch", "--test", "--notify", hook.url)
    assert hook.reasons() == ["test"]
    hook.answer = lambda alert: (404, {})
    assert "HTTP 404" in cli("watch", "--test", "--notify", hook.url, code=1).line


def test_alerts_that_could_not_be_printed_are_kept(watchlist, matched):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "ctingest", "watch", "--watchlist", "list"]
        assert subprocess.run(command, stdout=full).returncode == 1
    assert matched() == ["a.corp.test", "b.corp.test"]


def test_a_script_that_fails_is_retried(watch, script):
    notify = script('test -e ok && echo "$ENTRY_INDEX" >> seen')
    assert "exited with 1" in watch("--notify", notify, "--retry-for", 0, code=1).err
    Path("ok").touch()
    watch("--notify", notify)
    assert sorted(Path("seen").read_text().split()) == ["0", "1"]


def test_a_script_is_killed_with_its_children_at_the_time_limit(watch, script):
    notify = script("sleep 60 & echo $! > pid; wait")
    watch("--notify", notify, "--notify-timeout", 1, "--retry-for", 0, code=1)
    status = Path(f"/proc/{Path('pid').read_text().strip()}/stat")
    wait_until(lambda: not status.exists() or ") Z" in status.read_text(), 20)


def test_hostile_text_stays_text(watch, store, script, hook, monkeypatch):
    watch()
    store(HOSTILE)
    monkeypatch.setenv("CTINGEST_NOTIFY_SECRET", "sesame")
    watch("--notify", hook.url, "--notify", script('env > env; cp "$JSON_FILENAME" json'))
    (alert,) = hook.alerts
    assert json.loads(Path("json").read_text()) == alert
    assert alert["text"].isprintable()
    assert alert["text"].count("`") % 2 == 0
    assert not {*"<>@"} & {*alert["text"]}
    assert not any(word in Path("env").read_text() for word in ("pwned", "sesame"))
    assert not os.path.exists("pwned")


def test_a_script_is_not_given_our_secrets(watch, script, monkeypatch):
    secrets = ("CTINGEST_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
    for name in secrets:
        monkeypatch.setenv(name, "sesame-sesame-sesame")
    monkeypatch.setenv("CTINGEST_ALSO", "postgresql://me:sesame@127.0.0.1:1/db")
    monkeypatch.setenv("CTINGEST_TABLE", "ct-table")
    watch("--notify", script("env > env"))
    assert "sesame" not in Path("env").read_text()
    assert "CTINGEST_TABLE=ct-table" in Path("env").read_text()


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mails.append(message_from_bytes(data, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def test_mail_goes_through_apprise(watch, store, monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda *_: "sender.test")  # smtplib would ask the DNS
    watch()
    store(HOSTILE)
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        server.mails, port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            watch("--notify", f"mailto://127.0.0.1:{port}?from=a@b.test&to=c@d.test&smtp=127.0.0.1")
        finally:
            server.shutdown()
    (mail,) = server.mails
    assert (mail["Subject"], mail["Bcc"]) == ("ctingest: New name found for .corp.test", None)
    assert "\\x3c!channel" in mail.get_body(("plain",)).get_content()


def test_a_kill_during_a_post_sends_it_again_with_the_same_id(spawn, watch, hook):
    hook.answer = lambda alert: time.sleep(0.5) or (500, {})
    process = spawn("watch", "--watchlist", "list", "--notify", hook.url)
    wait_until(lambda: hook.requests)
    process.kill()
    process.wait()
    hook.answer = lambda alert: (200, {})
    watch("--notify", hook.url)
    assert len(hook.alerts) == 2
    assert json.loads(hook.requests[0][2]) == hook.alerts[0]
