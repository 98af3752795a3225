import subprocess
import sys

PROGRAM = """
import threading
from ctingest_catalog.db.database import Database
from ctingest_catalog.db.url import CatalogUrl

db, has_begun = Database(CatalogUrl.parse("duckdb:///catalog.db")), threading.Event()
db.create()

def mirror():
    while True:
        with db.reading():
            has_begun.set()
            for _ in range(100):
                db.rows("SELECT count(*) FROM range(100000)")

threading.Thread(target=mirror, daemon=True).start()
has_begun.wait()
"""


def test_a_process_exits_cleanly_while_a_thread_uses_the_catalog():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
