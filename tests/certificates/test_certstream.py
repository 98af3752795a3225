"""The batch parser's `leaf_cert` against the tolerant parser's, byte for byte."""

import random
from pathlib import Path

import pyarrow as pa
import pytest

from ctingest_certificates.batch import certstream
from ctingest_certificates.x509.certstream import leaf_json
from ctingest_demo.certificates import make_entries, tlv
from tests.ct_source.decode.test_certificate import (
    CN,
    ODD,
    SAN,
    alt_names,
    attribute,
    certificate,
    extension,
    mutate,
)
from tests.support import captured

KEY_ID, USAGE = extension(14, tlv(0x04, b"\1\xab")), extension(15, b"\3\2\7\x80")
UNUSUAL = [
    *(fields for fields, _ in ODD),
    *({"subject": attribute(10, text) + CN} for text in (b'a "b"', b"a\\b", b"a, b", b"/CN=")),
    {"subject": attribute(3, b'first"') + CN},
    {"subject": b"", "extensions": USAGE},
    *({"extensions": alt_names(b"a.test", name)} for name in (b"", b"a, b", b"a; b", b'"', b"\\")),
    {"extensions": alt_names()},
    {"extensions": extension(17, tlv(0x30, tlv(0x87, bytes(4))))},
    *({"extensions": SAN + each} for each in (KEY_ID, KEY_ID * 2, extension(14, tlv(0x04)))),
    {"extensions": USAGE + extension(15, b"\3\2\5\x20")},
    {"extensions": extension(15, b"")},
]


@pytest.fixture
def compare(monkeypatch):
    """It returns the share of the certificates that the batch parser has read itself."""
    monkeypatch.setattr(certstream, "_SMALLEST_BATCH", 1)

    def run(values):
        left = []
        monkeypatch.setattr(certstream, "leaf_json", lambda x: left.append(x) or leaf_json(x))
        found = certstream.leaves_json(pa.array(values, pa.binary()))
        for value, leaf in zip(values, found, strict=True):
            assert leaf == leaf_json(value), value.hex()
        return 1 - len(left) / max(len(values), 1)

    return run


def stored(entries):
    return [each.precertificate or captured.take(each.leaf[12:], 3)[0] for each in entries]


def test_usual_certificates_need_no_fallback(compare):
    assert compare(stored(make_entries(200))) == 1


def test_unusual_certificates_together_and_alone(compare):
    values = [b"", b"junk", *(certificate(**fields) for fields in UNUSUAL)]
    assert 0 < compare(values) < 1
    for batch in ([], *([value] for value in values)):
        compare(batch)


@pytest.mark.parametrize("seed", range(2))
def test_damaged_certificates(compare, seed):
    rng = random.Random(seed)
    small = [certificate(extensions=USAGE + KEY_ID + SAN)] * 50
    sound = [*small, *stored(make_entries(50, seed=seed))]
    assert 0.2 < compare([mutate(rng, rng.choice(sound)) for _ in range(1500)]) < 0.9


def test_real_certificates(compare, real):
    tiles = captured.tile_entries(*filter(Path.is_file, real.glob("static/*/tile/data/**/*")))
    logged = stored([*captured.page_entries(real), *tiles])
    assert compare(logged) > 0.8
    rng, every = random.Random(0), [*logged, *captured.certificates(real)]
    compare([*captured.certificates(real), *(mutate(rng, value) for value in every)])
