"""The plain reader against cryptography, and the batch reader against the plain one."""

import random
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, padding, rsa

from ctingest_certificates.batch import derived
from ctingest_certificates.columns import DERIVED, X509
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.columns import VALUES
from ctingest_certificates.x509.issuers import describe
from ctingest_ct_source.decode import batch as decoder
from ctingest_ct_source.leaf import hints_for, rebuild
from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entries import Entry, read_entry
from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.schema import SCHEMA, schema_of
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_entries, prefixed, tlv
from tests.support import captured, oracles

ALL_COLUMNS = schema_of([*SCHEMA.names, *DERIVED])


def tolerantly(entry, columns=ALL_COLUMNS.names):
    found = decoder.parse_entry(entry)
    return {name: value(found) for name, value in VALUES.items() if name in columns}


def fields(data):
    return tolerantly(Entry(X509, 0, data, data), SCHEMA.names)


def mutate(rng, data):
    """Mostly the damage that keeps the structure, since that is what gets far into a reader."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5]) if data else 0):
        at, kind = rng.randrange(min(len(data), rng.choice([300, 10_000])) or 1), rng.random()
        if kind < 0.5:
            data[at : at + 1] = [
                rng.choice([0, 1, 0x0C, 0x1E, 0x30, 0x39, 0x7F, 0x80, 0x81, 0x82, 0xFF])
            ]
        elif kind < 0.9 and data:
            data[at] ^= 1 << rng.randrange(8)
        else:
            data[at : at + rng.choice([0, 1, 40, 9999])] = rng.randbytes(rng.randrange(3))
    return bytes(data)


def attribute(arc, value, tag=0x0C):
    return tlv(0x31, tlv(0x30, tlv(0x06, bytes([0x55, 4, arc])), tlv(tag, value)))


def extension(arc, value):
    return tlv(0x30, tlv(0x06, bytes([0x55, 0x1D, arc])), tlv(0x04, value))


def alt_names(*names):
    return extension(17, tlv(0x30, *(tlv(0x82, name) for name in names)))


CN = attribute(3, b"cn.example")
SAN = alt_names(b"san.example")


def certificate(serial=b"\1", subject=CN, extensions=SAN, before=b"\x17\x0d700101000001Z"):
    algorithm = tlv(0x30, tlv(0x06, der.oid("1.3.101.112")))
    validity = tlv(0x30, before, tlv(0x17, b"700101000002Z"))
    key = tlv(0x30, algorithm, tlv(0x03, bytes(33)))
    names = tlv(0x30, attribute(3, b"CA")), validity, tlv(0x30, subject)
    listed = tlv(0xA3, tlv(0x30, extensions))
    tbs = tlv(0x30, b"\xa0\3\2\1\2", tlv(0x02, serial), algorithm, *names, key, listed)
    return tlv(0x30, tbs, algorithm, tlv(0x03, bytes(65)))


def named(value, tag=0x0C):
    return {"subject": attribute(10, value, tag) + CN}


def organisation(text):
    return {"subject_aggregated": f"/CN=cn.example/O={text}"}


ODD = [
    ({"serial": b"\0"}, {"serial_number": "00"}),
    ({"serial": b"\0\0\x0a"}, {"serial_number": "0A"}),
    ({"serial": b"\0\x80"}, {"serial_number": "80"}),
    ({"serial": b"\xff\x01"}, {"serial_number": "FF01"}),
    ({"before": tlv(0x17, b"701301000000Z")}, {"not_before": 0}),
    ({"before": tlv(0x17, b"010229000000Z")}, {"not_before": 0}),
    ({"before": tlv(0x17, b"000229000000Z")}, {"not_before": 951782400}),
    ({"before": tlv(0x17, b"500101000000Z")}, {"not_before": -631152000}),
    ({"before": tlv(0x17, b"7001010130+0100")}, {"not_before": 1800}),
    ({"before": tlv(0x18, b"99991231235959Z")}, {"not_before": 253402300799}),
    (named("Ünï".encode("utf-16-be"), 0x1E), organisation("Ünï")),
    (named("Ün😀".encode("utf-32-be"), 0x1C), organisation("Ün😀")),
    (named("Ünï".encode("latin-1"), 0x14), organisation("Ünï")),
    (named(b"a\0b\x1b\x7f\xc2\x9b"), organisation(r"a\x00b\x1b\x7f\x9b")),
    (named(b"a\xff\xfeb"), organisation(r"a\xff\xfeb")),
    (named(b""), organisation("")),
    (
        {
            "subject": attribute(8, b"s")
            + CN
            + attribute(6, b"US")
            + attribute(3, b"")
            + attribute(3, b"b")
        },
        {
            "subject_aggregated": "/C=US/CN=b/ST=s",
            "all_domains": ["cn.example", "b", "san.example"],
        },
    ),
    (
        {"extensions": alt_names(b"b", b"cn.example", b"B", b"b")},
        {"all_domains": ["cn.example", "b", "B"]},
    ),
    (
        {"extensions": alt_names(*(b"%d" % n for n in range(300)))},
        {"all_domains": ["cn.example", *map(str, range(300))]},
    ),
    ({"extensions": SAN + alt_names(b"x")}, {"all_domains": ["cn.example", "san.example", "x"]}),
    ({"extensions": extension(19, b"\xff\xff\xff") + tlv(0x30, b"\6") + SAN}, {}),
    (
        {"extensions": extension(19, tlv(0x30, b"\1\1\xff")) + SAN},
        {"is_ca": True, "all_domains": ["san.example"]},
    ),
]


@pytest.mark.parametrize(("change", "effect"), ODD)
def test_an_odd_field_affects_that_field_alone(change, effect):
    assert fields(certificate(**change)) == fields(certificate()) | effect


def test_the_ordinary_certificate_is_read():
    assert oracles.by_cryptography(certificate()).items() <= fields(certificate()).items()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"junk",
        b"\x30\x80" * 200_000,
        tlv(0x30, tlv(0x30, b"\5\0" * 1_000_000)),
        b"\x30\xff" * 99,
    ],
    ids=["empty", "text", "deep", "wide", "long"],
)
def test_bytes_with_no_field_are_unparsed(data):
    assert fields(data)["signature_algorithm"] == "unparsed"


@pytest.mark.filterwarnings("ignore:DSA is deprecated")
def test_signature_algorithms_have_their_names():
    rsa_key, ec_key = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())
    cases = {
        "ed25519": (ed25519.Ed25519PrivateKey.generate(), None, None),
        "unknown": (ed448.Ed448PrivateKey.generate(), None, None),
        "dsa, sha256": (dsa.generate_private_key(1024), hashes.SHA256(), None),
    }
    for digest in (hashes.SHA256(), hashes.SHA384(), hashes.SHA512()):
        cases[f"{digest.name}, rsa"] = (rsa_key, digest, None)
        cases[f"{digest.name}, rsa-pss"] = (rsa_key, digest, padding.PSS(padding.MGF1(digest), 32))
        cases[f"ecdsa, {digest.name}"] = (ec_key, digest, None)
    name, now = x509.Name.from_rfc4514_string("CN=a"), datetime(2026, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, ec_key.public_key(), 1, now, now)
    for expected, (key, digest, pad) in cases.items():
        data = builder.sign(key, digest, rsa_padding=pad).public_bytes(serialization.Encoding.DER)
        assert fields(data)["signature_algorithm"] == expected


@pytest.fixture(params=["made up", "captured"])
def corpus(request):
    if request.param == "made up":
        entries, certificates = make_entries(60), [certificate(**change) for change, _ in ODD]
        certificates += entries[0].chain
    else:
        real = request.getfixturevalue("real")
        entries, certificates = captured.page_entries(real), captured.certificates(real)
        entries += captured.tile_entries(real / "static/tesseract_example/tile/data/004")
    return entries + [LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in certificates]


@pytest.mark.parametrize("seed", range(3))
def test_the_reader_agrees_with_cryptography_on_whatever_that_accepts(corpus, seed):
    rng = random.Random(seed)
    originals = [read_entry(entry.leaf, entry.precertificate or b"").as_der for entry in corpus]
    accepted = refused = 0
    for data in originals + [mutate(rng, rng.choice(originals)) for _ in range(2000)]:
        ours = fields(data)
        assert describe(data, with_der=False)["sha256"]
        if expected := oracles.by_cryptography(data):
            assert {name: ours[name] for name in expected} == expected, data.hex()
            accepted += 1
        else:
            refused += 1
    assert min(accepted, refused) > 300


@pytest.mark.parametrize("seed", range(3))
def test_the_batch_reader_equals_the_plain_one_and_each_row_gives_its_leaf_back(
    corpus, seed, tiled
):
    rng = random.Random(seed)
    served = [(e.leaf, e.precertificate or b"", e.chain) for e in corpus]
    for leaf, precertificate, chain in rng.choices(served, k=2000):
        if precertificate and rng.random() < 0.5:
            served.append((leaf, mutate(rng, precertificate), chain))
        else:
            damaged = mutate(rng, leaf)
            served.append((damaged, precertificate * (damaged[10:12] == b"\0\1"), chain))
    leaves, precertificates, issuers = map(list, zip(*served, strict=True))
    known = Chains(with_der=False)
    chains = [known.of_certificates(b"".join(prefixed(3, c) for c in each)) for each in issuers]
    log = Log("https://ct.example", "name", tiled)
    pages = [Page(1024, EntryBuffer.of(leaves, precertificates), chains)]
    batch = decoder.decode(log, pages, ALL_COLUMNS).rows
    batch.validate(full=True)
    for name in rng.sample(ALL_COLUMNS.names, 4):
        alone = decoder.decode(log, pages, schema_of([name])).rows[name]
        assert alone.to_pylist() == batch[name].to_pylist(), name
    stored = batch.select(["as_der", "chain"]).cast(schema_of(["as_der", "chain"]))
    for column in derived.COLUMNS:
        assert column.compute(stored).to_pylist() == batch[column.name].to_pylist(), column.name
    for row, leaf, precertificate, chain in zip(
        batch.to_pylist(), leaves, precertificates, chains, strict=True
    ):
        entry = read_entry(leaf, precertificate)
        hints = hints_for(entry, row["cert_index"], chain.issuer_key_hash, tiled=tiled)
        expected = tolerantly(entry) | {"as_der": entry.as_der, "update_type": entry.update_type}
        expected["chain"] = list(chain.with_hints(hints) if hints else chain.objects)
        assert {name: row[name] for name in expected} == expected, leaf.hex()
        assert rebuild(row) == leaf


def page_with(entries):
    known = Chains(with_der=False)
    chains = [known.of_certificates(b"".join(prefixed(3, c) for c in e.chain)) for e in entries]
    packed = EntryBuffer.of([e.leaf for e in entries], [e.precertificate or b"" for e in entries])
    return Page(0, packed, chains)


def test_precertificates_that_are_alike_go_through_the_fallback_parser_once(monkeypatch):
    entries, seen = make_entries(2000), []
    page = page_with(entries)
    monkeypatch.setattr(decoder, "read_entry", lambda *each: seen.append(1) or read_entry(*each))
    found = decoder.decode(Log("https://ct.example", "name", False), [page]).rows.to_pylist()
    hinted = [row["chain"][0] for row in found if '"leaf"' in row["chain"][0]]
    assert len(seen) == len(set(hinted)) < len(hinted) / 5
    assert list(map(rebuild, found)) == [e.leaf for e in entries]


def test_ordinary_entries_never_reach_the_fallback_parser(monkeypatch, real):
    page = page_with(captured.page_entries(real)[:40])
    monkeypatch.setattr(decoder, "read_entry", None)
    assert len(decoder.decode(Log("https://ct.example", "name", False), [page]).rows) == 40
