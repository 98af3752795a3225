from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psycopg
import pyarrow as pa
import pytest

from ctingest import Client, Error, FatalError
from ctingest_sinks.postgres import PostgresSink
from tests.support.commands import asked, contents, free_port, wait_until
from tests.support.tables import keys, write_foreign


def query(url, text):
    with psycopg.connect(url) as db:
        cursor = db.execute(text)
        return cursor.fetchall() if cursor.description else None


def run(log, url, *flags):
    return ("run", "--log", log.url, "--from", 0, "--sink", url, "--json", *flags)


def test_rows_deleted_from_the_database_are_gaps_and_no_password_shows(cli, log, postgres):
    first = cli(*run(log, postgres, "-v"))
    query(postgres, "DELETE FROM ct_entries WHERE cert_index BETWEEN 5 AND 9")
    log.requests.clear()
    cli("run", "--sink", postgres)
    assert asked(log) == [5, 6, 7, 8, 9]
    assert query(postgres, "SELECT count(*), count(DISTINCT cert_index) FROM ct_entries") == [
        (40, 40)
    ]
    assert "must-not-show" not in first.out + first.err + str(contents())


def test_a_table_can_be_named_and_thinned(cli, log, postgres):
    url = postgres + "?table=my%22%20names&application_name=ct"
    cli(*run(log, url, "--columns", "all_domains", "--to", 5))
    assert len(query(postgres, 'SELECT * FROM "my"" names"')[0]) == 3
    assert "lacks update_type" in cli(*run(log, url), code=1).line


def test_a_table_that_lacks_derived_columns_of_a_set_still_takes_it(cli, log, postgres):
    cli(*run(log, postgres, "--columns", "names", "--to", 5))
    query(postgres, "ALTER TABLE ct_entries DROP tbs_sha256, DROP key_bits")
    said = cli(*run(log, postgres, "--columns", "names")).err
    assert said.count("was created without tbs_sha256, key_bits, which") == 1
    assert query(postgres, "SELECT count(key_algorithm) FROM ct_entries") == [(40,)]
    refused = cli(*run(log, postgres, "--columns", "names,key_bits", "-q"), code=1)
    assert "lacks key_bits" in refused.line


def test_a_lost_connection_is_made_again(cli, log, postgres):
    others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"

    def cut(request, _):
        if request.kind == "entries":
            assert query(postgres, f"SELECT pg_terminate_backend(pid) FROM {others}")

    log.fault = cut
    assert cli(*run(log, postgres)).json["written"] == 40


def test_a_zero_byte_in_another_programs_row_is_escaped(cli, postgres):
    write_foreign("ct-table", keys("https://ct.example", [1]), mark="a\0b")
    cli("export", "--sink", postgres)
    assert query(postgres, "SELECT sha1, all_domains FROM ct_entries") == [("a\\x00b", ["a\\x00b"])]


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@127.0.0.1:{}/db",
        "me@corp:hunter2@127.0.0.1:{0}/db?host=127.0.0.1&port={0}",
        "127.0.0.1:{}/db?password=hunter2",
        "me:hunter2%zz@127.0.0.1:{}",
    ],
)
def test_a_server_that_cannot_be_reached_is_one_line(cli, log, url):
    result = cli(*run(log, "postgresql://" + url.format(free_port())), code=1)
    assert "cannot connect to postgresql://" in result.line
    assert "hunter2" not in result.out + result.err
    assert not log.requests


def test_follow_reads_the_tables_keys_once(log, postgres, monkeypatch):
    calls, coverage = [], PostgresSink.coverage
    monkeypatch.setattr(PostgresSink, "coverage", lambda self: calls.append(1) or coverage(self))
    monkeypatch.setattr("ctingest.SinkHints.coverage_interval", lambda self: 0.05)
    ct = Client(sink=postgres)
    with ThreadPoolExecutor() as pool:
        following = pool.submit(ct.follow, log=log.url, from_=0, poll=0.05, list_every=0.05)
        try:
            wait_until(lambda: sum(request.kind == "head" for request in log.requests) > 15)
        finally:
            ct.interrupt()
        assert following.result().written == 40
    assert len(calls) == 1


@pytest.mark.parametrize("password", ["hunter2/second", "hunter2@second"])
def test_a_password_that_libpq_would_split_is_refused_unseen(cli, log, password):
    place = f"127.0.0.1/db?hostaddr=127.0.0.1&port={free_port()}"
    result = cli(*run(log, f"postgresql://localhost:{password}@{place}"), code=2)
    assert "%2F and %40" in result.line
    assert not any(part in result.out + result.err for part in ("hunter2", "second"))


def test_a_server_that_is_read_only_for_a_while_is_waited_for(cli, log, postgres, postgres_server):
    alter = partial(query, f"{postgres_server}/postgres")
    database = f"ALTER DATABASE {postgres.rpartition('/')[2]}"
    alter(f"{database} SET default_transaction_read_only = on")

    def promote(request, _):
        """It only affects later connections, as when a name is moved to another server."""
        if request.kind == "entries":
            alter(f"{database} RESET default_transaction_read_only")

    log.fault = promote
    assert cli(*run(log, postgres)).json["written"] == 40


def test_a_missing_permission_may_pass(postgres):
    user = postgres.rpartition("/")[2]
    query(postgres, f"CREATE USER {user} PASSWORD 'secret'")
    query(postgres, "REVOKE CREATE ON SCHEMA public FROM public")
    rows = pa.table({"source_url": ["https://ct.example"], "cert_index": [0]})
    sink = PostgresSink(f"{postgres}?user={user}&password=secret", rows.schema)
    with closing(sink):
        with pytest.raises(Error, match="permission denied") as caught:
            sink.write(rows)
        assert not isinstance(caught.value, FatalError)
        query(postgres, f"GRANT CREATE ON SCHEMA public TO {user}")
        sink.write(rows)
    assert query(postgres, "SELECT count(*) FROM ct_entries") == [(1,)]
