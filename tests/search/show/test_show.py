import base64
import hashlib
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from cryptography import x509
from deltalake import DeltaTable

from ctingest import Client
from ctingest_certificates.x509.certificate import SCT_LIST
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, prefixed, tlv
from ctingest_demo.server import Reply
from ctingest_search.show import fetching
from tests.ct_source.decode.test_certificate import attribute, certificate
from tests.support.named import entry, made, misleading, precertificate
from tests.support.tables import EARLIER_NAMES

CERTIFICATE = made("a.test", addresses=["192.0.2.1"])
SHA256 = hashlib.sha256(CERTIFICATE).hexdigest()


def build_table(serve, columns):
    """The certificate twice, its precertificate, and another with its serial number."""
    details = {"addresses": ["192.0.2.1"]}
    final = entry("a.test", time=MIDNIGHT + 1, **details)
    logs = serve([entry("b.test"), precertificate("a.test", **details), final]), serve([final])
    fetch(logs, columns)
    return logs


def fetch(logs, columns):
    Client().run(log=[log.url for log in logs], from_=0, columns=columns)


def positions(shown):
    return {(each["source_url"], each["cert_index"]) for each in shown["entries"]}


@pytest.mark.parametrize("columns", ["all", "metadata", "names", EARLIER_NAMES])
@pytest.mark.parametrize("has_index", [False, True])
def test_it_lists_each_entry_of_the_certificate_and_its_precertificate(
    cli, shared, columns, has_index
):
    logs = shared(build_table, columns)
    if has_index:
        cli("index")
    shown = cli("show", "--log", logs[0].url, "--index", 2, "--json").json
    assert positions(shown) == {(logs[0].url, 1), (logs[0].url, 2), (logs[1].url, 0)}
    assert (shown["all_domains"], shown["ip_addresses"]) == (["a.test"], ["192.0.2.1"])
    assert ssl.PEM_cert_to_DER_cert(shown["pem"]) == CERTIFICATE
    assert shown["proved"] is (None if columns == "all" else True)
    assert (shown["matched_by"] == ["tbs_sha256"]) == (columns != EARLIER_NAMES)
    if columns in ("all", "metadata"):
        assert cli("show", SHA256, "--json").json == shown


def test_it_agrees_with_cryptography(cli, log):
    fetch([log], "all")
    with_scts = 0
    for row in Client().read().read_all().to_pylist()[:6]:
        shown, expected = (
            Client().show(row["sha256"]),
            x509.load_der_x509_certificate(row["as_der"]),
        )
        assert [(e.oid, e.critical) for e in shown.extensions] == [
            (e.oid.dotted_string, e.critical) for e in expected.extensions
        ]
        lists = [
            e.value for e in expected.extensions if e.oid.dotted_string.endswith("11129.2.4.2")
        ]
        assert [base64.b64decode(s.log_id) for s in shown.scts] == [
            s.log_id for x in lists for s in x
        ]
        assert int(shown.serial_number, 16) == expected.serial_number
        assert len(shown.chain) == len(row["chain"])
        with_scts += bool(shown.scts)
        text = cli("show", row["sha256"]).out
        assert all(each in text for each in (*row["all_domains"], row["serial_number"], log.url))
    assert with_scts


def test_pem_and_der_are_the_certificate(cli, shared):
    shared(build_table, "all")
    assert ssl.PEM_cert_to_DER_cert(cli("show", SHA256, "--format", "pem").out) == CERTIFICATE
    assert cli("search", SHA256, "--format", "pem").out == ssl.DER_cert_to_PEM_cert(CERTIFICATE) * 2
    command = [sys.executable, "-m", "ctingest", "show", SHA256, "--format", "der"]
    assert subprocess.check_output(command) == CERTIFICATE


def test_another_log_is_asked_if_one_is_down(cli, shared):
    logs = shared(build_table, "metadata")
    min(logs, key=lambda log: log.url).fault = lambda request, reply: Reply(b"", 404)
    result = cli("show", SHA256, "--json", "--retry-for", 0)
    assert result.json["proved"]
    assert "another log has it too" in result.err


@pytest.mark.parametrize("columns", ["metadata", "names"])
def test_the_stored_columns_are_shown_if_no_log_answers(cli, shared, columns):
    logs = shared(build_table, columns)
    words = "show", "--log", logs[0].url, "--index", 2, "--retry-for", 0
    logs[0].fault = lambda request, reply: Reply(b"", 404)
    shown = cli(*words, "--json").json
    assert ssl.PEM_cert_to_DER_cert(shown["pem"]) == CERTIFICATE
    assert shown["substitute_log"] == (logs[1].url if columns == "names" else None)
    logs[1].fault = logs[0].fault
    result = cli(*words, code=1)
    assert all(each in result.out for each in ("a.test", "192.0.2.1", "CN=CA", "2049-01-01"))
    assert "only the table's columns" in result.out
    assert "no log served this one" in result.err
    shown = cli(*words, "--json", code=1).json
    assert (len(shown["entries"]), shown["pem"], shown["complete"]) == (3, "", False)
    assert "404" in shown["fetch_error"]
    assert cli(*words, "--format", "pem", code=1).out == ""


def test_a_log_that_hangs_is_not_waited_for(cli, shared, monkeypatch):
    logs, released = shared(build_table, "metadata"), threading.Event()
    words = "show", "--log", logs[0].url, "--index", 2, "--json"
    monkeypatch.setattr(fetching, "_REPLY_SECONDS", 0.1)
    logs[0].fault = lambda request, reply: released.wait() and None
    try:
        assert cli(*words).json["proved"]
        logs[1].fault = logs[0].fault
        assert "in time" in cli(*words, "--retry-for", 0, code=1).json["fetch_error"]
    finally:
        released.set()


@pytest.mark.parametrize("columns", ["all", "metadata"])
def test_it_takes_a_hash_in_each_form(cli, shared, columns):
    shared(build_table, columns)
    shown = cli("show", SHA256, "--json").json
    labelled = f"sha256 Fingerprint={shown['sha256']}"
    forms = [labelled], labelled.split(), [f"sha256:{SHA256}"], [shown["sha1"]]
    for words in (*forms, [shown["tbs_sha256"]]):
        assert cli("show", *words, "--json").json == shown
    assert "`ctingest search` takes" in cli("show", "serial=01", code=2).line


def test_it_takes_the_id_of_an_alert(cli, shared):
    shared(build_table, "all")
    Path("list.txt").write_text("b.test\n")
    (alert,) = Client().watch(watchlist="list.txt").alerts
    assert Client().show(alert["id"]).all_domains == ["b.test"]


def test_its_help_does_not_call_the_hash_a_flag(cli):
    assert "--fingerprint" not in cli("show", "--help").out


def test_an_issuer_cannot_pass_for_another_and_a_bad_date_is_not_expired(cli, serve):
    fetch([log := serve([LogEntry(leaf_of(MIDNIGHT, misleading()), None, ())])], "all")
    text = cli("show", "--log", log.url, "--index", 0).out
    assert 'Issuer         O="Evil/CN=R11", CN=Evil CA\n' in text
    assert "UTC to an unknown date\n" in text
    assert "Serial number  -01 (negative; its bytes are FF)\n" in text
    assert "expired" not in text
    Path("list.txt").write_text("a.test\n")
    (alert,) = Client().watch(watchlist="list.txt").alerts
    assert 'issued by `O="Evil/CN=R11", CN=Evil CA`' in alert["text"]


@pytest.mark.parametrize("chain_der", [False, True])
def test_a_chain_has_quoted_names_and_a_printed_issuer_can_be_searched_for(cli, serve, chain_der):
    name = attribute(11, b"One") + attribute(11, b"Two") + attribute(10, b"Evil/CN=R11")
    issuer = certificate(subject=name + attribute(5, b"7"))
    log = serve([LogEntry(leaf_of(MIDNIGHT, misleading()), None, (issuer,))])
    Client().run(log=log.url, from_=0, chain_der=chain_der)
    shown = Client().show(log=log.url, index=0)
    whole, stored = 'OU=One, OU=Two, O="Evil/CN=R11", serialNumber=7', 'O="Evil/CN=R11", OU=Two'
    assert shown.chain[0].subject == (whole if chain_der else stored)
    assert len(Client().search(issuer=shown.issuer).results) == 1


def test_logs_are_named_from_what_is_at_hand(cli, serve, listed):
    own, other, unknown = serve([]), serve([]), bytes(32)
    ids = [hashlib.sha256(log.public_key).digest() for log in (own, other)]
    scts = b"".join(prefixed(2, b"\0" + each + bytes(14)) for each in (*ids, unknown))
    extension = tlv(0x30, SCT_LIST, tlv(0x04, tlv(0x04, prefixed(2, scts))))
    own.append(entry("a.test", extra=extension))
    cli("run", "--log", own.url, "--from", 0, "--columns", "names", *listed(own, description="Own"))
    words = "show", "--log", own.url, "--index", 0
    shown = cli(*words, "--json").json
    assert [sct["log_name"] for sct in shown["scts"]] == ["Own", None, None]
    assert shown["entries"][0]["source_name"] == "Own"
    text = cli(*words, *listed(other, description="Other")).out
    assert all(each in text for each in ("00 Own", "00 Other", "an unknown log", "entry 0 of Own"))
    assert other.requests == []


def test_an_entry_that_contradicts_the_head_is_not_shown(cli, serve):
    logs = build_table(serve, "names")
    logs[0].entries[2] = entry("forged.test")
    words = "show", "--log", logs[0].url, "--index", 2, "--retry-for", 0
    result = cli(*words, "--json")
    assert "contradict its signed head" in result.err
    assert (result.json["all_domains"], result.json["substitute_log"]) == (["a.test"], logs[1].url)
    logs[1].entries[0] = entry("forged.test")
    assert "forged" not in cli(*words, code=1).out
    assert cli(*words, "--format", "pem", code=1).out == ""


def test_an_entry_that_differs_from_the_row_is_not_shown(cli, shared):
    logs = shared(build_table, "names")
    DeltaTable("ct-table").update({"not_after": "7"})
    assert "differs" in cli("show", "--log", logs[0].url, "--index", 2, code=1).err


def test_what_is_unknown_exits_with_1_and_bad_usage_with_2(cli, shared):
    logs = shared(build_table, "all")
    assert "has no certificate" in cli("show", "0" * 64, code=1).line
    assert "has no entry 9" in cli("show", "--log", logs[0].url, "--index", 9, code=1).line
    assert "64 hex digits" in cli("show", "abcd", code=2).line
    assert "has no entry" in cli("show", "--log", logs[0].url, "--index", 2**63 - 1, code=1).line
    for words in ([], ["--index", 1], [SHA256, "--index", 1]):
        assert "needs one certificate" in cli("show", *words, code=2).line


def test_certificate_text_stays_text_and_any_entry_can_be_shown(cli, serve):
    log = serve([entry("a\x1b[2J\n\u202e.test"), LogEntry(leaf_of(MIDNIGHT, b"junk"), None, ())])
    fetch([log], "all")
    text = cli("show", "--log", log.url, "--index", 0).out
    assert r"a\x1b[2J\x0a\u202e.test" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert "cannot be parsed" in cli("show", "--log", log.url, "--index", 1).out


def test_odd_real_certificates_can_be_shown(cli, serve, real):
    files = [path.read_bytes() for path in sorted((real / "certs").iterdir())]
    found = [
        base64.b64decode(data.split(b"-----BEGIN CERTIFICATE-----")[1].split(b"-----")[0])
        if b"-----BEGIN" in data
        else data
        for data in files
    ]
    fetch([serve([LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in found])], "all")
    for data in found:
        assert "Serial number" in cli("show", hashlib.sha256(data).hexdigest()).out
