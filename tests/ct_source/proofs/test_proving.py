"""Proof while ingesting."""

import json
import random
import time
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from ctingest_ct_source.model.tree_head import parse_head
from ctingest_demo.faults import flip_a_bit
from ctingest_demo.server import Reply
from ctingest_demo.tree import Tree
from tests.support.commands import asked
from tests.support.shared import made_up
from tests.support.tables import assert_equals_log, indexes, rows


def run(log, *flags):
    return ("run", "--log", log.url, "--from", log.first, "--table", "ct", "--json", *flags)


def corrupt(log, positions):
    """From now on the log serves other entries there, under its true heads and proofs."""
    log.head(log.size)
    for position in positions:
        entry = log.entries[position - log.first]
        leaf = entry.leaf[:9] + bytes([entry.leaf[9] ^ 1]) + entry.leaf[10:]
        log.entries[position - log.first] = replace(entry, leaf=leaf)


def fork(log, position):
    corrupt(log, [position])
    log.tree = Tree((entry.leaf for entry in log.entries), log.first)


def evidence(table="ct"):
    return [json.loads(path.read_text()) for path in Path(table).glob("_ctingest/evidence/*")]


def kept_sizes(table):
    documents = [json.loads(path.read_text()) for path in Path(table).glob("_ctingest/heads/*")]
    return sorted(parse_head(document["head"].encode()).size for document in documents)


def test_any_span_is_proved_without_reading_the_log_from_the_start(cli, serve, listed, tiled):
    log, rng = serve(1100, tiled=tiled, first=2**32 - 512, page_size=64), random.Random(0)
    spans = [(1099, 1100), (0, 1), *(sorted(rng.sample(range(1101), 2)) for _ in range(5))]
    for table, (start, stop) in enumerate(spans):
        log.requests.clear()
        flags = ("--from", log.first + start, "--to", log.first + stop, "--table", table)
        result = cli("run", "--log", log.url, *listed(log), *flags, "--verify", "strict", "--json")
        assert result.json["verified"] == stop - start
        assert tiled or sum(request.kind == "proof" for request in log.requests) <= 4
        assert tiled or set(asked(log)) == set(range(log.first + start, log.first + stop))


def test_proofs_add_few_requests_to_a_long_run(cli, serve, tiled):
    log = serve(made_up(256) * 100 if tiled else 6400, tiled=tiled, page_size=32)
    assert cli(*run(log)).json["verified"] == log.size
    kinds = [request.kind for request in log.requests]
    assert kinds.count("proof") < 0.05 * kinds.count("entries")


@pytest.mark.parametrize("mode", ["auto", "strict"])
@pytest.mark.parametrize(
    "bad", [[(0, 1)], [(599, 600)], [(77, 78), (300, 420), (422, 423)]], ids=str
)
def test_entries_that_contradict_the_head_are_named_and_the_rest_stored(
    cli, serve, listed, tiled, mode, bad
):
    log, positions = (
        serve(600, tiled=tiled, page_size=100),
        [i for span in bad for i in range(*span)],
    )
    corrupt(log, positions)
    result = cli(*run(log, *listed(log), "--verify", mode, "--retry-for", 0), code=1)
    assert result.spans("missing") == bad
    assert "contradict" in result.json["missing"][0]["reason"]
    assert indexes("ct") == [index for index in range(600) if index not in positions]
    assert result.json["verified"] == 600 - len(positions)


@pytest.mark.parametrize("refuses", [None, "get-sth-consistency", "get-proof-by-hash"])
def test_a_lone_wrong_entry_is_found_out_by_whatever_proof_the_log_has(cli, log, refuses):
    corrupt(log, [20])
    log.fault = lambda request, _: Reply(status=400) if request.path == f"ct/v1/{refuses}" else None
    result = cli(*run(log, "--to", 21, "--retry-for", 0), "--from", 20, code=1)
    assert (result.spans("missing"), result.json["written"]) == ([(20, 21)], 0)


def test_a_log_whose_every_entry_is_wrong_has_none_stored(cli, serve, tiled):
    log = serve(300, tiled=tiled)
    corrupt(log, range(300))
    result = cli(*run(log, "--retry-for", 0), "--from", 10, code=1)
    assert (result.spans("missing"), result.json["written"]) == ([(10, 300)], 0)


def test_verify_off_stores_what_is_served_and_asks_for_no_proof(cli, log):
    corrupt(log, [3])
    result = cli(*run(log, "--verify", "off", "--to", 30))
    assert (result.json["written"], result.json["verified"]) == (30, 0)
    assert not any(request.kind == "proof" for request in log.requests)


def test_a_leaf_that_the_log_holds_twice_is_still_proved(cli, serve):
    entries = made_up(20)
    log = serve([*entries, *entries])
    assert cli(*run(log, "--to", 37), "--from", 23).json["verified"] == 14


@pytest.mark.parametrize("proofs", ["refused", "wrong", "down"])
def test_what_cannot_be_proved_is_stored_in_auto_and_not_in_strict(
    cli, serve, listed, tiled, proofs
):
    log = serve(600, tiled=tiled)

    def fault(request, reply):
        if request.kind != "proof" or reply.status != 200:
            return None
        return (
            flip_a_bit(request, reply)
            if proofs == "wrong"
            else Reply(status=404 + 99 * (proofs == "down"))
        )

    log.fault = fault
    command = run(log, *listed(log), "--to", 500, "--retry-for", 0)
    strict = cli(*command, "--verify", "strict", code=1)
    assert strict.spans("missing") == [(0, 500)]
    assert "would not prove" in strict.json["missing"][0]["reason"]
    auto = cli(*command)
    assert (auto.json["written"], auto.json["verified"]) == (500, 0)
    assert "stored unproven" in auto.err


def test_with_no_key_the_head_is_called_unauthenticated_and_strict_refuses(cli, log, listed):
    assert "key is not known" in cli(*run(log, "--verify", "strict"), code=1).line
    assert not Path("ct").exists()
    assert "unauthenticated" in cli(*run(log, "--to", 10)).err
    assert "unauthenticated" not in cli(*run(log, *listed(log), "--to", 20)).err


def test_a_logs_name_and_key_are_remembered_with_the_table(cli, serve, listed, tiled):
    log = serve(40, tiled=tiled)
    cli(*run(log, *listed(log), "--to", 10))
    cli(*run(log, "--verify", "strict", "--to", 20))
    assert {row["source_name"] for row in rows("ct")} == {log.listing()["description"]}
    log.private_key = ec.generate_private_key(ec.SECP256R1())
    assert "signature" in cli(*run(log), code=1).line


def test_a_bad_signature_stops_that_log_alone_and_is_kept(cli, serve, listed, tiled):
    good, bad = serve(10), serve(10, tiled=tiled)
    flags = listed(good, bad)
    bad.private_key = ec.generate_private_key(ec.SECP256R1())
    result = cli("run", *flags, "--logs", "all", "--from", 0, "--table", "ct", code=1)
    assert f"{bad.url} is stopped" in result.err
    assert indexes("ct") == indexes("ct", good.url) == list(range(10))
    (kept,) = evidence()
    assert parse_head(kept["heads"][0].encode()).is_signed_by(bad.public_key)
    assert "_ctingest/evidence/" in result.err


@pytest.mark.parametrize(("old", "new"), [(300, 300), (300, 600), (256, 600), (600, 300)])
def test_two_heads_that_cannot_both_be_true_stop_the_log_and_are_kept(
    cli, serve, listed, tiled, old, new
):
    log = serve(600, tiled=tiled)
    log.size = old
    cli(*run(log, *listed(log), "--to", 100))
    if new < old:  # a replica on a fork, while the others still prove the larger head
        forked = serve(list(log.entries), tiled=tiled)
        forked.private_key, forked.url = log.private_key, log.url
        fork(forked, 5)
        log.fault = lambda request, _: Reply(forked.head(new)) if request.kind == "head" else None
    else:
        log.size = new
        fork(log, 5)
    assert "cannot both be true" in cli(*run(log), code=1).line
    assert indexes("ct") == list(range(100))
    heads = [parse_head(text.encode()) for text in evidence()[0]["heads"]]
    assert sorted(head.size for head in heads) == sorted([old, new])
    assert all(head.is_signed_by(log.public_key) for head in heads)


def test_a_smaller_head_is_stale_and_the_largest_is_kept(cli, serve, tiled):
    log = serve(600, tiled=tiled)
    cli(*run(log, "--to", 100))
    stale = log.head(300)
    log.fault = lambda request, reply: (
        Reply(stale) if request.kind == "head" and reply.status == 200 else None
    )
    assert cli(*run(log)).json["verified"] == 500
    assert kept_sizes("ct") == [600]


def test_a_log_that_will_not_prove_consistency_is_not_accused(cli, log, listed):
    log.size = 13
    cli(*run(log, *listed(log)))
    log.size = 40
    log.fault = lambda request, _: Reply(status=400) if request.kind == "proof" else None
    assert "will not prove" in cli(*run(log, "--verify", "strict", "--retry-for", 0), code=1).line
    assert "will not prove" in cli(*run(log, "--to", 20, "--retry-for", 0)).err
    assert (kept_sizes("ct"), evidence()) == ([13, 40], [])
    log.fault = lambda request, _: None
    cli(*run(log))
    assert kept_sizes("ct") == [40]


def test_a_staged_run_reads_both_tables_heads_and_the_merge_carries_its_own_over(cli, log, listed):
    log.size = 13
    cli(*run(log, *listed(log)))
    log.size = 40
    cli(*run(log, "--staging-path", "stg", "--verify", "strict"))
    assert (kept_sizes("ct"), kept_sizes("stg")) == ([13], [40])
    cli("merge", "--staging-path", "stg")
    assert kept_sizes("ct") == [13, 40]
    assert not Path("stg").exists()
    assert_equals_log("ct", log)


def test_a_damaged_kept_head_is_named(cli, log):
    cli(*run(log, "--to", 10))
    (path,) = Path("ct").glob("_ctingest/heads/*")
    path.write_text("{")
    assert path.name in cli(*run(log), code=1).line


def test_what_was_contradicted_is_not_stored_because_a_later_try_cannot_prove_it(cli, serve):
    log = serve(64)
    corrupt(log, [40])

    def fault(request, _):
        halved = request.kind == "entries" and len(asked(log)) > 64 and 0 in request.indexes
        return Reply(status=404) if request.kind == "proof" or halved else None

    log.fault = fault
    cli(*run(log, "--retry-for", 0), code=1)
    assert 40 not in indexes("ct")


def test_proofs_that_lag_are_waited_for(cli, log):
    corrupt(log, [20])
    began = []

    def lag(request, _):
        began.extend([time.monotonic()] * (request.kind == "proof"))
        return Reply(status=400) if request.kind == "proof" and began[-1] - began[0] < 1 else None

    log.fault = lag
    assert cli(*run(log, "--to", 39, "--retry-for", 3), code=1).spans("missing") == [(20, 21)]


def test_a_log_that_answers_500_for_an_unknown_hash_still_gives_a_wrong_entry_away(cli, log):
    corrupt(log, [20])
    log.fault = lambda _, reply: Reply(status=500) if reply.status == 404 else None
    assert cli(*run(log, "--to", 21, "--retry-for", 0), code=1).spans("missing") == [(20, 21)]


def test_a_long_wrong_span_is_narrowed_with_few_requests(cli, serve):
    log = serve(1200)
    corrupt(log, range(100, 1100))
    assert cli(*run(log, "--retry-for", 0), code=1).spans("missing") == [(100, 1100)]
    assert len(log.requests) < 400


def test_one_signed_fork_is_enough_and_one_garbled_head_is_not(cli, serve, log, listed):
    cli(*run(log, *listed(log), "--to", 10))
    forked = serve(40, seed=1)
    forked.private_key = log.private_key
    once = [Reply(log.head(40).replace(b'"timestamp": 1', b'"timestamp": 2'))]
    log.fault = lambda *_: once.pop() if once else Reply(status=503)
    assert "is down" in cli(*run(log, "--retry-for", 0), code=1).line
    assert evidence() == []
    once.append(Reply(forked.head(40)))
    log.fault = lambda *_: once.pop() if once else None
    assert "cannot both be true" in cli(*run(log), code=1).line


def test_a_head_kept_without_the_key_is_dropped_if_the_key_disowns_it(cli, serve, log, listed):
    false = serve(60, seed=1).head(60)
    log.fault = lambda request, _: Reply(false) if request.kind == "head" else None
    cli(*run(log, "--to", 10, "--retry-for", 0))
    log.fault = lambda *_: None
    assert cli(*run(log, *listed(log), "--verify", "strict")).json["verified"] == 30
    assert kept_sizes("ct") == [40]
