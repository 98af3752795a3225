"""Names and dates from the stored columns, as text."""

import pytest

from ctingest_certificates.formatting import distinguished_name, validity_text


@pytest.mark.parametrize(
    ("aggregated", "expected"),
    [
        ("/C=US/CN=R11/O=Let's Encrypt", "C=US, O=Let's Encrypt, CN=R11"),
        ("/CN=G2/O=Example, Inc.", 'O="Example, Inc.", CN=G2'),
        ("/CN=Evil CA/O=Evil/CN=R11", 'O="Evil/CN=R11", CN=Evil CA'),
        ("/CN=Evil CA/CN=R11", 'CN="Evil CA/CN=R11"'),
        ('/O=Evil", CN="R11', r'O="Evil\", CN=\"R11"'),
        ("/CN=a/O=b,\\", r'O="b,\\", CN=a'),
        ("/OU=https://example.test/?a/b=c", 'OU="https://example.test/?a/b=c"'),
        ("", ""),
    ],
)
def test_no_value_passes_for_another_attribute(aggregated, expected):
    assert distinguished_name(aggregated) == expected


def test_an_unreadable_date_has_no_text():
    assert validity_text(86_400) == "1970-01-02T00:00:00+00:00"
    assert [validity_text(each) for each in (0, None, 2**62)] == [None] * 3
