"""Text is understood as its writer meant it, or refused with the cause."""

import base64
from pathlib import Path

import pyarrow as pa
import pytest

from ctingest import UsageError
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.reader import read_list, read_patterns, read_typed

SHA256 = "bd9f" + "0a" * 30
PAIRS = ":".join(SHA256[at : at + 2] for at in range(0, 64, 2)).upper()


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (f"sha256 Fingerprint={PAIRS}", [SHA256]),
        (f"SHA-256: {PAIRS.replace(':', ' ')}", [SHA256]),
        (f"sha256:{SHA256}", [SHA256]),
        (f"sha256/{base64.b64encode(bytes.fromhex(SHA256)).decode()}", [SHA256]),
        (f"{SHA256} {SHA256[::-1]}", [SHA256, SHA256[::-1]]),
        ("serial=-5909", ["serial=a6f7"]),
        ("serial=-81", ["serial=ff7f"]),
        ("serial=1708E7", ["serial=1708e7"]),
        ("Serial Number: 4660 (0x1234)", ["serial=1234"]),
        ("04:A1:B2:C3:D4:E5", ["serial=04a1b2c3d4e5"]),
        ("04:A1:B2:C3:D4:E5:F6:07", ["serial=04a1b2c3d4e5f607"]),
        ("00" + ":9F" * 20, ["serial=00" + "9f" * 20]),
        ("host%.corp.example", ["host*.corp.example"]),
        ("~Corp.example", ["~corp.example"]),
        ("~herokuapp.com ~nhs.uk", ["~herokuapp.com", "~nhs.uk"]),
        ("vpn.corp[.]example", ["vpn.corp.example"]),
        ("hxxps[:]//vpn(.)corp[dot]example/login", ["vpn.corp.example"]),
        ("a.example; b.example", ["a.example", "b.example"]),
        ("a.example\nb.example\tc.example", ["a.example", "b.example", "c.example"]),
        ('["a.example", "b.example"]', ["a.example", "b.example"]),
        ("**a.example**", ["a.example"]),
        ("* a.example", ["a.example"]),
        ("DNS:a.example, IP Address:192.0.2.7", ["a.example", "192.0.2.7"]),
        ("subject=CN = a.example", ["a.example"]),
        ("192.0.2.7 2001:db8::53", ["192.0.2.7", "2001:db8::53"]),
        ("192.0.2.4 - 192.0.2.7", ["192.0.2.4/30"]),
        ("192.0.2.0 255.255.255.0", ["192.0.2.0/255.255.255.0"]),
        (f"id={SHA256}", [SHA256]),
        ("192.0.2.*", ["192.0.2.0/24"]),
        ("192.0.2.4-192.0.2.8", ["192.0.2.4/30", "192.0.2.8/32"]),
        ("https://*.shop.example/*", ["*.shop.example"]),
        ("*paypal* *google*", ["*paypal*", "*google*"]),
        ("i\u2764\ufe0f.example", ["i\u2764.example"]),
        ("corp\u200b.example", ["corp.example"]),
        ("localhost,a.example", ["localhost", "a.example"]),
        ("Example Root CA (G2)", ["example root ca (g2)"]),
        ("*Amazon.com Root*", ["*amazon.com root*"]),
        ("«a.example» „b.example“ •c.example、d.example", [f"{c}.example" for c in "abcd"]),
        ("192.0.2.4\u20137; 192.0.3.4 - 7", ["192.0.2.4/30", "192.0.3.4/30"]),
        ("2001:db8::4 - 2001:db8::7", ["2001:db8::4/126"]),
        ("192.0.2.X/24 192.*.*.* 163.*", ["192.0.2.0/24", "192.0.0.0/8", "163.*"]),
        ("192.0.2.0 / 24; 192.0.3.0;24", ["192.0.2.0/24", "192.0.3.0/24"]),
        ("*://*.corp.example/* *.shop.example:*", ["*.corp.example", "*.shop.example"]),
        ("a.example/index.html a.example/.well-known/x", ["a.example", "a.example"]),
        ("a.example; fabrikam*; *contoso", ["a.example", "fabrikam*", "*contoso"]),
        ("*. corp.example", ["*.corp.example"]),
        (".com .net", [".com", ".net"]),
        ("-5909C72D", ["serial=a6f638d3"]),
        ("04-A1-B2-C3", ["serial=04a1b2c3"]),
        ("*Root CA*", ["*root ca*"]),
        (r"Example\, Inc.", ["example, inc"]),
        (r"admin\@corp.example", ["admin@corp.example"]),
        (r"Example.com\ Root", ["example.com root"]),
    ],
)
def test_what_people_type(text, keys):
    found = read_typed(text)
    assert (found.keys, found.note) == (keys, None)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("-vpn.corp.example", "write vpn.corp.example"),
        ("admin@corp.example", "write corp.example"),
        ("192.0.2.999", "not an IP address"),
        ("192.000.002.007", "not an IP address"),
        ("2001:db8:::53", "not an IP address"),
        ("192.0.2.9-3", "not a range"),
        ("a.example; -b.example", "write b.example"),
        ("example .com", "space beside its dot"),
        ("example. com", "space beside its dot"),
        ("www.example .com", "space beside its dot"),
        ("\u2013a.example", "without the \u2013"),
        ("2001:db8:*", "2001:db8::/32"),
        ("a.example/b.example", "several names"),
        ("corp.com/.net/.org", "several names"),
        ("!~corp.example", "not an exclusion"),
        ("!", "not an exclusion"),
        (".!corp.example", "the ! first"),
        ("a..example", "not a name"),
        ("site:corp.example", "not a name"),
        (r"^.*\.corp\.example$", "no regular expression"),
        ("api?.shop.*", "no regular expression"),
        ("!staging", "!*staging*"),
        ("~fabrikam", "*fabrikam*"),
        (f"sha256:{SHA256[:40]}", "all 64"),
        (SHA256[:63], "63 hex digits"),
        ("MD5 Fingerprint=" + "ab" * 16, "MD5"),
        ("a\ufffd.example", "no name can have"),
        ("@list.txt", "not a name"),
        ("-", "not a name"),
        (" , ", "not a pattern"),
    ],
)
def test_what_is_refused(text, says):
    with pytest.raises(UsageError) as caught:
        read_typed(text)
    assert says in str(caught.value)


@pytest.mark.parametrize("separator", [";", ",", "\t"])
def test_a_spreadsheet_gives_its_names_and_says_what_was_skipped(separator):
    rows = [
        ["Domain name", "Owner", "Checked"],
        ["vpn.corp.example", "Corp", "31.12.2026 12:30:45"],
        ["", "", ""],
        ['"192.0.2.7"', "admin@corp.example", "3.5"],
    ]
    found = read_list("\n".join(map(separator.join, rows)), "list")
    assert found.keys == ["vpn.corp.example", "192.0.2.7"]
    assert "'Owner', 'Checked', 'Corp'" in found.note


@pytest.mark.parametrize("separator", [";", ",", "\t"])
@pytest.mark.parametrize("unit", ["$", "%", "€", "-", "*", "(USD)", '"1,200"'])
def test_a_row_of_units_or_totals_has_no_name(separator, unit):
    rows = [["Owner", "Host", "Cost"], ["", "", unit], ['"Doe, J"', "intranet", "5"]]
    found = read_list("\n".join(map(separator.join, [*rows, ["", "a.example", ""]])), "list")
    assert found.keys == ["intranet", "a.example"]


def test_a_symbol_is_no_name_in_a_list_without_a_header():
    found = read_list("$\n,$,%\na.example,5,10\nintranet", "list")
    assert (found.keys, found.skipped) == (["a.example", "intranet"], ["$", "$", "%", "5", "10"])
    assert read_list("%", "list").keys == read_list("*", "list").keys == ["*"]


def test_a_title_and_markup_are_no_patterns():
    found = read_list("```csv\nsep=,\nQuarterly report\nHost,City\na.example,Oslo\n```", "list")
    assert (found.keys, found.skipped) == (
        ["a.example"],
        ["Quarterly report", "Host", "City", "Oslo"],
    )


def test_a_file_may_have_a_comma_in_its_name():
    Path("a,b.txt").write_text("a.example")
    assert read_patterns("@a,b.txt") == ["a.example"]


def test_a_common_name_with_a_dot_is_searched_for_whole_too():
    assert read_typed("Amazon.com Root CA").keys == ["amazon.com", "amazon.com root ca"]


def test_a_number_sign_in_a_cell_is_no_comment():
    lines = ["Website,Owner", "#1,a.example", "b.example,Ticket #12,c.example", "***"]
    lines += ["d.example, #1 shop, e.example", "f.example,incl. subdomains # not, x.example"]
    lines += ["#y.example,Corp,z.example", "# old, #2, z.example", "g.example #old, z.example"]
    assert read_list("\n".join(lines), "list").keys == [f"{c}.example" for c in "abcdefg"]


def test_one_error_names_every_bad_line():
    lines = [
        "a.example",
        "-b.example",
        "c.example",
        *["x..example"] * 20,
        "d.example",
        "e@f.example",
    ]
    with pytest.raises(UsageError) as caught:
        read_list("\n".join(lines), "list")
    assert "list has 22 bad lines: line 2: '-b.example'" in caught.value.cause
    assert "line 12: " in caught.value.cause
    assert caught.value.cause.endswith("and lines 13-23, 25")


def test_a_scope_may_have_thousands_of_wildcard_domains():
    scope = [f"*.shop{number}.example" for number in range(5000)]
    pattern = Pattern(read_list("\n".join([*scope, "api-*.a.example", "*.b.*"]), "scope").keys)
    names = ["shop7.example", "www.shop7.example", "api-1.a.example", "x.a.example", "x.b.test"]
    assert pattern.hits(pa.array(names)).tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("192.0.2.0/24", [0, 1]),
        ("2001:db8::/32", [3, 4]),
        ("2001:db8::cafe", [4]),
        ("~paypal.com", [5]),
        ("~herokuapp.com", [8]),
    ],
)
def test_addresses_and_lookalikes_are_found_among_names(text, expected):
    names = ["192.0.2.7", "https://192.0.2.8/", "192.0.3.1", "2001:db8::1", "2001:DB8:0::CAFE"]
    names += ["paypa1.com", "www.paypal.com", "app.herokuapp.com", "herokuapp.net", ""]
    assert Pattern(text).hits(pa.array(names)).tolist() == expected


@pytest.mark.parametrize(
    ("unit", "count", "says"),
    [("a ", 1_000_001, "over 1,000,000 words"), ("-a.b\n", 10_001, "over 10,000 bad lines")],
)
def test_a_file_that_is_no_list_is_refused(unit, count, says):
    with pytest.raises(UsageError, match=says):
        read_list(unit * count, "list")
