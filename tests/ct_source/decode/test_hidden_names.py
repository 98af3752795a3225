"""A name that is in a certificate's bytes is read, or else the row says that it may lack one."""

import random
from ipaddress import ip_address

import pyarrow as pa
import pytest

from ctingest_certificates.batch.stored_names import reread_certificates
from ctingest_certificates.x509 import der
from ctingest_ct_source.decode import batch as decoder
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.schema import schema_of
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, tlv
from tests.ct_source.decode.test_certificate import (
    alt_names,
    attribute,
    certificate,
    extension,
    fields,
    page_with,
)
from tests.support import captured

MARK = "(unparsed)"
NAME, ADDRESS = b"www.corp.test", ip_address("192.0.2.77")
WATCHED, OTHER = tlv(0x82, NAME), tlv(0x82, b"other.test")


def san(*parts):
    return extension(17, tlv(0x30, *parts))


def decoded(certificates):
    page = page_with([LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in certificates])
    schema = schema_of(["all_domains", "ip_addresses", "not_after"])
    return decoder.decode(Log("https://ct.example", "name", False), [page], schema).rows.to_pylist()


@pytest.mark.parametrize(
    ("extensions", "names"),
    [
        (san(OTHER, b"\x82\x0e" + NAME), ["other.test", "www.corp.test"]),
        (san(b"\x82\x0c" + NAME), ["www.corp.tes", "www.corp.test"]),
        (san(b"\x82\x7fbad", WATCHED), ["www.corp.test"]),
        (san(b"\x82\xffbad", WATCHED), ["www.corp.test"]),
        (san(tlv(0x81, b"a@b", WATCHED)), ["www.corp.test"]),
        (san(tlv(0xA4, b"\x30\0", WATCHED)), ["www.corp.test"]),
        (san(tlv(0xA2, tlv(0x04, NAME))), []),
        (extension(17, tlv(0x30, OTHER) + WATCHED), ["other.test", "www.corp.test"]),
        (san(OTHER) + san(b"\x82\x0e" + NAME), ["other.test", "www.corp.test"]),
        (tlv(0x30, extension(15, b"")[2:], san(WATCHED)), []),
        (tlv(0x30, tlv(0x06, b"\x55\x1d\x80\x11"), tlv(0x04, tlv(0x30, WATCHED))), []),
        (extension(15, b"") * der.MAX_ELEMENTS + san(WATCHED), []),
    ],
    ids=lambda value: "",
)
def test_what_can_be_read_of_damaged_extensions_is_followed_by_the_mark(extensions, names):
    (row,) = decoded([certificate(subject=b"", extensions=extensions)])
    assert row["all_domains"] == [*names, MARK]


def test_a_well_formed_certificate_has_all_its_names_however_many():
    names = [b"%d.test" % number for number in range(der.MAX_ELEMENTS)]
    listed = san(*(tlv(0x82, name) for name in names), WATCHED, tlv(0x87, ADDRESS.packed))
    (row,) = decoded([certificate(subject=b"", extensions=listed)])
    assert row["all_domains"] == [name.decode() for name in (*names, NAME)]
    assert row["ip_addresses"] == [str(ADDRESS)]


def test_bytes_with_nothing_but_a_damaged_name_stay_unparsed():
    listed = tlv(0xA3, tlv(0x30, san(b"\x82\x0e" + NAME)))
    found = fields(tlv(0x30, tlv(0x30, tlv(0x30) * 6, listed)))
    assert (found["signature_algorithm"], found["all_domains"]) == (
        "unparsed",
        [NAME.decode(), MARK],
    )


def test_no_real_certificate_is_marked(real):
    certificates = captured.certificates(real)
    entries = captured.page_entries(real) + captured.tile_entries(*real.glob("static/**/data/00?"))
    rows = decoder.decode(Log("https://ct.example", "name", False), [page_with(entries)]).rows
    assert not any(MARK in row["all_domains"] for row in decoded(certificates) + rows.to_pylist())
    assert reread_certificates(pa.array(certificates + rows["as_der"].to_pylist())) == {}


def holder(rng):
    """A certificate, the element that has the watched name, and the OID that gives it meaning."""
    others = [
        OTHER,
        tlv(0x87, bytes(4)),
        tlv(0x81, b"a@other.test"),
        tlv(0x88, der.oid("1.3.6.1.4.1.311")),
        tlv(0xA4, tlv(0x30, attribute(10, b"Other"))),
    ]
    names = rng.choices(others, k=rng.randrange(1, 4))
    subject = rng.sample([attribute(10, b"Other"), attribute(3, b"other.test")], rng.randrange(3))
    if rng.random() < 0.25:
        element, oid = tlv(0x0C, NAME), b"\x55\4\3"
        subject.insert(rng.randrange(3), attribute(3, NAME))
    else:
        element, oid = rng.choice([WATCHED, tlv(0x87, ADDRESS.packed)]), b"\x55\x1d\x11"
        names.insert(rng.randrange(4), element)
    extensions = [
        san(*names),
        extension(15, b"\3\2\5\xa0"),
        rng.choice([b"", alt_names(b"b.test")]),
    ]
    rng.shuffle(extensions)
    return certificate(subject=b"".join(subject), extensions=b"".join(extensions)), element, oid


def damaged(rng, data, element, oid):
    """Any byte but the name, its tag and its OID, without which it would be something else."""
    at = data.index(element)
    oid_at = data.rindex(oid, 0, at)
    kept = {at, *range(at + 2, at + len(element)), *range(oid_at, oid_at + 3)}
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2])):
        place = rng.choice([each for each in range(len(data) - 70) if each not in kept])
        grown = data[place] + rng.choice([-1, 1, len(element), rng.randrange(60)])
        data[place] = rng.choice(
            [grown % 256, grown % 256, 0, 0x80, 0x81, 0xFF, rng.randrange(256)]
        )
    return bytes(data)


@pytest.mark.parametrize("seed", range(2))
def test_a_name_in_damaged_bytes_is_read_or_reported(seed):
    rng = random.Random(seed)
    certificates = [damaged(rng, *holder(rng)) for _ in range(4000)]
    reread, reported = reread_certificates(pa.array(certificates)), 0
    for number, (data, row) in enumerate(zip(certificates, decoded(certificates), strict=True)):
        is_read = NAME.decode() in row["all_domains"] or str(ADDRESS) in row["ip_addresses"]
        is_marked = MARK in row["all_domains"]
        assert is_read or is_marked or row["not_after"] == 0, data.hex()
        assert (number in reread) == is_marked or row["not_after"] == 0, data.hex()
        reported += is_marked and not is_read
    assert 100 < reported < len(reread) < 3000
