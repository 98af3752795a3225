"""ctingest reads the checkpoints that others write, and others read its commits and checkpoints."""

import json
import uuid
from pathlib import Path

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction

from ctingest_delta_sink.txlog.checkpoints import is_checkpoint_due
from tests.delta_sink.readers import chdb_indexes
from tests.support.tables import data_files, delta, indexes, keys, write_foreign

URL = "https://log.example"
LOG = Path("ct/_delta_log")


def drop_commits_before(version):
    for path in LOG.glob("*.json"):
        if int(path.name[:20]) < version:
            path.unlink()


def actions_in(path):
    rows = pq.read_table(path).to_pylist(maps_as_pydicts="strict")
    return [{kind: fields for kind, fields in row.items() if fields} for row in rows]


def test_other_readers_read_our_commits_and_checkpoints(cli, log, fill):
    fill(log, "ct", (0, 1))
    delta("ct").alter.set_table_properties({"delta.checkpointInterval": "2"})
    fill(log, "ct", (1, 10), (10, 20), (20, 30))
    cli("optimize", "--table", "ct", "--vacuum", "--retention", "0s")
    fill(log, "ct", (30, 40))
    checkpoints = sorted(LOG.glob("*.checkpoint.parquet"))
    assert len(checkpoints) >= 2
    drop_commits_before(int(checkpoints[-1].name[:20]))
    assert indexes("ct") == sorted(polars.read_delta("ct")["cert_index"]) == list(range(40))
    assert chdb_indexes("ct") == list(range(40))


def test_a_checkpoint_keeps_other_writers_state(cli, log, fill):
    write_foreign("ct", keys(URL, [1]))
    stream = CommitProperties(app_transactions=[Transaction("stream", 7)])
    delta("ct").delete("cert_index = 1", commit_properties=stream)
    delta("ct").create_checkpoint()
    fill(log, "ct", (0, 10), (10, 20))
    cli("optimize", "--table", "ct")
    drop_commits_before(version := delta("ct").version())
    assert delta("ct").transaction_version("stream") == 7
    actions = actions_in(LOG / f"{version:020}.checkpoint.parquet")
    removed = {action["remove"]["path"] for action in actions if "remove" in action}
    live = {action["add"]["path"] for action in actions if "add" in action}
    assert removed | live == {str(path.relative_to("ct")) for path in data_files("ct")}
    assert len(live) == len(delta("ct").file_uris())


@pytest.mark.parametrize("kind", ["parts", "parquet with a sidecar", "json with a sidecar"])
def test_each_kind_of_checkpoint_is_read(cli, kind):
    for index in (1, 3, 5):
        write_foreign("ct", keys(URL, [index]))
    DeltaTable("ct").create_checkpoint()
    DeltaTable("ct").delete("cert_index = 3")
    whole = pq.read_table(classic := LOG / f"{2:020}.checkpoint.parquet")
    rest = [action for action in actions_in(classic) if "add" not in action]
    classic.unlink()
    drop_commits_before(3)
    stem, sidecar = f"{2:020}.checkpoint", {"sidecar": {"path": "files.parquet"}}
    if kind == "parts":
        for number, part in enumerate((whole[:2], whole[2:]), 1):
            pq.write_table(part, LOG / f"{stem}.{number:010}.{2:010}.parquet")
    else:
        (LOG / "_sidecars").mkdir()
        pq.write_table(whole.select(["add"]).drop_null(), LOG / "_sidecars/files.parquet")
    if kind.startswith("json"):
        (LOG / f"{stem}.{uuid.uuid4()}.json").write_text(
            "\n".join(map(json.dumps, [*rest, sidecar]))
        )
    elif kind.startswith("parquet"):
        schema = whole.select(["protocol", "metaData"]).schema
        schema = schema.append(pa.field("sidecar", pa.struct({"path": pa.string()})))
        top = pa.Table.from_pylist([*rest, sidecar], schema)
        pq.write_table(top, LOG / f"{stem}.{uuid.uuid4()}.parquet")
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(2, 5)]


def test_a_removal_spells_the_path_as_its_addition_did(cli):
    write_foreign("ct", keys(URL, [1, 3]))
    first = LOG / f"{0:020}.json"
    first.write_text(first.read_text().replace('"path":"seen_date=', '"path":"seen%5Fdate%3D'))
    cli("optimize", "--table", "ct")
    assert '"remove":{"path":"seen%5Fdate%3D' in (LOG / f"{1:020}.json").read_text()


@pytest.mark.parametrize(
    "line", ["[]", '{"add": 5}', '{"add": {"path": 5}}', '{"remove": {"a": 1}}']
)
def test_a_commit_that_makes_no_sense_is_one_line(cli, filled, line):
    filled(40, (0, 5))
    (LOG / f"{2:020}.json").write_text(line)
    assert "_delta_log" in cli("gaps", "--table", "ct", code=1).line


@pytest.mark.parametrize(
    ("actions", "properties", "interval"),
    [
        (1000, {}, 100),
        (100_000, {}, 400),
        (10**9, {}, 1600),
        (10**9, {"delta.checkpointInterval": "7"}, 7),
    ],
)
def test_a_larger_table_has_rarer_checkpoints(actions, properties, interval):
    due = [v for v in range(1, 3201) if is_checkpoint_due(v, properties, lambda: actions)]
    assert due == list(range(interval, 3201, interval))
