"""Reading a table with ClickHouse, which shares no code with ctingest."""

import subprocess
import sys
from pathlib import Path

CHDB = """
import chdb, sys
query = f"SELECT cert_index FROM deltaLakeLocal('{sys.argv[1]}') WHERE {sys.argv[2]}"
print(chdb.query(query, "TSV").data())
"""


def chdb_indexes(table, where="true"):
    command = [sys.executable, "-c", CHDB, Path(table).resolve(), where]
    return sorted(map(int, subprocess.check_output(command, text=True).split()))
