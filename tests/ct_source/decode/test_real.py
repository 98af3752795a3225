"""Captured entries, served over HTTP and read back from the table."""

import base64
import json
from datetime import UTC, datetime

import pytest

from ctingest_ct_source.schema import SCHEMA
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from ctingest_demo.server import Reply
from tests.support import captured, oracles
from tests.support.tables import assert_equals_log, rows


def serve_folder(log, folder):
    """Answer with the captured bytes wherever there are some."""

    def fault(request, _):
        path = folder / request.path
        return Reply(path.read_bytes()) if path.is_file() else None

    log.fault = fault


@pytest.mark.parametrize("part", [slice(0, 20), slice(20, 40)], ids=["argon", "nimbus"])
def test_live_entries_give_their_expected_values(cli, serve, real, part):
    items = json.loads((real / "rfc6962/live_ct_2026-05.json").read_text())[part]
    log = serve(
        [captured.entry_of(item) for item in items], first=items[0]["cert_index"], page_size=8
    )
    cli("run", "--log", log.url, "--last", 20, "--table", "ct")
    assert_equals_log("ct", log)
    for row, item in zip(rows("ct"), items, strict=True):
        data, index = json.loads(item["expected_full"])["data"], item["cert_index"]
        leaf, seen = data["leaf_cert"], datetime.fromtimestamp(data["submission_timestamp"], UTC)
        row["chain"] = [json.loads(text) for text in row["chain"]]
        assert all(len(issuer.pop("spki_sha256")) == 64 for issuer in row["chain"])
        assert list(row) == SCHEMA.names
        assert row == {
            **{name: leaf[name] for name in SCHEMA.names if name in leaf},
            "cert_index": index,
            "update_type": data["update_type"],
            "seen": seen,
            "seen_date": "2026-05-20",
            "source_name": log.url.removeprefix("http://"),
            "source_url": log.url,
            "cert_link": f"{log.url}/ct/v1/get-entries?start={index}&end={index}",
            "subject_aggregated": leaf["subject"].get("aggregated", ""),
            "issuer_aggregated": leaf["issuer"]["aggregated"],
            "as_der": base64.b64decode(leaf["as_der"]),
            "chain": data["chain"],
        }


@pytest.mark.parametrize("last", ["003", "003.p/10"])
def test_navigli_tiles_give_the_names_and_times_of_their_names_tiles(cli, serve, real, last):
    folder, tiles = real / "static/navigli2025h2", ["000", "001", "002", last]
    log = serve(captured.tile_entries(*(folder / "tile/data" / t for t in tiles)), tiled=True)
    serve_folder(log, folder)
    cli("run", "--log", log.url, "--from", 0, "--table", "ct")
    assert_equals_log("ct", log)
    assert cli("verify", "--table", "ct", "--deep", "--json").json["verified"] == log.size
    lines = [line for t in tiles for line in (folder / "tile/names" / t).read_text().splitlines()]
    for row, names in zip(rows("ct"), map(json.loads, lines), strict=True):
        common_name = names.get("Subject", {}).get("CommonName")
        assert row["all_domains"] == list(
            dict.fromkeys(filter(None, [common_name, *names.get("DNS", [])]))
        )
        assert round(row["seen"].timestamp() * 1000) == names["Timestamp"]
        assert row["cert_link"] == f"{log.url}/tile/data/00{row['cert_index'] // 256}"
        assert "STAGING" in json.loads(row["chain"][0])["subject"]["CN"]


def test_a_tile_whose_issuers_cannot_be_had_still_gives_its_leaves_back(cli, serve, real):
    folder = real / "static/tesseract_example"
    log = serve(captured.tile_entries(folder / "tile/data/004"), tiled=True, first=1024)
    serve_folder(log, folder)
    cli("run", "--log", log.url, "--from", 1024, "--table", "ct", "--retry-for", 1, code=1)
    assert_equals_log("ct", log)
    for row in rows("ct"):
        assert oracles.by_cryptography(row["as_der"]).items() <= row.items()
        assert set(json.loads(row["chain"][0])) == {"sha256", "leaf"}


def test_every_other_entry_and_certificate_agrees_with_openssl(cli, serve, real):
    certificates = captured.certificates(real)
    entries = [LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in certificates]
    log = serve(entries + captured.page_entries(real))
    assert (
        cli("run", "--log", log.url, "--from", 0, "--table", "ct", "--json").json["unparsed"] == 0
    )
    assert_equals_log("ct", log)
    unread = []
    for row in rows("ct"):
        if expected := oracles.by_openssl(row["as_der"]):
            assert {name: row[name] for name in expected} == expected
        else:
            unread.append(row["all_domains"])
    assert len(log.entries) == 74
    assert unread == [["www.alojamientocostadelsol.com"], ["*.nyc.gov"]]
