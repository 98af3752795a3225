import base64
import json
import random
import signal
from pathlib import Path

import httpx
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from ctingest_ct_source.model.entries import read_entry
from ctingest_demo.certificates import MIDNIGHT, make_certificate, make_entries
from ctingest_demo.submissions import in_log, submit
from ctingest_demo.tree import Tree
from tests.support import captured, oracles
from tests.support.commands import Result, free_port, status_of, wait_until
from tests.support.tables import rows


def test_the_demo_leaves_holes_fills_them_and_answers_from_the_table(cli, monkeypatch):
    monkeypatch.setenv("CTINGEST_TO", "5")  # the user's own settings must not reach it
    report = cli("demo", "--dir", "kept", "--json").json
    holes = report["gaps"]["entries"]
    assert holes == 5000 - report["run"]["written"] == report["merge"]["inserted"] > 0
    assert report["check"]["entries"] == 0
    assert report["verify"]["verified"] == 5000
    alerts = {alert["reason"]: alert["matched"] for alert in report["watch"]["alerts"]}
    assert alerts == {"match": ["vpn.harborbank.example"], "lookalike": ["harb0rbank.example"]}
    stored = rows("kept/ct", "all_domains")
    for answer in report["answer"]:
        names = [row["all_domains"] for row in stored if row["source_url"] == answer["source_url"]]
        assert answer["rows"] == answer["entries"] == len(names)
        assert answer["wildcards"] == sum(any(n.startswith("*.") for n in each) for each in names)
    assert len(stored) == sum(answer["rows"] for answer in report["answer"]) == 5000
    (count,) = report["count"]["rows"]
    serial_numbers = {row["serial_number"] for row in rows("kept/ct", "serial_number")}
    assert count == {"certificates": len(serial_numbers), "entries": 5000}
    assert 5.7 < 5000 / count["certificates"] < 6.3


def test_the_serving_demo_grows_until_it_is_stopped(spawn):
    url = f"http://127.0.0.1:{(port := free_port())}"
    process = spawn("demo", "--serve", "--listen", port)
    wait_until(lambda: status_of(f"{url}/health") == 200, seconds=120)
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        assert http.get("/api/query/certs?q=.example.com").json()["has_more"]
        wait_until(lambda: http.get("/api/alerts?reason=expiring").json()["alerts"])
        wait_until(lambda: len(http.get("/api/alerts?status=open").json()["alerts"]) == 5)
        shown = http.get("/alerts?status=open").text
        assert all(tag in shown for tag in ("New name<", "New CA<", "CYRILLIC SMALL LETTER A"))
        silenced = http.get("/api/alerts?status=silenced").json()["alerts"]
        assert {each["silenced_by"] for each in silenced} == {"renewal", "issuer", "exclusion"}
        assert len(http.get("/api/inventory?expiring=14d").json()["names"]) == 2
        assert "mail.harborbank.example" in http.get("/inventory").text
        with http.stream("GET", "/sse") as reply:
            assert any(line.startswith("data:") for line in reply.iter_lines())
    process.send_signal(signal.SIGHUP)
    assert (result := Result.of(process)).code == 0
    assert f"{url}/alerts" in result.err
    assert status_of(f"{url}/health") is None


def test_the_demo_never_uses_a_table_that_is_there(cli):
    Path("ct").mkdir()
    assert "give --dir a new folder" in cli("demo", "--dir", ".", code=2).line


def test_made_up_entries_are_like_real_ones():
    made = make_entries(1000)
    entries = [read_entry(entry.leaf, entry.precertificate or b"") for entry in made]
    read = [oracles.by_cryptography(entry.as_der) for entry in entries]
    assert all(oracles.by_cryptography(issuer)["is_ca"] for issuer in made[0].chain)
    assert 1050 < sum(len(entry.as_der) for entry in entries) / 1000 < 1250
    assert 1.3 < sum(len(fields["all_domains"]) for fields in read) / 1000 < 1.5
    assert 2.1 < sum(len(entry.chain) for entry in made) / 1000 < 2.3
    after_midnight = [entry.timestamp >= MIDNIGHT for entry in entries]
    assert after_midnight != sorted(after_midnight)


def test_a_precertificate_and_its_final_form_differ_only_in_poison_and_scts():
    rng = random.Random(0)
    for _ in range(100):
        precertificate, final = (
            read_entry(form.leaf, form.precertificate or b"")
            for form in make_certificate(rng, MIDNIGHT)
        )
        parsed = x509.load_der_x509_certificate(final.as_der)
        assert precertificate.logged == parsed.tbs_precertificate_bytes


def test_certificates_have_six_entries_of_which_a_tenth_are_late():
    made = submit(np.random.default_rng(0), np.zeros(5000, np.int64), logs=12)
    assert 5.9 < len(made) / 5000 < 6.1
    assert len(np.unique(made[["certificate", "is_final", "log"]])) == len(made)
    hours = made["timestamp"][made["timestamp"] > 3000] / 3_600_000
    assert 0.09 < len(hours) / len(made) < 0.11
    assert (round(hours.min()), round(hours.max())) == (2, 96)


def test_each_log_publishes_after_a_delay_of_its_own():
    made = submit(np.random.default_rng(0), np.arange(1000), logs=12)
    logs = [in_log(made, log) for log in range(12)]
    delays = [(log["published"] - log["timestamp"]).min() // 1000 for log in logs]
    assert (delays[0], delays[-1], len(set(delays))) == (2, 3600, 12)
    assert all((np.diff(log["published"]) >= 0).all() for log in logs)


def test_heads_are_signed(log):
    head = json.loads(httpx.get(f"{log.url}/ct/v1/get-sth").content)
    root, signature = (
        base64.b64decode(head[k]) for k in ("sha256_root_hash", "tree_head_signature")
    )
    signed = b"\0\1" + head["timestamp"].to_bytes(8) + head["tree_size"].to_bytes(8) + root
    log.private_key.public_key().verify(signature[4:], signed, ec.ECDSA(hashes.SHA256()))
    assert (head["tree_size"], root) == (40, Tree(entry.leaf for entry in log.entries).root(0, 40))


def test_leaf_hashes_equal_a_real_logs(real):
    folder = real / "static/navigli2025h2/tile"
    tree = Tree(entry.leaf for entry in captured.tile_entries(folder / "data/000"))
    assert b"".join(tree.root(n, n + 1) for n in range(256)) == (folder / "0/000").read_bytes()


def test_a_tree_that_starts_late_equals_one_padded_with_empty_leaves():
    leaves = [b"a", b"b", b"c"]
    for size in range(15):
        assert Tree(leaves, first=11).root(0, size) == Tree([b""] * 11 + leaves).root(0, size)
