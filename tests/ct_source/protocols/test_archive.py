"""Closed logs on disk."""

import hashlib
import json
import zipfile
from pathlib import Path

import pytest

from ctingest_ct_source.model.log import tile_path
from ctingest_demo.certificates import LogEntry, leaf_of, tlv
from ctingest_demo.faults import plain
from ctingest_demo.log import PATH
from tests.support.tables import assert_equals_log, rows


def members(log, *, issuers=True, element=None):
    """The files of a log's archive. The log is then closed."""
    names = ["checkpoint"]
    for level in ("data", 0, 1, 2, 3, 4):
        shift = 0 if level == "data" else 8 * level
        count = log.size >> shift
        for number in range((log.first >> shift) // 256, (count + 255) // 256):
            names.append(tile_path(level, number, min(256, count - number * 256)))
    if issuers:
        names += {f"issuer/{hashlib.sha256(c).hexdigest()}" for e in log.entries for c in e.chain}
    files = {name: plain(log.answer(f"{PATH}/{name}", {})) for name in names}
    log.server.close()
    return files | {"log.v3.json": json.dumps(element or log.listing()).encode()}


def save(path, files, prefix=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".zip"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in files.items():
                archive.writestr(prefix + name, data)
        return
    for name, data in files.items():
        Path(path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(path, name).write_bytes(data)


@pytest.mark.parametrize(
    ("saved", "named", "prefix"),
    [
        ("old", "old", ""),
        ("old/000.zip", "old", ""),
        ("old/000.zip", "old/000.zip", ""),
        ("a.zip", "a.zip", "top/"),
    ],
)
def test_an_archive_loads_and_verifies_with_no_network(cli, serve, saved, named, prefix):
    log = serve(600, tiled=True)
    save(saved, members(log), prefix)
    result = cli(
        "run", "--log", named, "--from", 0, "--table", "ct", "--verify", "strict", "--json"
    )
    assert result.json["verified"] == 600
    assert "warning" not in result.err
    assert_equals_log("ct", log)
    assert cli("verify", "--log", named, "--table", "ct", "--json").json["verified"] == 600


def test_an_archive_of_an_rfc_6962_log_may_lack_issuers_and_the_index_extension(cli, serve):
    log = serve(serve(300).entries, tiled=True)
    element = {"url": log.url, "key": log.listing()["key"], "description": "Old"}
    save("old", members(log, issuers=False, element=element))
    cli("run", "--log", "old", "--from", 0, "--table", "ct")
    assert_equals_log("ct", log)
    assert rows("ct")[0]["cert_link"] == f"{log.url}/ct/v1/get-entries?start=0&end=0"
    assert (
        cli("verify", "--log", "old", "--table", "ct", "--deep", "--json").json["verified"] == 300
    )


def test_without_a_description_the_checkpoint_names_the_log(cli, serve):
    log = serve(10, tiled=True)
    save("old", members(log))
    Path("old/log.v3.json").unlink()
    assert "unauthenticated" in cli("run", "--log", "old", "--from", 0, "--table", "ct").err
    assert_equals_log("ct", log)


def test_zips_that_are_absent_are_named_and_the_others_loaded(cli, serve):
    log = serve(300, tiled=True, first=3 << 24)
    save("old/003.zip", members(log))
    result = cli("run", "--log", "old", "--from", 0, "--table", "ct", "--json", code=1)
    assert (result.spans("missing"), result.json["verified"]) == ([(0, 3 << 24)], 300)
    assert (
        cli("gaps", "--log", "old", "--since", "2020-01-01", "--table", "ct", "--json").json[
            "entries"
        ]
        == 0
    )


def test_a_member_past_the_limit_is_refused(cli, serve):
    save("old.zip", members(serve(300, tiled=True)) | {"tile/data/000": bytes(65 << 20)})
    result = cli("run", "--log", "old.zip", "--from", 0, "--json", code=1)
    assert result.spans("missing") == [(0, 256)]
    assert "over 64 MiB" in result.json["missing"][0]["reason"]


def test_the_limit_on_a_member_follows_max_reply(cli, serve):
    log = serve([LogEntry(leaf_of(0, tlv(4, bytes(3 << 20))), None, ())], tiled=True)
    save("old.zip", members(log))
    command = ("run", "--log", "old.zip", "--from", 0, "--table", "ct", "--json", "--max-reply")
    assert "raise --max-reply from 1" in cli(*command, 1, code=1).json["error"]
    cli(*command, 2)
    assert_equals_log("ct", log)


@pytest.mark.parametrize(("path", "code"), [("./nowhere", 2), ("empty", 1), ("text.zip", 1)])
def test_a_path_that_is_no_archive_is_one_line(cli, path, code):
    Path("empty").mkdir()
    Path("text.zip").write_text("not a zip")
    assert path.removeprefix("./") in cli("run", "--log", path, "--from", 0, code=code).line


def test_an_archive_older_than_the_kept_head_is_read_under_its_own(cli, serve, listed):
    log = serve(900, tiled=True)
    cli("run", "--log", log.url, *listed(log), "--from", 890)
    log.size = 600
    save("old", members(log))
    assert cli("run", "--log", "old", "--from", 0, "--json").json["verified"] == 600


def test_a_truncated_zip_is_named_and_is_still_called_an_archive(cli):
    Path("000.zip").write_bytes(b"PK\3\4" + bytes(100))
    line = cli("run", "--log", "./000.zip", "--from", 0, code=1).line
    assert "000.zip is truncated" in line
    assert "not a log's archive" not in line
