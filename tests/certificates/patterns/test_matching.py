"""Which names a pattern matches."""

import random
import re

import pyarrow as pa
import pytest

from ctingest_certificates.patterns.names import readings_of, to_ascii, to_unicode
from ctingest_certificates.patterns.pattern import Pattern
from tests.support.named import random_name, random_pattern

NAMES = [
    "example.com",
    "WWW.Example.com.",
    "*.example.com",
    "a.b.example.com",
    "notexample.com",
    "example.com.evil.test",
    "exampleXcom",
    "xn--bcher-kva.example",
    "BÜCHER.example",
    "100%_it's.test",
]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("example.com", [0]),
        (" www.EXAMPLE.com. ", [1, 2]),
        ("b.example.com", [2]),
        ("x.b.example.com", []),
        (".example.com", [0, 1, 2, 3]),
        ("*.example.com", [1, 2, 3]),
        ("*example.com", [0, 1, 2, 3, 4]),
        ("example*", [0, 5, 6]),
        ("*", list(range(-2, 10))),
        ("bücher.example", [7, 8]),
        ("bu\u0308cher.example", [7, 8]),
        ("XN--BCHER-KVA.example", [7, 8]),
        ("*üch*", [7, 8]),
        ("b*er.example", [7, 8]),
        ("xn--*", [7, 8]),
        ("100%_it's.test", [9]),
        ("%", list(range(-2, 10))),
        ("e_ample.com", []),
    ],
)
def test_patterns(pattern, expected):
    table = pa.table({"all_domains": [[], None, *(["other.test.x", name] for name in NAMES)]})
    found = [row - 2 for row, keep in enumerate(Pattern(pattern)(table)) if keep]
    assert found == expected


@pytest.mark.parametrize("key", ["(.+)", "\\E[", "*(.+)", "*\\E["])
def test_a_key_is_never_a_regular_expression(key):
    assert not Pattern([key]).hits(pa.array(NAMES)).tolist()


def test_stars_agree_with_a_plain_regular_expression():
    rng = random.Random(0)
    names = ["".join(rng.choices("ab.", k=rng.randrange(6))).strip(".") for _ in range(300)]
    for _ in range(200):
        text = (
            "a" * rng.randrange(2)
            + "*"
            + "".join(rng.choices("ab.*", k=rng.randrange(4))).rstrip(".")
        )
        expected = [
            n
            for n, name in enumerate(names)
            if re.fullmatch(".*".join(map(re.escape, text.split("*"))), name)
        ]
        assert Pattern(text).names.hits(pa.array(names)).tolist() == expected, text


def matches(pattern, name):
    return bool(Pattern(pattern)(pa.table({"all_domains": [[name]]}))[0])


@pytest.mark.parametrize(
    "name",
    [
        "https://www.corp.example/",
        "HTTP://WWW.corp.example:8443/login",
        "w*.corp.example",
        "*w.corp.example",
        "?.corp.example",
        "www.*.example",
        "*.*.*",
        " www.corp.example ",
        r"www.corp.example\x0a",
        r"www.corp.example\x00.evil.test",
        "www.corp.example\0.evil.test",
        "www.corp.example..",
    ],
)
@pytest.mark.parametrize("pattern", ["www.corp.example", ".corp.example"])
def test_a_malformed_name_does_not_hide_from_its_owner(pattern, name):
    assert matches(pattern, name)
    assert not matches("www.corp.example.test", name)


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("www.corp.example", "m*.corp.example", False),
        ("www.corp.example", "ww*ww.corp.example", False),
        ("www.corp.example", "*.example", False),
        (".corp.example", "*.example", True),
        (".corp.example", "a.b.c*.example", True),
        (".corp.example", "*", False),
        (".evil.test", r"corp.example\x00.evil.test", True),
    ],
)
def test_a_wildcard_stands_for_one_label(pattern, name, expected):
    assert matches(pattern, name) == expected


@pytest.mark.parametrize("label", ["xn--dnemark-wochkintv", "xn--bcher-2pa", "xn--a-xbb", "xn--"])
def test_a_name_with_irregular_punycode_is_found_by_its_own_spelling(label):
    assert matches(f"{label}.test", f"{label}.test")


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("%.corp.example", ".corp.example"),
        ("%corp%", "*corp*"),
        ("%25.corp.example", ".corp.example"),
        ("https://me:pw@WWW.corp.example:8443/a?b=c#d", "www.corp.example"),
        ("www.corp.example/login", "www.corp.example"),
        ("www.corp.example:443", "www.corp.example"),
        ("https://[2001:db8::1]:443/", "2001:db8::1"),
        ("http://192.0.2.1/24", "192.0.2.1"),
        ("192.0.2.0/24", "192.0.2.0/24"),
    ],
)
def test_pasted_text_means_what_was_meant(pasted, meant):
    assert Pattern(pasted).key == meant


def plainly(pattern, name):
    """The documented rules, one name and one pattern at a time."""
    for reading in readings_of(name):
        if "*" in pattern:
            regex = ".*".join(map(re.escape, pattern.split("*")))
            if any(re.fullmatch(regex, text) for text in (reading, to_unicode(reading))):
                return True
            if re.fullmatch(".*".join(map(re.escape, to_ascii(pattern).split("*"))), reading):
                return True
            continue
        labels, wanted = reading.split("."), to_ascii(pattern).lstrip(".").split(".")
        if pattern.startswith("."):
            labels = labels[-len(wanted) :]
        regexes = (".*" if s == "?" else ".*".join(map(re.escape, s.split("*"))) for s in labels)
        if len(labels) == len(wanted) and all(map(re.fullmatch, regexes, wanted)):
            return True
    return False


@pytest.mark.parametrize("count", [1, 3, 25])
def test_many_patterns_at_once_agree_with_one_at_a_time(count):
    rng = random.Random(count)
    names = ["", "*", ".", *(random_name(rng) for _ in range(150))]
    for _ in range(60 // count + 3):
        patterns = [random_pattern(rng) for _ in range(count * 4)]
        kinds = [[p for p in patterns if p[0] == "." and p != ".test"], patterns[:count]]
        for chosen in filter(None, kinds):
            expected = [n for n, s in enumerate(names) if any(plainly(p, s) for p in chosen)]
            sliced = pa.array(["other", *names])[1:]
            assert Pattern(",".join(chosen)).names.hits(sliced).tolist() == expected, chosen
