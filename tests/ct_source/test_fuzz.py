"""Each parser, given damaged input, returns or raises its own one exception.

The certificate and leaf readers, which may not raise at all, are in `test_certificate`.
"""

import gzip
import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

import ctingest
from ctingest._ingest.plan.state_file import read_state
from ctingest.values import moment
from ctingest_ct_source.loglists.parse import parse_list
from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entries import Malformed, from_tile
from ctingest_ct_source.model.log import log_url
from ctingest_ct_source.model.tree_head import parse_head
from ctingest_ct_source.net import http
from ctingest_ct_source.protocols.archive import Archive
from ctingest_ct_source.protocols.rfc6962 import parse_page
from ctingest_ct_source.protocols.rfc6962_proofs import parse_proof
from ctingest_ct_source.protocols.static_proofs import parse_hashes
from ctingest_demo.log import page_of, tile_of
from tests.ct_source.protocols.test_archive import save

PIECES = [
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"1e999",
    b'"',
    b"\\ud800",
    b"\n",
    b"\xff",
    b"9" * 30,
    b"[",
    b":",
]


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 4, 30, 9999])] = rng.choice(
            [*PIECES, rng.randbytes(1), b""]
        )
    return bytes(data)


def from_file(name, parse):
    def run(data):
        Path(name).write_bytes(data)
        parse(name)

    return run


def listing(name):
    archive = Archive(Path(name))
    try:
        archive.listing()
    finally:
        archive.close()


@pytest.fixture
def parsers(serve):
    paged, tiled = serve(2), serve(2, tiled=True)
    save("sample.zip", {"checkpoint": tiled.head(2), "log.v3.json": json.dumps(tiled.listing())})
    log_list = {
        "operators": [{"name": "x", "logs": [paged.listing()], "tiled_logs": [tiled.listing()]}]
    }
    state = {"version": 1, "logs": {paged.url: {"current_index": 1}}}

    def chains(data):
        return list(map(Chains(with_der=True).of_certificates, parse_page(data, 2).issuers))

    def text(parse):
        return lambda data: parse(data.decode(errors="surrogateescape"))

    return {
        "page": (page_of(paged.entries), chains, Malformed),
        "tile": (tile_of(tiled.entries), lambda data: from_tile(data, 2), Malformed),
        "hash tile": (bytes(64), lambda data: parse_hashes(data, 2), Malformed),
        "head": (
            paged.head(2),
            lambda data: parse_head(data).is_signed_by(paged.public_key),
            Malformed,
        ),
        "checkpoint": (
            tiled.head(2),
            lambda data: parse_head(data).is_signed_by(tiled.public_key),
            Malformed,
        ),
        "key": (paged.public_key, parse_head(paged.head(2)).is_signed_by, ()),
        "proof": (
            b'{"leaf_index": 1, "audit_path": ["%b="]}' % (b"A" * 43),
            parse_proof,
            Malformed,
        ),
        "gzip": (gzip.compress(b"text" * 50) * 2, http.inflate, http.FetchError),
        "retry-after": (b"Fri, 01 May 2026 00:00:00 GMT", text(http.retry_after), ()),
        "url": (b"https://[::1]:8443/logs/a/ct/v1", text(log_url), ctingest.UsageError),
        "since": (b"2026-05-01T00:00+02:00", text(moment), ValueError),
        "log list": (json.dumps(log_list).encode(), parse_list, ValueError),
        "state": (
            json.dumps(state).encode(),
            from_file("s", lambda n: read_state(n, log_url)),
            ctingest.UsageError,
        ),
        "zip": (Path("sample.zip").read_bytes(), from_file("a.zip", listing), ctingest.Error),
    }


@pytest.mark.parametrize("seed", range(2))
def test_damaged_input_never_escapes_as_another_exception(parsers, seed):
    rng = random.Random(seed)
    for sample, parse, expected in parsers.values():
        parse(sample)
        for _ in range(1500):
            with suppress(expected):
                parse(damaged(rng, sample))
