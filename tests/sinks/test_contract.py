"""Our own sinks pass the conformance kit."""

import base64
import json
from datetime import datetime
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

from ctingest.testing import SinkContract


class TestJsonl(SinkContract):
    def url(self, folder):
        return f"jsonl:{folder}/ct.jsonl"

    def read(self, url):
        for row in map(json.loads, Path(url[6:]).read_bytes().splitlines()):
            yield row | {
                "seen": datetime.fromisoformat(row["seen"]),
                "as_der": base64.b64decode(row["as_der"]),
            }


class TestPostgres(SinkContract):
    @pytest.fixture
    def sink_url(self, postgres):
        return postgres

    def read(self, url):
        with psycopg.connect(url, row_factory=dict_row) as db:
            return db.execute("SELECT * FROM ct_entries").fetchall()
