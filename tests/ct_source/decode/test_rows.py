"""What becomes of entries, ordinary and odd."""

import base64
import hashlib
import json
from dataclasses import replace

import pytest

from ctingest_certificates.x509 import issuers
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_entries
from ctingest_demo.server import Reply
from tests.support.tables import assert_equals_log, rows


@pytest.fixture
def ingest(cli):
    def run(log, *flags):
        result = cli(
            "run", "--log", log.url, "--from", log.first, "--table", "ct", "--json", *flags
        )
        assert_equals_log("ct", log)
        return result

    return run


def test_both_protocols_are_detected_and_give_every_entry(ingest, serve, tiled):
    log = serve(700, tiled=tiled, first=1234067 * 256, page_size=32)
    result = ingest(log).json
    assert [result[key] for key in ("planned", "written", "unparsed")] == [700, 700, 0]
    link = f"{log.url}/ct/v1/get-entries?start={log.size - 1}&end={log.size - 1}"
    assert rows("ct")[-1]["cert_link"] == (f"{log.url}/tile/data/x001/x234/069" if tiled else link)


def test_a_precertificate_under_a_signing_certificate_has_the_real_issuer(ingest, serve, tiled):
    ingest(serve(100, tiled=tiled))
    chains = [(row, [json.loads(text) for text in row["chain"]]) for row in rows("ct")]
    signed = [(row, chain) for row, chain in chains if "Signer" in chain[0]["subject"]["CN"]]
    assert len(signed) == sum("leaf" in chain[0] for _, chain in chains) > 0
    for row, (signer, ca, *_) in signed:
        assert row["issuer_aggregated"] == ca["subject"]["aggregated"]
        assert signer["leaf"]["issuer_key_hash"] == ca["spki_sha256"]
        assert "tbs" not in signer["leaf"]


def test_each_distinct_chain_is_read_once(ingest, serve, tiled, monkeypatch):
    log, described, describe = serve(600, tiled=tiled, page_size=50), [], issuers.describe
    monkeypatch.setattr(issuers, "describe", lambda d, **o: described.append(d) or describe(d, **o))
    ingest(log)
    assert len(described) == sum(map(len, {entry.chain for entry in log.entries}))
    fetched = [request.path for request in log.requests if request.kind == "issuer"]
    assert len(fetched) == len(set(fetched))


def test_chain_der_adds_each_issuers_certificate(ingest, log):
    ingest(log, "--chain-der")
    for row, entry in zip(rows("ct"), log.entries, strict=True):
        assert (
            tuple(base64.b64decode(json.loads(text)["as_der"]) for text in row["chain"])
            == entry.chain
        )


def test_entries_that_cannot_be_parsed_are_stored_and_counted_and_are_no_gaps(cli, ingest, serve):
    good = make_entries(1)[0]
    leaves = [leaf_of(MIDNIGHT, b"junk"), good.leaf[:10] + b"\0\7what", good.leaf[:-9], b"", b"\1"]
    log = serve([good, *(LogEntry(leaf, None, ()) for leaf in leaves), good])
    assert ingest(log).json["unparsed"] == 5
    junk, unknown, *_ = odd = rows("ct")[1:-1]
    assert {row["signature_algorithm"] for row in odd} == {"unparsed"}
    assert [row["update_type"] for row in odd] == ["X509LogEntry", *["UnknownLogEntry"] * 4]
    assert (junk["as_der"], unknown["as_der"]) == (b"junk", leaves[1])
    assert junk["sha256"].replace(":", "") == hashlib.sha256(b"junk").hexdigest().upper()
    assert unknown["seen"] == rows("ct")[0]["seen"]
    cli("gaps", "--table", "ct", "--check")


def test_odd_leaves_and_chains_still_give_the_leaf_back(ingest, serve):
    one, other, *_ = (entry for entry in make_entries(40) if entry.precertificate)
    entries = [
        replace(one, chain=()),
        replace(one, chain=(b"not a certificate", *one.chain)),
        replace(one, precertificate=other.precertificate),
        replace(one, precertificate=b""),
        replace(one, leaf=one.leaf[:2] + b"\xff" * 8 + one.leaf[10:]),
        replace(one, leaf=one.leaf[:-2] + b"\0\3odd"),
        one,
    ]
    result = ingest(serve(entries))
    found = rows("ct")
    assert {tuple(row["all_domains"]) for row in found} == {tuple(found[-1]["all_domains"])}
    assert "precertificate of entry 2 is not the one that the tree covers" in result.err
    assert len(found[1]["chain"]) == len(one.chain) + 1
    assert found[4]["seen_date"] == "9999-12-31"


@pytest.mark.parametrize(
    "reply", [Reply(status=404), Reply(status=429), Reply(b"another certificate")]
)
def test_an_issuer_that_cannot_be_had_keeps_its_place(cli, serve, reply):
    log = serve(300, tiled=True)
    lost = next(entry.chain[0] for entry in log.entries if entry.precertificate)
    fingerprint = hashlib.sha256(lost).digest()
    log.fault = lambda request, _: reply if request.path.endswith(fingerprint.hex()) else None
    run = ("run", "--log", log.url, "--from", 0, "--table", "ct", "--retry-for", 0.2)
    assert "only its sha256" in cli(*run, code=1).err
    assert_equals_log("ct", log)
    for row, entry in zip(rows("ct"), log.entries, strict=True):
        for issuer, data in zip(map(json.loads, row["chain"]), entry.chain, strict=True):
            assert issuer["sha256"] == hashlib.sha256(data).digest().hex(":").upper()
            assert ("subject" in issuer) == (data != lost)
