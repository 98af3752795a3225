"""Commands that keep running outlast a moment without AWS's files."""

import os
import signal
import threading
from pathlib import Path

import pytest

from ctingest import Error
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.storage.s3_client import client_settings
from tests.support.commands import Result, free_port, status_of, wait_until
from tests.support.tables import assert_equals_log, stored


@pytest.fixture
def credentials(s3, monkeypatch):
    """The file that has the keys, in place of the variables."""
    text = "[default]\n"
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        text += f"{name.lower()} = {os.environ[name]}\n"
        monkeypatch.delenv(name)
    (path := Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"])).write_text(text)
    return path


def test_follow_outlasts_an_empty_credentials_file(spawn, serve, s3, credentials):
    log, port, text = serve(30), free_port(), credentials.read_text()
    log.size = 10
    flags = ("--poll", 0.05, "--commit-every", 0.05, "--retry-for", 0, "--metrics", port)
    follower = spawn("follow", "--log", log.url, "--from", 0, "--table", s3, *flags)
    wait_until(lambda: stored(s3) == 10)
    credentials.write_text("")
    log.size = 30
    health = f"http://127.0.0.1:{port}/health"
    wait_until(lambda: status_of(health) != 200)
    assert status_of(health) == 503
    credentials.write_text(text)
    wait_until(lambda: follower.poll() is not None or stored(s3) == 30)
    follower.send_signal(signal.SIGTERM)
    assert Result.of(follower).code == 0
    assert_equals_log(s3, log)


@pytest.mark.parametrize("cut_at", ["[default]", "ault]", "aws_secret"])
def test_a_request_waits_while_the_file_is_rewritten(s3, credentials, monkeypatch, cut_at):
    monkeypatch.setenv("AWS_PROFILE", "default")
    store, text = locate(s3), credentials.read_text()
    store.publish("file", b"data")
    credentials.write_text(text.partition(cut_at)[0])
    threading.Timer(0.3, credentials.write_text, [text]).start()
    assert store.get("file") == b"data"


def test_an_empty_config_file_does_not_change_the_store(credentials, monkeypatch):
    config, endpoint = Path(os.environ["AWS_CONFIG_FILE"]), os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    config.write_text(f"[default]\nendpoint_url = {endpoint}\n")
    assert dict(client_settings())["endpoint"] == endpoint
    config.write_text("")
    with pytest.raises(Error, match="lost its endpoint_url"):
        client_settings()
