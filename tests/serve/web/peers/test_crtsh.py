"""crt.sh's routes, as its users' scripts and links call them."""

import hashlib
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ctingest import Client
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from ctingest_search.searcher import Searcher
from tests.support.named import entry, issued, made, precertificate


def listed(server, query):
    """Each result's names. The page has to show as many, if it is not to fold them by itself."""
    found = server.json(f"/?output=json&{query}")
    of_page = query if "deduplicate" in query else f"{query}&deduplicate=N"
    assert server.get(f"/?{of_page}").text.count("<a data-result") == len(found)
    assert all(row["result_count"] == len(row["name_value"].split()) for row in found)
    return sorted(row["name_value"] for row in found)


def test_the_page_honours_what_the_json_honours(start, add):
    add(precertificate("corp.test"), entry("corp.test"), issued("old.corp.test", age=10**8))
    add(issued("*.corp.test"), issued("www.corp.test", "*.corp.test", "other.test"))
    server, both = start(), "*.corp.test\nwww.corp.test"
    below = ["*.corp.test", both, "corp.test"]
    for query, expected in {
        "Identity=corp.test&exclude=expired&deduplicate=Y": below,
        "dNSName=%25.corp.test&deduplicate=Y&exclude=": [*below, "old.corp.test"],
        "q=corp.test&match==": ["corp.test", "corp.test"],
        "CN=WWW.corp.test&match=%3D": ["www.corp.test"],
        "q=*.corp.test&match==": ["*.corp.test", "*.corp.test"],
        "q=corp.test&match=ILIKE&deduplicate=Y": ["corp.test"],
        "q=oth%25.test": ["other.test"],
    }.items():
        found = ["\n".join(sorted(names.split())) for names in listed(server, query)]
        assert sorted(found) == expected, query
    assert "only whole names" in server.error("/?output=json&q=%25.corp.test&match==", 400)


@pytest.mark.parametrize("indexed", [False, True])
def test_a_certificate_is_found_again_by_its_id(start, add, indexed, monkeypatch):
    add("a.test", "b.test")
    if indexed:
        Client().index()
        monkeypatch.delattr(Searcher, "_scan")
    server = start()
    for row in server.json("/", q=".test", output="json"):
        pem = server.get("/", d=row["id"]).text
        sha256 = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
        assert server.json("/", q=sha256, output="json") == [row]
        assert row["id"] < 2**53
        for name in ("id", "q"):
            assert server.json("/", output="json", **{name: row["id"]}) == [row]
            assert server.get("/", 303, **{name: row["id"]}).headers["location"].endswith(sha256)
    for number in (12345678901, row["id"] ^ 1):
        for query in ("d=", "id=", "output=json&q="):
            assert "not from crt.sh" in server.error(f"/?{query}{number}", 404)
    assert "cannot be used together" in server.error("/", 400, id=row["id"], q="a.test")


def test_ids_work_in_a_table_without_hashes(start, add, serve):
    add("a.test", columns="names")
    add("b.test", log=serve([]))
    server = start()
    first, second = server.json("/", q=".test", output="json")
    for row in (first, second):
        pem = server.get("/", d=row["id"]).content
        assert x509.load_pem_x509_certificate(pem).subject.rfc4514_string()[3:] == row["name_value"]
        page = server.http.get("/", params={"id": row["id"]}, follow_redirects=True)
        assert row["name_value"] in page.raise_for_status().text


def test_links_by_hash_and_by_serial_number(start, add):
    add("a.test", "b.test")
    server = start()
    (row,) = server.json("/", q="a.test", output="json")
    found = x509.load_pem_x509_certificate(server.get("/", d=row["id"]).content)
    der = found.public_bytes(Encoding.DER)
    key = found.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    for query in (
        f"sha256={hashlib.sha256(der).hexdigest().upper()}",
        f"sha1={hashlib.sha1(der).digest().hex(':')}",
        f"q={hashlib.sha1(der).hexdigest()}",
        f"spkisha256={hashlib.sha256(key).hexdigest()}",
        f"serial=00{row['serial_number']}",
    ):
        assert listed(server, query) == ["a.test"], query
    assert "64 hex digits" in server.error("/", 400, sha256="abcd", output="json")


def test_an_address_is_listed_as_the_name_that_matched(start, add):
    add(entry("a.test", addresses=["192.0.2.1", "198.51.100.1"]))
    server = start()
    for query in ("iPAddress=192.0.2.0/24", "q=192.0.2.1&match=="):
        assert listed(server, query) == ["192.0.2.1"]


def test_an_issuer_with_a_comma_is_quoted(start, add):
    add(LogEntry(leaf_of(MIDNIGHT, made("a.test").replace(b"\x0c\x02CA", b"\x0c\x02C,")), None, ()))
    server = start()
    (row,) = server.json("/", q="a.test", output="json")
    assert row["issuer_name"] == 'CN="C,"'
    assert server.json("/", issuer=row["issuer_name"], output="json") == [row]


def test_a_search_by_organisation_is_refused(start, add):
    add("a.test")
    server = start()
    for query in ("q=Example+Trust", "q=Example,+Inc.", "CN=Acme+S.A.", "q=Acme", "O=Example"):
        assert "by organisation is not supported" in server.error(f"/?output=json&{query}", 400)
    assert "by organisation is not supported" in server.get("/", 400, O="Example").text
