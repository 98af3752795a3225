"""`verify`, on tables that have been tampered with."""

import hashlib
import json
import shutil
from datetime import timedelta

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from ctingest_ct_source.commands import verify
from ctingest_ct_source.schema import SCHEMA
from ctingest_demo.server import Reply
from tests.support.commands import asked
from tests.support.tables import assert_equals_log, indexes, keys, rows, write_foreign

VERIFY = ("verify", "--table", "ct", "--json")


@pytest.fixture
def log(filled, tiled):
    return filled(600, tiled=tiled)


def rewrite(change):
    found = rows("ct")
    change(found)
    write_deltalake("ct", pa.Table.from_pylist(found, SCHEMA), mode="overwrite")


def change_der(row, *, hash_too):
    row["as_der"] = row["as_der"][:40] + bytes([row["as_der"][40] ^ 1]) + row["as_der"][41:]
    if hash_too:
        row["sha256"] = hashlib.sha256(row["as_der"]).digest().hex(":").upper()


def swap(found):
    found[100]["cert_index"], found[400]["cert_index"] = 400, 100


def change_signature(found):
    row = next(row for row in found[300:] if row["update_type"] == "PrecertLogEntry")
    row["as_der"] = row["as_der"][:-1] + bytes([row["as_der"][-1] ^ 1])
    return row["cert_index"]


TAMPERINGS = {
    "as_der": (lambda found: change_der(found[7], hash_too=False), [7]),
    "as_der and sha256": (lambda found: change_der(found[599], hash_too=True), [599]),
    "seen": (
        lambda found: found[256].update(seen=found[256]["seen"] + timedelta(seconds=1)),
        [256],
    ),
    "a microsecond": (
        lambda found: found[0].update(seen=found[0]["seen"] + timedelta(microseconds=1)),
        [0],
    ),
    "wrong index": (swap, [100, 400]),
    "repeated key": (lambda found: found.append(found[33]), [33]),
    "index past the tree": (lambda found: found.append(found[1] | {"cert_index": 9999}), [9999]),
}


def test_a_sound_table_is_proved_without_downloading_an_entry(cli, log):
    report = cli(*VERIFY, "--deep").json
    assert (report["verified"], report["unverified"], report["bad"]) == (600, 0, [])
    assert not asked(log)
    assert "[0, 600): 600 verified, 0 unverified, 0 bad" in cli("verify", "--table", "ct").out


def test_a_table_with_holes_is_proved_span_by_span(cli, log):
    DeltaTable("ct").delete("cert_index < 3 OR cert_index % 100 = 50")
    assert cli(*VERIFY).json["verified"] == 591
    assert not asked(log)


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_a_changed_row_is_named_and_repaired_in_one_commit(cli, log, tampering):
    change, bad = TAMPERINGS[tampering]
    rewrite(change)
    found = cli(*VERIFY, code=1)
    assert found.spans("bad") == [(index, index + 1) for index in bad]
    assert (found.json["verified"], found.json["unverified"]) == (
        600 - sum(i < 600 for i in bad),
        0,
    )
    assert not asked(log)
    version = DeltaTable("ct").version()
    repaired = cli(*VERIFY, "--repair")
    assert (repaired.json["bad"], repaired.spans("repaired")) == ([], found.spans("bad"))
    assert repaired.json["verified"] == 600
    assert DeltaTable("ct").version() == version + 1
    assert_equals_log("ct", log)


def test_a_changed_row_is_found_in_a_window_that_is_one_node_of_the_tree(cli, log, monkeypatch):
    monkeypatch.setattr(verify, "_WINDOW", 64)
    rewrite(TAMPERINGS["seen"][0])
    found = cli(*VERIFY, code=1)
    assert (found.json["verified"], found.spans("bad")) == (599, [(256, 257)])


def test_a_precertificates_signature_is_held_to_its_sha256(cli, log):
    changed = []
    rewrite(lambda found: changed.append(change_signature(found)))
    assert cli(*VERIFY, code=1).spans("bad") == [(changed[0], changed[0] + 1)]


@pytest.mark.parametrize(
    "change",
    [
        {"all_domains": ["evil.example"]},
        {"not_after": 1},
        {"seen_date": "2020-01-01"},
        {"sha1": ""},
    ],
    ids=str,
)
def test_only_deep_compares_the_other_columns(cli, log, change):
    rewrite(lambda found: found[9].update(change))
    cli(*VERIFY)
    assert cli(*VERIFY, "--deep", code=1).spans("bad") == [(9, 10)]


def test_another_programs_rows_are_unverified_and_spoil_no_neighbours_proof(cli, log):
    DeltaTable("ct").delete("cert_index IN (0, 5, 7) OR cert_index >= 590")
    write_foreign("ct", keys(log.url + "/", [0, 5, 7, 7, *range(590, 600)]), nullable=False)
    report = cli(*VERIFY, "--repair").json
    assert (report["verified"], report["unverified"], report["bad"]) == (587, 13, [])
    cli(*VERIFY, "--verify", "strict", code=1)


def test_rows_without_our_mark_are_verified_just_where_they_match(cli, log):
    def unmark(found):
        for row in found:
            row["chain"] = [
                json.dumps({"sha256": json.loads(text)["sha256"]}) for text in row["chain"]
            ]
            if row["cert_index"] >= 20:
                row["seen"] += timedelta(days=1)

    matching = sum(row["update_type"] == "X509LogEntry" for row in rows("ct")[:20])
    rewrite(unmark)
    report = cli(*VERIFY).json
    assert (report["verified"], report["unverified"], report["bad"]) == (
        matching,
        600 - matching,
        [],
    )
    assert len(log.requests) < 100


def test_a_repair_keeps_the_other_rows_of_a_file_as_they_are(cli, log):
    rewrite(TAMPERINGS["seen"][0])
    write_foreign(
        "ct", keys(log.url, [256]) + keys("https://other.example", [1, 1, 2]), nullable=False
    )
    cli(*VERIFY, "--log", log.url, "--repair")
    assert_equals_log("ct", log)
    assert indexes("ct", "https://other.example") == [1, 1, 2]


def test_a_span_that_cannot_be_fetched_again_stays_and_stays_bad(cli, log):
    rewrite(swap)
    log.fault = lambda request, _: (
        Reply(status=500) if request.kind == "entries" and 400 in request.indexes else None
    )
    result = cli(*VERIFY, "--repair", "--retry-for", 0, code=1)
    assert (result.spans("bad"), result.spans("repaired")) == ([(400, 401)], [(100, 101)])
    assert indexes("ct") == list(range(600))


def test_a_log_that_is_down_leaves_its_rows_unverified(cli, log):
    log.server.close()
    result = cli(*VERIFY, "--retry-for", 0, code=1)
    assert (result.json["unverified"], result.json["bad"]) == (600, [])
    assert "is down" in result.line


def test_a_table_with_no_rows_is_not_called_sound(cli):
    assert "no rows" in cli("verify", code=1).line


def test_a_stale_head_condemns_no_row(cli, log):
    shutil.rmtree("ct/_ctingest")
    log.size = 100
    report = cli(*VERIFY, "--repair").json
    assert (report["verified"], report["unverified"], report["repaired"]) == (100, 500, [])


def test_a_repair_swaps_in_nothing_unproven(cli, log):
    rewrite(TAMPERINGS["repeated key"][0])
    log.fault = lambda request, _: Reply(status=404) if request.kind == "proof" else None
    assert cli(*VERIFY, "--repair", "--retry-for", 0, code=1).spans("bad") == [(33, 34)]
