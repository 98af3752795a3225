import hashlib
import itertools
import json
import os
import re
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ctingest import Error
from ctingest_delta_sink.storage import s3_requests
from ctingest_delta_sink.storage.factory import locate
from ctingest_demo.server import Reply, Server
from tests.delta_sink.storage.s3_proxy import DROP
from tests.support.commands import Result
from tests.support.tables import assert_equals_log, indexes, keys, write_foreign

SLOW_DOWN, CONFLICT = (503, "SlowDown"), (409, "ConditionalRequestConflict")


def run(log, table, *flags):
    return ("run", "--log", log.url, "--from", 0, "--table", table, *flags)


@pytest.mark.parametrize("path", ["_delta_log", "probe-", r"ct1-.*parquet", "0001.json"])
def test_slow_down_is_waited_out(cli, log, s3, proxy, path):
    refused = []

    def slow_down_for_a_while(request):
        if not refused and not re.search(path, request.path):
            return None
        if not refused or time.monotonic() < refused[0] + 2:
            refused.append(time.monotonic())
            return SLOW_DOWN
        return None

    proxy.fault = slow_down_for_a_while
    cli(*run(log, s3))
    assert len(refused) > 3
    assert_equals_log(s3, log)


@pytest.mark.parametrize(
    "fault", [(400, "RequestTimeout"), (400, "ExpiredToken"), (400, "BadDigest"), (520, "Unknown")]
)
def test_a_temporary_failure_of_any_request_is_retried(s3, proxy, fault):
    store, turns = locate(s3), itertools.cycle([fault, None])
    assert store.names() == []
    proxy.fault = lambda request: next(turns)
    assert store.create("file", b"data")
    assert (store.get("file"), store.sizes(["file"])) == (b"data", {"file": 4})
    store.delete(["file"])
    assert store.names() == []


def test_a_refusal_is_not_retried(s3, proxy):
    proxy.fault = lambda request: (400, "InvalidArgument")
    with pytest.raises(Error, match="InvalidArgument"):
        locate(s3).names()
    assert len(proxy.authorizations) == 1


def test_slow_down_past_retry_for_is_named(cli, log, s3, proxy):
    proxy.fault = lambda request: SLOW_DOWN
    line = cli(*run(log, s3, "--retry-for", 0.3), code=1).line
    assert "SlowDown" in line
    assert "--retry-for" in line


@pytest.mark.parametrize("catalog", [(), ("--catalog", "sqlite:///c.db")], ids=["plain", "catalog"])
def test_a_409_on_a_conditional_put_means_try_again(cli, log, s3, proxy, catalog):
    seen = Counter()

    def conflict_twice(request):
        seen[request.path] += (is_conditional := "If-None-Match" in request.headers)
        return CONFLICT if is_conditional and seen[request.path] <= 2 else None

    proxy.fault, table = conflict_twice, f"{s3}/ct"
    cli(*run(log, table, "--to", 10, *catalog))
    cli(*run(log, table, "--staging-path", "stg", *catalog))
    strategy = "auto" if catalog else "merge-into"
    cli("merge", "--staging-path", "stg", "--strategy", strategy, *catalog)
    if catalog:
        cli("catalog", "status", "--max-lag", 0, *catalog)
    assert max(seen.values()) >= 3
    assert_equals_log(table, log)


def test_a_timeout_of_deltalakes_own_commits_is_retried(cli, log, s3, proxy):
    seen = Counter()

    def time_out_once(request):
        is_commit = request.command == "PUT" and "_delta_log" in request.path
        seen[request.path] += is_commit
        return (400, "RequestTimeout") if is_commit and seen[request.path] == 1 else None

    proxy.fault = time_out_once
    cli(*run(log, s3, "--to", 10))
    cli(*run(log, s3, "--staging-path", "stg"))
    cli("merge", "--staging-path", "stg", "--strategy", "merge-into")
    assert_equals_log(s3, log)


def test_leases_go_by_the_stores_clock(s3, monkeypatch):
    with locate(s3).lock("x"):
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
        assert locate(s3).is_locked("x")


def test_vacuum_goes_by_the_stores_clock(cli, log, s3, fill, monkeypatch):
    fill(log, s3, (0, 5), (5, 10))
    cli("optimize", "--table", s3)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 2 * 86_400)
    assert cli("optimize", "--table", s3, "--vacuum", "--json").json["vacuumed"] == 0


@pytest.fixture
def profile(proxy, monkeypatch):
    """Moves the endpoint and the region from the variables to a profile, and returns the keys."""
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL", "REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_PROFILE", "work")
    config = f"[profile work]\nregion = us-east-1\nendpoint_url = {proxy.url}\n"
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(config)
    return "tester", secret


def test_a_profile_signs_both_data_and_commits(cli, log, s3, proxy, profile):
    text = "[work]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*profile)
    other = "[default]\naws_access_key_id = other\naws_secret_access_key = other\n"
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(other + text)
    cli(*run(log, s3))
    assert_equals_log(s3, log)
    assert {re.search(r"Credential=(\w+)", a)[1] for a in proxy.authorizations} == {"tester"}


def test_an_unknown_profile_is_named(cli, log, s3, profile, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    assert "cannot use the AWS profile typo" in cli(*run(log, s3), code=2).line


@pytest.mark.parametrize("is_logged_in", [True, False])
def test_sso(spawn, log, s3, proxy, profile, monkeypatch, tmp_path, is_logged_in):
    expiry, start = datetime.now(UTC) + timedelta(hours=1), "https://sso.example/start"
    role = {"accessKeyId": profile[0], "secretAccessKey": profile[1], "sessionToken": ""}
    reply = json.dumps({"roleCredentials": role | {"expiration": int(expiry.timestamp() * 1000)}})
    portal = Server(lambda path, headers: Reply(reply.encode()))
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", portal.origin)
    monkeypatch.setenv("HOME", str(tmp_path))
    with open(os.environ["AWS_CONFIG_FILE"], "a") as file:
        file.write(f"sso_start_url = {start}\nsso_region = us-east-1\n")
        file.write("sso_account_id = 1\nsso_role_name = writer\n")
    if is_logged_in:
        (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
        token = {"accessToken": "token", "expiresAt": expiry.isoformat()}
        (cache / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(token))
    result = Result.of(spawn(*run(log, s3, "--json")))
    portal.close()
    assert result.json["written"] == 40 if is_logged_in else "aws sso login" in result.line


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_a_commit_may_name_a_file_by_its_url(cli, s3, scheme):
    write_foreign("local", keys("https://log.example", [1, 3]))
    store = locate(s3)
    for path in (path for path in Path("local").rglob("*") if path.is_file()):
        whole = f'"path":"{scheme}{s3.removeprefix("s3")}/'.encode()
        data = path.read_bytes().replace(b'"path":"', whole)
        store.publish(str(path.relative_to("local")), data)
    assert cli("gaps", "--table", s3, "--json").spans("gaps") == [(2, 3)]
    assert cli("optimize", "--table", s3, "--json").json["removed"] == 1
    assert indexes(s3) == [1, 3]


@pytest.mark.parametrize("reply", [(404, "NoSuchKey"), (412, "PreconditionFailed")])
def test_a_store_that_has_only_said_no_counts_as_having_answered(s3, proxy, monkeypatch, reply):
    monkeypatch.setattr(s3_requests, "_has_answered", set())
    store, faults = locate(s3), iter([reply, *[DROP] * 3])
    proxy.fault = lambda request: next(faults, None)
    with pytest.raises((FileNotFoundError, FileExistsError)):
        store.get("file")
    assert store.names() == []


@pytest.mark.parametrize(
    ("fault", "says"), [(DROP, "it closes the connection"), ((200, "<"), "its reply is invalid")]
)
def test_a_failure_with_no_status_says_what_happened(s3, proxy, fault, says):
    proxy.fault = lambda request: fault
    with pytest.raises(Error, match=says):
        locate(s3, retry_for=0).names()
