import os
import socket
from pathlib import Path

import pytest

import ctingest
from ctingest_demo.server import Reply
from tests.support.commands import free_port


def everything():
    state = Path(os.environ["XDG_STATE_HOME"])
    return {path for folder in (Path(), state) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "flags",
    [
        "--table new/ct --keep 9d --state-file state/s.json --also jsonl:r/r.jsonl --also delta:b",
        "--watchlist list.txt --notify exec:./notify",
        "--watchlist list.txt --alerts a/alerts.sqlite",
        "--watchlist list.txt --no-table",
        "--sink jsonl:out/rows.jsonl",
        "--sink jsonl:-",
        "--staging-path staging",
        "--catalog sqlite:///catalog.db",
    ],
)
def test_it_creates_and_sends_nothing(log, doctor, flags):
    Path("list.txt").write_text(".example.com\n")
    Path("notify").write_text("#!/bin/sh\ntouch sent\n")
    Path("notify").chmod(0o755)
    before = everything()
    found = doctor("--log", log.url, *flags.split())
    assert found.failed == {}
    assert {"storage", "logs", "follower"} <= found.passed
    assert everything() == before


def test_it_takes_every_flag_of_follow(cli):
    def flags(command):
        return {word for word in cli(command, "--help").out.split() if word.startswith("--")}

    assert flags("doctor") == flags("follow")


def test_it_reads_the_section_of_follow_after_its_own(log, doctor):
    Path("ctingest.toml").write_text(
        f'table = "top"\n[follow]\nlog = ["{log.url}"]\ntable = "followed"\n'
    )
    found = doctor()
    assert "followed" in found.checks[0]["detail"]
    assert [each["source_url"] for each in found.logs] == [log.url]
    with Path("ctingest.toml").open("a") as file:
        file.write('[doctor]\ntable = "own"\n')
    assert "own" in doctor().checks[0]["detail"]


def test_all_mistakes_are_reported_at_once(log, doctor):
    Path("file").touch()
    Path("list.txt").write_text("not a name!\n")
    found = doctor(
        *("--log", log.url, "--log", f"http://127.0.0.1:{free_port()}/log", "--retry-for", 0),
        *("--table", "file/ct", "--watchlist", "list.txt", "--notify", "exec:./missing"),
        *("--also", "nonsense:x", "--state-file", "file/state.json"),
    )
    failed = {"storage", "log", "watch list", "channels", "replica", "state file"}
    assert found.failed.keys() == failed
    assert "logs" in found.passed
    assert found.free_bytes is None


def test_what_would_stop_follow_at_its_start(log, doctor):
    with socket.create_server(("127.0.0.1", 0)) as other:
        found = doctor("--log", log.url, "--metrics", other.getsockname()[1], "--give-up", log.url)
    assert "cannot serve metrics" in found.failed["metrics"].detail
    assert "still selected" in found.failed["logs"].detail


def test_no_log_is_a_failure(doctor):
    found = doctor()
    assert "--log" in found.failed["logs"].remedy
    assert (found.entries_per_day, found.bytes_per_day) == (None, None)


def test_a_wrong_flag_exits_with_two(log, cli):
    assert "nmes" in cli("doctor", "--log", log.url, "--columns", "nmes", code=2).line


def test_a_secret_is_not_printed(log, cli):
    Path("list.txt").write_text(".example.com\n")
    port = free_port()
    flags = "--watchlist", "list.txt", "--notify", f"http://127.0.0.1:{port}/hush-hush"
    flags += "--also", f"postgresql://user:hush-hush@127.0.0.1:{port}/db"
    for form in ((), ("--json",)):
        result = cli("doctor", "--log", log.url, *flags, *form, code=1)
        assert "hush-hush" not in result.out + result.err


def test_many_failing_logs_are_summed_up(serve, cli):
    (log := serve(1)).fault = lambda *_: Reply(b"", 404)
    flags = [word for n in range(12) for word in ("--log", f"{log.url}/{n}")]
    report = cli("doctor", *flags, "--retry-for", 0, code=1).out
    assert report.count("remedy:") == 5
    assert "log: 7 more" in report


def test_a_stale_head_fails(log, listed, doctor):
    log.head_age = 3600
    assert "merge delay" in doctor("--log", log.url, *listed(log)).failed["log"].detail


def test_s3_is_left_empty(log, doctor, s3, monkeypatch):
    from ctingest_delta_sink.storage.factory import locate

    found = doctor("--log", log.url, "--table", s3)
    assert (found.failed, found.free_bytes) == ({}, None)
    assert locate(s3, 1).names() == []
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert doctor("--log", log.url, "--table", s3).failed.keys() == {"storage"}


def test_a_plugin_adds_its_checks(log, install):
    install(
        "extra",
        """
        class Queue(ctingest.Consumer):
            name = "the queue"
            async def checks(self, job):
                return [ctingest.Check("queue", False, "it is full", "empty it")]

        class Broken(ctingest.Consumer):
            name = "the broken one"
            async def checks(self, job):
                raise KeyError("oops")

        @ctingest.hookimpl
        def ctingest_consumers():
            return [Broken(), Queue()]
        """,
    )
    with pytest.raises(ctingest.Error, match="2 checks failed") as caught:
        ctingest.Client().doctor(log=log.url)
    broken, queue = (check for check in caught.value.result.checks if not check.ok)
    assert "plugin extra" in broken.detail
    assert queue == ctingest.Check("queue", False, "it is full", "empty it")
