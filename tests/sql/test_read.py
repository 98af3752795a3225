"""`read`."""

import json

import pyarrow as pa
import pytest

import ctingest
from tests.support.aged import aged
from tests.support.tables import keys, rows, write_foreign


def in_order(reader):
    assert isinstance(reader, pa.RecordBatchReader)
    return reader.read_all().sort_by("cert_index").to_pylist()


def test_it_streams_the_stored_columns(filled):
    filled(40)
    assert in_order(ctingest.Client().read(table="ct")) == rows("ct")


def test_it_takes_derived_columns_and_a_time(serve, fill):
    fill(serve(aged((3, 9), (3, 7.01), (3, 6.99), (3, 1))), "ct-table", (0, 12))
    found = in_order(ctingest.Client().read(columns=["key_bits"], since="7d", until="2d"))
    assert [row["cert_index"] for row in found] == [6, 7, 8]
    assert set(found[0]) == {"cert_index", "source_url", "key_bits"}


def test_it_takes_a_log_of_a_file_that_has_several(cli):
    write_foreign("ct-table", [*keys("https://a.example/", [1]), *keys("https://b.example", [2])])
    lines = cli("read", "--log", "a.example", "--columns", "sha1").out.splitlines()
    assert [json.loads(line)["cert_index"] for line in lines] == [1]
    assert "no rows of https://c.example" in cli("read", "--log", "c.example", "-q", code=1).line


@pytest.mark.parametrize(
    ("settings", "says"),
    [({"columns": "key_bits"}, "from as_der"), ({"since": "1d"}, "--since needs seen")],
)
def test_what_the_table_lacks_is_named_before_any_row(cli, log, settings, says):
    cli("run", "--log", log.url, "--from", 0, "--columns", "all_domains")
    with pytest.raises(ctingest.UsageError, match=says):
        ctingest.Client().read(**settings)
