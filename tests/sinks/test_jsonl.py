import json
from pathlib import Path

import pyarrow as pa
import pytest

from ctingest_sinks.jsonl import FileSink
from tests.support.commands import Result, free_port, status_of, wait_until
from tests.support.following import polled, stop


def run(log, sink, *flags):
    return ("run", "--log", log.url, "--from", 0, "--sink", sink, *flags)


def indexes_in(text):
    return sorted(json.loads(line)["cert_index"] for line in text.splitlines())


def test_it_starts_over_if_the_file_is_gone(cli, log):
    cli(*run(log, "jsonl:deep/out"))
    Path("deep/out").unlink()
    cli(*run(log, "jsonl:deep/out", "--to", 10))
    cli(*run(log, "jsonl:deep/out"))
    assert indexes_in(Path("deep/out").read_text()) == list(range(40))


@pytest.mark.parametrize(
    ("tail", "extra"), [('{"cert_index":10,"upd', []), ('{"mine": 1, "cert_index": 99}', [99])]
)
def test_half_a_row_is_dropped_and_other_text_is_kept(cli, log, tail, extra):
    cli(*run(log, "jsonl:out", "--to", 10))
    with open("out", "a") as file:
        file.write(tail)
    cli(*run(log, "jsonl:out"))
    assert indexes_in(Path("out").read_text()) == [*range(40), *extra]


def test_half_a_row_is_dropped_whichever_column_is_first():
    Path("out").write_text('{"source_url":"https://ct.exa')
    FileSink(Path("out")).write(pa.table({"source_url": ["https://ct.example"], "cert_index": [7]}))
    assert indexes_in(Path("out").read_text()) == [7]


def test_a_run_to_stdout_has_no_ledger_unless_asked_and_no_json(cli, log):
    for _ in range(2):
        assert indexes_in(cli(*run(log, "jsonl:-")).out) == list(range(40))
    assert "--json" in cli(*run(log, "jsonl:-", "--json"), code=2).line
    assert not list(Path().iterdir())
    assert cli(*run(log, "jsonl:-", "--ledger", "mine")).out
    assert not cli(*run(log, "jsonl:-", "--ledger", "mine")).out


def follow(log):
    return "follow", "--log", log.url, "--sink", "jsonl:-", "--poll", 0.05, "--commit-every", 0


def next_index(follower):
    return json.loads(follower.stdout.readline())["cert_index"]


def test_a_follower_prints_what_was_logged_while_it_was_stopped(cli, spawn, log):
    log.size = 10
    follower = spawn(*follow(log))
    polled(log)
    log.size = 11
    assert next_index(follower) == 10
    stop(follower)
    log.size = 30
    follower = spawn(*follow(log))
    polled(log)
    result = stop(follower)
    assert indexes_in(result.out) == list(range(11, 30))
    assert "Resuming from the ledger .ctingest/" in result.err
    assert indexes_in(cli(*run(log, "jsonl:-")).out) == list(range(30))


def test_two_followers_to_pipes_do_not_share_a_ledger(cli, spawn, serve, log):
    next_index(spawn(*follow(log), "--from", 0))
    both = (*follow(log), "--log", serve(0).url, "--from", 39)
    assert "its own --ledger" in cli(*both, "-q", code=1).line
    assert next_index(spawn(*both, "--ledger", "mine")) == 39


@pytest.mark.parametrize("command", ["run", "follow"])
def test_a_closed_pipe_ends_quietly(spawn, serve, command):
    flags = ("--commit-every", 0) * (command == "follow")
    process = spawn(command, *run(serve(300), "jsonl:-", "-q", *flags)[1:])
    assert json.loads(process.stdout.readline())
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_file_that_cannot_be_written_names_the_plugin(cli, log):
    assert "plugin jsonl" in cli(*run(log, "jsonl:/proc/out", "-q"), code=1).line


def test_follow_outlasts_a_full_disk(spawn, log):
    Path("out").write_text("")
    flags = ("--poll", 0.05, "--commit-every", 0.05, "--metrics", port := free_port())
    health = f"http://127.0.0.1:{port}/health"
    log.size = 0
    follower = spawn("follow", *run(log, "jsonl:out", *flags)[1:])
    wait_until(lambda: status_of(health) == 200 and log.requests)
    Path("full").symlink_to("/dev/full")
    Path("full").rename("out")
    log.size = 40
    wait_until(lambda: status_of(health) != 200)
    assert status_of(health) == 503
    Path("out").unlink()
    wait_until(lambda: status_of(health) != 503)
    follower.terminate()
    assert Result.of(follower).code == 0
    assert indexes_in(Path("out").read_text()) == list(range(40))
