"""The PostgreSQL sink and the catalog behind PgBouncer in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.commands import free_port, program, wait_until
from tests.support.tables import assert_equals_log


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pooled(postgres):
    """The URL of a pool with a single server connection, which all clients share."""
    server, port = urlsplit(postgres), free_port()
    pgbouncer = shutil.which("pgbouncer", path="/usr/sbin") or program("pgbouncer")
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"{server.username}" "{server.password}"\n')
        Path(folder, "config").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        with subprocess.Popen([pgbouncer, "-q", "config"], cwd=folder, **user) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield postgres.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()


def query(url, text):
    with psycopg.connect(url, autocommit=True) as db:
        return db.execute(text).fetchall()


def test_the_sink_prepares_no_statement(cli, log, pooled, monkeypatch):
    monkeypatch.setattr("ctingest._sink.handle._PLAIN_BATCH_ROWS", 2)
    for stop in (20, 40):
        cli("run", "--log", log.url, "--from", 0, "--to", stop, "--sink", pooled)
    assert query(pooled, "SELECT count(*) FROM ct_entries") == [(40,)]
    assert query(pooled, "SELECT name FROM pg_prepared_statements") == []


def test_the_catalogs_timeouts_do_not_reach_other_clients(cli, log, pooled):
    cli("run", "--log", log.url, "--from", 0, "--catalog", pooled)
    assert_equals_log("ct-table", log)
    for name in ("lock_timeout", "idle_in_transaction_session_timeout"):
        assert query(pooled, f"SHOW {name}") == [("0",)]
