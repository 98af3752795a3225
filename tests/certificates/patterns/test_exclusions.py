import pyarrow as pa
import pytest

from ctingest import UsageError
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
