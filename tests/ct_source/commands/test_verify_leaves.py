"""The batch rebuild of leaves agrees with `leaf.rebuild`."""

import json
import random
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest

from ctingest.coverage import IndexSet
from ctingest_certificates.x509.certificate import POISON
from ctingest_certificates.x509.logged_tbs import AUTHORITY_KEY
from ctingest_ct_source import leaf
from ctingest_ct_source.commands import verify_leaves, verify_rows
from ctingest_ct_source.commands.verify_rows import LEAF_COLUMNS, WindowCheck
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.schema import SCHEMA
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_entries, tlv
from tests.support import captured
from tests.support.tables import rows

COLUMNS = [*LEAF_COLUMNS, "sha256"]
NULLABLE = pa.schema(SCHEMA.field(name).with_nullable(True) for name in COLUMNS)
NUMBERED = NULLABLE.set(COLUMNS.index("seen"), pa.field("seen", pa.int64()))
HINTS = ("extensions", "issuer_key_hash", "issuer", "authority_key_identifier", "tbs", "timestamp")


@pytest.fixture
def stored(serve, fill):
    def store(entries, tiled=False):
        fill(serve(entries, tiled=tiled), "ct", (0, len(entries)))
        return pa.Table.from_pylist(rows("ct"), NULLABLE).cast(NUMBERED).to_pylist()

    return store


@pytest.fixture
def fallbacks(monkeypatch):
    """The rows that the batch rebuild leaves to `leaf.rebuild`."""
    found = []
    monkeypatch.setattr(
        verify_leaves, "rebuild", lambda row: found.append(row) or leaf.rebuild(row)
    )
    return found


def one_by_one(row):
    try:
        return leaf.rebuild(row)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return None


def all_at_once(found):
    table = pa.Table.from_pylist(found, NUMBERED)
    nearest = verify_rows._Chains(table["chain"]).nearest()
    (batch,) = table.drop_columns("chain").to_batches()
    return verify_leaves.rebuild_all(batch.append_column("nearest", nearest)).to_pylist()


def tampered(rng, row):
    data, at = row["as_der"], rng.randrange(len(row["as_der"]))
    nearest = json.loads(row["chain"][0]) if row["chain"] else {}
    value = rng.choice(["", "index", "AAAA", "A" * 200, "ab" * 32, "7", "?", 7, None])
    hints = nearest.get("leaf", {}) | {rng.choice(HINTS): value}
    byte = bytes([rng.choice([0, 0x30, 0x7F, 0x80, 0x81, 0x82, 0xA3, data[at] ^ 1])])
    changes = [
        *[{"as_der": data[:at] + byte + data[at + 1 :]}] * 8,
        {"as_der": rng.choice([data[:at], data + byte, data[:at] + byte + data[at:]])},
        {"as_der": data.replace(*rng.sample([POISON[:5], AUTHORITY_KEY, b"\6\3U\x1d\x0e"], 2))},
        {"seen": rng.choice([row["seen"] + 1, row["seen"] + 1000, -1000, 0, 2**62 // 1000 * 1000])},
        {"update_type": rng.choice(["X509LogEntry", "PrecertLogEntry", "UnknownLogEntry", ""])},
        {"cert_index": rng.choice([-1, 2**40 + 5, 2**62])},
        {"cert_link": rng.choice(["", "/get-entries?"])},
        {
            "chain": rng.choice(
                [[], [None], ["{"], ["[]"], ["{}"], ['{"leaf":3}'], row["chain"][1:]]
            )
        },
        *[{"chain": [json.dumps(nearest | {"leaf": hints})]}] * 3,
        {"chain": [json.dumps(nearest | {"spki_sha256": value})]},
        {rng.choice(COLUMNS[1:]): None},
    ]
    return row | rng.choice(changes)


def assert_they_agree_when_tampered(found, count):
    rng = random.Random(0)
    changed = [tampered(rng, rng.choice(found)) for _ in range(count)]
    assert all_at_once(changed) == list(map(one_by_one, changed))


def test_ordinary_rows_need_no_fallback(stored, tiled, fallbacks):
    entries = make_entries(300, tiled=tiled)
    assert all_at_once(stored(entries, tiled)) == [entry.leaf for entry in entries]
    assert not fallbacks


def test_they_agree_on_tampered_rows(stored, tiled, fallbacks):
    assert_they_agree_when_tampered(stored(make_entries(300, tiled=tiled), tiled), 8000)
    assert 1000 < len(fallbacks) < 4000


def test_they_agree_at_each_size_at_which_a_der_header_grows(stored):
    (row, *_) = (row for row in stored(make_entries(20)) if row["update_type"] == "PrecertLogEntry")
    row["chain"] = [json.dumps({"spki_sha256": "ab" * 32})]
    head, poison = b"\xa0\0\2\0" + b"\x30\0" * 5, tlv(0x30, POISON)
    others = [tlv(0x30, b"\6\3abc", bytes(n)) for n in [*range(280), *range(65_480, 65_540)]]
    lists = [poison, poison * 2 + others[0], others[0], *(poison + other for other in others)]
    signed = [tlv(0x30, tlv(0x30, head, tlv(0xA3, tlv(0x30, each)))) for each in lists]
    found = [row | {"as_der": data} for data in signed]
    assert all_at_once(found) == list(map(one_by_one, found))


def test_they_agree_on_captured_entries(stored, real):
    tiles = sorted(real.glob("static/navigli2025h2/tile/data/00?"))
    entries = [*captured.page_entries(real), *captured.tile_entries(*tiles)]
    entries += [LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in captured.certificates(real)]
    # Without its index, a tile's leaf needs no hint that would send it to the fallback.
    entries += [replace(e, leaf=e.leaf[:-10] + b"\0\0") for e in captured.tile_entries(*tiles)]
    found = stored(entries)
    assert all_at_once(found) == [entry.leaf for entry in entries]
    assert_they_agree_when_tampered(found, 4000)


def test_large_certificates_are_rebuilt_a_few_at_a_time(stored, monkeypatch):
    found = stored([LogEntry(leaf_of(MIDNIGHT, bytes(1 << 19)), None, ())] * 40)
    sizes, rebuild_all = Counter(), verify_rows.rebuild_all
    monkeypatch.setattr(
        verify_rows, "rebuild_all", lambda batch: sizes.update([len(batch)]) or rebuild_all(batch)
    )
    check = WindowCheck(Log("log", "", False), 40, COLUMNS, False, IndexSet.spanning(0, 40))
    check.add(pa.Table.from_pylist(found, NUMBERED))
    assert [len(run.hashes) for run in check.result().runs] == [40]
    assert max(sizes) <= 16
