from pathlib import Path

import pytest

from ctingest import UsageError
from ctingest_watch.rules import watchlist


def read(text, encoding="utf-8"):
    Path("list").write_bytes(text.encode(encoding))
    return watchlist.read_watchlist(Path("list")).items


@pytest.mark.parametrize(
    ("line", "item"),
    [
        (".", "."),
        (".Example.COM.", ".example.com"),
        ("www.example.com valid_at:2026-01-01", "www.example.com"),
        ("*.example.com", ".example.com"),
        ("https://www.example.com/login", "www.example.com"),
        ("Bücher.example  # ours", "xn--bcher-kva.example"),
        ("~ Example.com", "~example.com"),
        ("*Pay*", "*pay*"),
        ("api-*.shop.example", "api-*.shop.example"),
        ("~nhs.uk", "~nhs.uk"),
        ("192.0.2.7/32", "192.0.2.7"),
        ("2001:DB8::1/32", "2001:db8::/32"),
    ],
)
def test_an_item_has_one_spelling(line, item):
    assert read(line) == {item}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it_reads_like_a_clean_one(encoding):
    assert read("# ours\r\n\r\n  A.test \r\n\t.b.test\r\n", encoding) == {"a.test", ".b.test"}


@pytest.mark.parametrize(
    "line",
    [
        "fabrikam",
        "a..test",
        "-a.test",
        "me@a.test",
        "ab" * 20,
        "~com",
        "~",
        "~.",
        "~192.0.2.1",
        "192.0.2.300",
        "a,b",
    ],
)
def test_a_bad_line_is_named_by_its_number(line):
    with pytest.raises(UsageError, match=r"^line 3 of list: .*; write"):
        read(f"a.test\n\n{line}\n")


def test_an_empty_list_is_an_error():
    with pytest.raises(UsageError, match="nothing to watch"):
        read("# none yet\n")


def test_too_many_lookalikes_are_refused():
    with pytest.raises(UsageError, match="over 1,000 lookalikes"):
        read("\n".join(f"~brand{n}.com" for n in range(1001)))


def test_a_column_of_serial_numbers_is_skipped():
    assert read("a.test,04A1B2C3D4E5F60718") == {"a.test"}


def test_an_unknown_heading_is_not_to_be_watched():
    with pytest.raises(UsageError, match="or put # before a heading"):
        read("Domäne;Ort\na.test;Köln")
