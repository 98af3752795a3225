"""Every command gives the same answers, whichever layout holds the rows."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import polars
import pytest

from ctingest import Client
from ctingest_delta_sink.maintenance import compaction
from ctingest_delta_sink.maintenance.joining import FileJoiner
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_certificate
from ctingest_demo.submissions import in_log, submit
from tests.delta_sink.readers import chdb_indexes
from tests.support.following import polled, stop
from tests.support.tables import assert_equals_log, delta, rows

pytestmark = pytest.mark.usefixtures("small_files")


def sharing_logs(serve, seed, count=400):
    """Three logs in the table `sorted`. Some certificates are twins, and some are unreadable."""
    rng, issued = random.Random(seed), MIDNIGHT + (np.arange(count) - count // 4) * 1000
    forms = [
        make_certificate(rng, int(at), [f"h{n}.d{n % 7}.example"]) for n, at in enumerate(issued)
    ]
    for number in (5, 6):  # They have one issuer and one serial number.
        forms[number] = make_certificate(
            random.Random(0), int(issued[5]), [f"twin{number}.example"]
        )
    for number in (7, 8):
        forms[number] = [LogEntry(leaf_of(0, rng.randbytes(60)), None, ())] * 2
    submissions, logs = submit(np.random.default_rng(seed), issued, 3), []
    for log in range(3):
        entries = [
            forms[each["certificate"]][int(each["is_final"])].logged_at(
                int(each["timestamp"]), index if log == 1 else None
            )
            for index, each in enumerate(in_log(submissions, log))
        ]
        logs.append(serve(entries, tiled=log == 1))
    Client().run(log=[log.url for log in logs], from_=0, table="sorted")
    return tuple(logs)


@pytest.fixture
def logs(shared, cli, request):
    logs = shared(sharing_logs, getattr(request, "param", 0))
    shutil.copytree("sorted", "ct")
    cli("optimize", "--table", "ct")
    return logs


def is_clustered(table):
    return any(Path(uri).name.startswith("ct2-") for uri in delta(table).file_uris())


@pytest.mark.parametrize("logs", range(2), indirect=True)
def test_every_answer_is_the_same(cli, logs):
    assert (is_clustered("sorted"), is_clustered("ct")) == (False, True)
    rng, url = random.Random(logs[0].size), logs[1].url
    row = rng.choice(rows("sorted", "sha256", "serial_number"))
    questions = [
        ("gaps", "--check"),
        ("verify", "--deep"),
        ("verify", "--log", url),
        ("sql", "SELECT * FROM ct ORDER BY source_url, cert_index"),
        ("sql", "SELECT * FROM certificates ORDER BY ALL"),
        ("sql", "SELECT * FROM names ORDER BY ALL"),
        ("search", f".d{rng.randrange(7)}.example", "--limit", 0),
        ("search", ".example", "--unique", "--limit", 20),
        ("search", "twin*", "--unique"),
        ("search", "(unparsed)"),
        ("search", f"h{rng.randrange(10, 400)}*", "--log", url),
        ("search", row["sha256"]),
        ("show", row["sha256"]),
    ]
    for has_index in (False, True):
        for question in questions[6 * has_index :]:
            first, second = (cli(*question, "--table", t, "--json").json for t in ("sorted", "ct"))
            assert first | {"version": 0} == second | {"version": 0}, question
        for table in ("sorted", "ct"):
            cli("index", "--table", table)


def test_with_no_retention_each_date_frees_room_for_the_next(cli, shared, monkeypatch):
    shared(sharing_logs, 0)
    monkeypatch.setattr(compaction, "_BYTES_PER_COMMIT", 1)
    first_date, left, write = sorted(Path("sorted").glob("seen_date=*"))[0], [], FileJoiner.write

    def record(*arguments):
        left.append(len(list(first_date.glob("ct1-*"))))
        return write(*arguments)

    monkeypatch.setattr(FileJoiner, "write", record)
    report = cli("optimize", "--table", "sorted", "--vacuum", "--retention", 0, "--json").json
    assert (left[0], left[-1], report["vacuumed"]) == (3, 0, report["removed"])


def test_other_readers_get_the_same_rows(logs):
    assert rows("ct") == rows("sorted")
    first, second = (
        polars.read_delta(t).sort("source_url", "cert_index") for t in ("sorted", "ct")
    )
    assert first.equals(second)
    where = f"source_url = '{logs[2].url}' AND cert_index > 100"
    assert chdb_indexes("ct", where) == list(range(101, logs[2].size))


def test_a_changed_row_is_found_and_repaired(cli, logs):
    url = logs[0].url
    delta("ct").update(
        {"seen": "seen + INTERVAL '1 second'"},
        predicate=f"source_url = '{url}' AND cert_index = 300",
    )
    cli("optimize", "--table", "ct")
    assert cli("verify", "--table", "ct", "--json", code=1).spans("bad") == [(300, 301)]
    cli("verify", "--table", "ct", "--repair")
    assert rows("ct") == rows("sorted")


def test_one_logs_failure_does_not_end_the_proof_of_the_others(cli, logs):
    logs[0].server.close()
    result = cli("verify", "--table", "ct", "--retry-for", 0, "--json", code=1)
    assert result.json["verified"] == logs[1].size + logs[2].size


def test_an_export_is_clustered_and_a_plain_sink_gets_one_log_at_a_time(cli, logs, monkeypatch):
    monkeypatch.setattr("ctingest._ingest.copy._BATCH_BYTES", 500_000)
    cli("export", "--table", "ct", "--sink", "delta:copy")
    assert (rows("copy"), is_clustered("copy")) == (rows("sorted"), True)
    cli("export", "--table", "ct", "--sink", "jsonl:out.jsonl", "--columns", "sha256")
    sent = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    for log in logs:
        own = [row["cert_index"] for row in sent if row["source_url"] == log.url]
        assert own == list(range(log.size))


def test_a_merge_adopts_clustered_files_and_reads_those_that_overlap(cli, logs):
    cli("run", "--log", logs[0].url, "--from", 0, "--to", 5, "--table", "main")
    route = ("--table", "main", "--staging-path", "staging")
    cli("run", *(word for log in logs for word in ("--log", log.url)), "--from", 0, *route)
    cli("optimize", "--table", "staging")
    cli("run", "--log", logs[1].url, "--from", 0, "--to", 5, "--table", "main")
    merged = cli("merge", *route, "--json").json
    assert merged["skipped"] == 5
    assert merged["adopted"] > merged["inserted"] / 2
    assert (rows("main"), is_clustered("main")) == (rows("sorted"), True)


def test_keep_gives_up_the_same_rows(cli, logs, monkeypatch):
    monkeypatch.setattr("ctingest_retention.keep.time.time", lambda: MIDNIGHT / 1000 + 86_400 + 150)
    first, second = (
        cli("optimize", "--table", t, "--keep", "1d", "--json").json for t in ("sorted", "ct")
    )
    assert first["deleted"] == second["deleted"] > 500
    assert first["given_up"] == second["given_up"]
    assert rows("ct") == rows("sorted")


def test_a_follower_writes_one_file_for_each_date_of_a_commit(spawn, serve):
    logs = [serve(40, seed=seed) for seed in range(3)]
    follow = ("follow", *(word for log in logs for word in ("--log", log.url)), "--from", 0)
    follower = spawn(*follow, "--table", "ct", "--poll", 0.05, "--commit-every", 3600)
    for log in logs:
        polled(log, 10)
    stop(follower)
    assert (delta("ct").version(), len(delta("ct").file_uris())) == (1, 2)
    for log in logs:
        assert_equals_log("ct", log)
