import random
import time
from ipaddress import ip_network

import pyarrow as pa
import pytest

from ctingest import UsageError
from ctingest_certificates.patterns.exclusions import Exclusions
from ctingest_certificates.patterns.pattern import Pattern


def finds(patterns, names, addresses=()):
    lists = pa.list_(pa.string())
    rows = {"all_domains": pa.array([names], lists), "ip_addresses": pa.array([addresses], lists)}
    return bool(Pattern(patterns)(pa.table(rows))[0])


@pytest.mark.parametrize(
    ("patterns", "names", "is_found"),
    [
        (".a.test, !.dev.a.test", ["x.dev.a.test", "DEV.a.test.", "*.dev.a.test"], False),
        (".a.test, ! dev.a.test", ["dev.a.test", "www.a.test"], True),
        (".a.test, !dev.a.test", ["x.dev.a.test"], True),
        (".a.test, !.dev.a.test", ["*.a.test"], True),
        (".a.test, !.dev.a.test", ["d*.a.test"], True),
        (".a.test, !.dev.a.test", ["www.a.test/.dev.a.test"], True),
        (".a.test, !*-staging.*", ["api-staging.a.test"], False),
        (".a.test, !*.bücher.a.test", ["www.xn--bcher-kva.a.test"], False),
        ("~paypal.com, !.paypal-fans.test", ["paypal-fans.test"], False),
        ("*, !.a.test", ["a.test"], False),
        ("*, !.a.test", [], True),
        ("192.0.2.0/24, !192.0.2.7", ["192.0.2.7"], False),
        (r"\!odd", ["!odd"], True),
    ],
)
def test_an_excluded_name_counts_for_nothing(patterns, names, is_found):
    assert finds(patterns, names) == is_found


@pytest.mark.parametrize("wanted", ["192.0.2.0/24", "*"])
def test_an_excluded_address_counts_for_nothing(wanted):
    patterns = f"{wanted}, !192.0.2.0/28, !2001:db8::/32"
    assert not finds(patterns, [], ["192.0.2.7", "2001:db8::1"])
    assert finds(patterns, [], ["192.0.2.7", "192.0.2.16"])


@pytest.mark.parametrize(
    ("patterns", "says"), [("!a.test", "only exclude"), ("b.a.test, !.a.test", "excludes all of")]
)
def test_patterns_that_leave_nothing_are_refused(patterns, says):
    with pytest.raises(UsageError, match=says):
        Pattern(patterns)


def test_what_is_left_of_a_range_is_all_that_is_not_excluded():
    rng = random.Random(0)
    for _ in range(200):
        wanted, *excluded = (
            ip_network((rng.randrange(64), rng.randrange(26, 33)), strict=False) for _ in range(5)
        )
        left = Exclusions(["!::/0", *(f"!{each}" for each in excluded)]).outside([wanted])
        assert sorted(each for part in left for each in part) == sorted(
            set(wanted).difference(*excluded)
        )


@pytest.mark.parametrize(
    ("item", "exclusion"), [(".d{}-{}.test", "!*-s{}-{}.*"), ("10.{}.{}.0/24", "!10.{}.{}.7")]
)
def test_items_are_not_compared_with_each_exclusion(item, exclusion):
    numbers = [divmod(number, 250) for number in range(10_000)]
    exclusions = Exclusions(exclusion.format(*each) for each in numbers[:1000])
    began = time.process_time()
    exclusions.check_against(item.format(*each) for each in numbers)
    assert time.process_time() - began < 5


def test_an_address_counts_when_every_name_is_excluded():
    assert finds("*, !.a.test", ["a.test"], ["192.0.2.7"])
