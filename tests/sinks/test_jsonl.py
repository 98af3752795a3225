import json
from pathlib import Path

import pytest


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


def test_stdout_has_no_ledger_unless_asked_and_no_json(cli, log):
    for _ in range(2):
        assert indexes_in(cli(*run(log, "jsonl:-")).out) == list(range(40))
    assert "--json" in cli(*run(log, "jsonl:-", "--json"), code=2).line
    assert not list(Path().iterdir())
    assert cli(*run(log, "jsonl:-", "--ledger", "mine")).out
    assert not cli(*run(log, "jsonl:-", "--ledger", "mine")).out


@pytest.mark.parametrize("command", ["run", "follow"])
def test_a_closed_pipe_ends_quietly(spawn, serve, command):
    flags = ("--commit-every", 0) * (command == "follow")
    process = spawn(command, *run(serve(300), "jsonl:-", "-q", *flags)[1:])
    assert json.loads(process.stdout.readline())
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_file_that_cannot_be_written_names_the_plugin(cli, log):
    assert "plugin jsonl" in cli(*run(log, "jsonl:/proc/out", "-q"), code=1).line
