"""Whole answers: CSV, JSON and crt.sh's form."""

import csv
import hashlib
import os
import ssl
from pathlib import Path

import pytest

from ctingest import Client
from ctingest_serve.queries import downloads
from tests.support.named import entry, issued, precertificate

CERTS = "/api/query/certs"
DOWNLOADS = ("/export.csv?", "/export.json?", "/?output=json&")


def test_crtsh_gives_each_certificate_once(start, add, serve):
    entries = precertificate("corp.test", serial=171), entry("corp.test", serial=171)
    add(*entries, issued("other.test", "www.corp.test"), "notcorp.test")
    add(*entries, log=serve([]))
    server = start()
    found = server.json("/", q="%.corp.test", output="json")
    assert found == server.json("/", dNSName="corp.test", output="json")
    assert [row["name_value"] for row in found] == ["www.corp.test", "corp.test", "corp.test"]
    assert [row["common_name"] for row in found] == ["other.test", None, None]
    assert found[0]["issuer_name"].startswith("C=US, O=Example Trust, CN=")
    assert len({row["id"] for row in found}) == 3
    assert found[1]["issuer_ca_id"] == found[2]["issuer_ca_id"] != found[0]["issuer_ca_id"]
    times = [found[1][key] for key in ("entry_timestamp", "not_after", "serial_number")]
    assert times == ["2026-05-01T00:00:00.000", "2049-01-01T00:00:00", "ab"]
    assert len(server.json("/", Identity="corp.test", output="json", deduplicate="Y")) == 2
    (row,) = Client().search("notcorp.test").results
    pem = server.get("/", d=row["sha256"].replace(":", "")).text
    assert hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).digest().hex(":").upper() == row["sha256"]


def test_a_csv_download_has_addresses_that_json_leaves_null(start, add):
    add(entry("a.test", addresses=["192.0.2.1"]))
    server = start()
    (row,) = csv.DictReader(server.get("/export.csv", q="a.test").text.splitlines())
    assert row["ip_addresses"] == "192.0.2.1"
    assert server.json("/export.json", q="a.test")["results"][0]["ip_addresses"] is None


def test_an_answer_that_is_too_long_is_refused_and_not_cut(start, add, monkeypatch):
    add("a.test", "b.test")
    monkeypatch.setattr(downloads, "MOST_RESULTS", 1)
    server = start()
    for route in (*DOWNLOADS, "/export.csv?view=names&", "/export.json?view=names&"):
        assert "a.test" in server.get(f"{route}q=a.test").text
        assert "too many for one reply" in server.error(f"{route}q=.test", 400)


def test_downloads_are_whole_and_say_if_the_table_is_not(start, serve, fill):
    log = serve(1500)
    fill(log, "ct-table", (0, 10), (11, 1500))
    server = start()
    reply = server.get("/export.csv", q="*")
    assert len(list(csv.DictReader(reply.text.splitlines()))) == 1499
    assert reply.headers["x-ctingest-complete"] == "false"
    names = server.json("/export.json", q="*", view="names")
    assert (names["results"], names["complete"]) == (
        Client().search("*", format="names").names,
        False,
    )
    assert len(server.json(CERTS, q="*", limit=501)["results"]) == 500


@pytest.mark.usefixtures("processes")
def test_an_export_that_fails_midway_is_an_error(start, add):
    add("a.test", "b.test")
    Path("full.py").write_text(
        "import os, resource\n"
        f"if os.getpid() != {os.getpid()}:\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))\n"
        "import ctingest\n"
        "@ctingest.hookimpl\n"
        "def ctingest_options(): return []\n"
    )
    server = start(plugin="full")
    for route in DOWNLOADS:
        assert "cannot prepare the download" in server.error(f"{route}q=.test", 503)
    reply = server.get("/export.csv", q=".test", view="names")
    assert (reply.text, reply.headers["content-length"]) == ("name\na.test\nb.test\n", "19")
