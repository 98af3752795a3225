import json
import sqlite3
from contextlib import closing

from ctingest.testing import SinkContract


class TestSqlite(SinkContract):
    def url(self, folder):
        return f"sqlite:{folder}/ct.db"

    def read(self, url):
        with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db:
            return [
                {"source_url": log, "cert_index": index, "all_domains": json.loads(names)}
                for log, index, names in db.execute("SELECT * FROM entries")
            ]
