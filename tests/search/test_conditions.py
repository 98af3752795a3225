"""What can be searched for, by a scan and by the index."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from ctingest import Client
from tests.support.named import entry


def build_table(serve, is_indexed):
    log = serve(
        [
            entry("a.test", serial=0xAB01020304050607),
            entry("www.b.test", serial=2, addresses=["192.0.2.7"]),
            entry(serial=3, addresses=["2001:db8::1", "198.51.100.1"]),
            entry("192.0.2.9", serial=4),
        ]
    )
    Client().run(log=log.url, from_=0)
    if is_indexed:
        Client().index()
    return log


@pytest.fixture
def table(shared):
    return shared(build_table, False)


@pytest.fixture(params=["scan", "index"])
def search(request, cli, shared):
    shared(build_table, request.param == "index")
    return lambda *words: sorted(
        row["cert_index"] for row in cli("search", *words, "--json").json["results"]
    )


def test_addresses_and_ranges_are_patterns(search):
    assert search("192.0.2.7") == [1]
    assert search("192.0.2.9") == [3]
    assert search("2001:DB8:0::1") == search("2001:db8::/32") == [2]
    assert search("192.0.2.1/24", "198.51.0.0/16") == search("0.0.0.0/0") == [1, 2, 3]
    assert search("::/96") == []


def test_a_star_finds_certificates_with_no_name(search):
    assert search("*") == [0, 1, 2, 3]


def test_hashes_are_found_by_flag_or_as_patterns_in_any_spelling(search):
    row = Client().sql("SELECT * FROM ct WHERE cert_index = 0").to_pylist()[0]
    for flag, column in {"sha256": "sha256", "sha1": "sha1", "serial": "serial_number"}.items():
        for text in (row[column], row[column].replace(":", "").lower()):
            assert search(f"--{flag}", text) == search(text) == [0]
    assert search("--serial", "00:02", "--serial", "0x3") == [1, 2]
    assert search("--spki", row["spki_sha256"]) == search(row["spki_sha256"]) == [0, 1, 2, 3]
    assert search(".b.test", "--spki", row["spki_sha256"]) == [1]
    assert search("--issuer", "ca") == [0, 1, 2, 3]
    assert search("--sha256", "0" * 64) == []


@contextmanager
def standard_input_from(path):
    with open(path) as file, os.fdopen(os.dup(0)) as original:
        os.dup2(file.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 0)


def test_patterns_come_from_words_files_and_standard_input(cli, search):
    Path("list.txt").write_bytes(b"\xef\xbb\xbf# ours\r\n\r\n  A.test  # shop\r\n%.b.test\r\n")
    assert search("@list.txt") == search("a.test", "--limit", 9, ".b.test") == [0, 1]
    assert len(Client().search("a.test", ".b.test").rows) == 2
    assert len(Client().search(["@list.txt", "192.0.2.9"]).rows) == 3
    with standard_input_from("list.txt"):
        assert cli("search", "-", "--format", "names").out == "a.test\nwww.b.test\n"


def test_an_exact_name_points_to_its_subdomains(cli, search):
    assert "search for .b.test" in cli("search", "b.test").err
    assert "subdomains" not in cli("search", "c.test").err
    assert "subdomains" not in cli("search", "a.test").err


def test_match_takes_the_same_patterns(cli, table):
    Path("list.txt").write_text("a.test\n2001:db8::/32\n")
    flags = ("--sink", "jsonl:-", "--match", "@list.txt", "--columns", "all_domains")
    for words in (["export"], ["run", "--log", table.url, "--from", 0]):
        sent = cli(*words, *flags).out.splitlines()
        assert [json.loads(line)["cert_index"] for line in sent] == [0, 2]


def test_a_match_by_address_shows_the_address(cli, table):
    assert "2001:db8::1 198.51.100.1" in cli("search", "198.51.100.1").out
    assert cli("search", "192.0.2.7", "--format", "names").out == "192.0.2.7\nwww.b.test\n"


@pytest.mark.parametrize(
    ("words", "content", "expected"),
    [
        (["@list"], "# none\n\n", "list has no pattern"),
        (["@list"], "a.test\n\n...\n", "line 3 of list: '...' is not a pattern"),
        (["@list"], "a.test\n" * 100_001, "over 100,000 patterns"),
        (["@list"], "".join(f"*{n}\n" for n in range(1001)), "over 1,000 patterns with a *"),
        (["@absent"], "", "cannot read the pattern list absent"),
        (["10.0.0.0/33"], "", "is not a range of addresses"),
        (["--sha256", "ab" * 31], "", "give it 64 hex digits"),
        (["--sha1", "ab" * 32], "", "give it 40 hex digits"),
        (["--serial", "xyz"], "", "hex digits"),
        (["a" * 63], "", "has 63 hex digits"),
    ],
    ids=range(10),
)
def test_bad_patterns_are_one_line(cli, words, content, expected):
    Path("list").write_text(content)
    assert expected in cli("search", *words, code=2).line


def test_a_table_that_cannot_answer_says_so(cli, log):
    cli("run", "--log", log.url, "--from", 0, "--columns", "all_domains")
    assert "needs sha256" in cli("search", "ab" * 32, code=2).line
    assert "needs ip_addresses" in cli("search", "192.0.2.1", code=2).line
    assert "--spki needs spki_sha256" in cli("search", "--spki", "ab" * 32, "-q", code=2).line
    assert "needs as_der" in cli("search", "a", "--format", "pem", "-q", code=2).line
