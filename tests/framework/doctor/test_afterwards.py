import re
import shlex
import socket
from pathlib import Path

from tests.support.commands import contents, free_port, wait_until
from tests.support.following import stop
from tests.support.forks import rewrite_history
from tests.support.named import entry

QUICK = "--poll", 0.05, "--commit-every", 0


def apply_remedy(cli, check):
    cli(*shlex.split(re.search("`ctingest (.*?)`", check.remedy)[1]))


def test_a_follower_is_well_until_it_stops(serve, spawn, doctor):
    log = serve(60)
    log.size = 40
    Path("list.txt").write_text(".nowhere.test\n")
    flags = "--log", log.url, "--from", 0, "--watchlist", "list.txt", "--also", "jsonl:r.jsonl"
    follower = spawn("follow", *flags, *QUICK)
    wait_until(lambda: doctor(*flags).logs[0]["stored"] == 40)
    found = doctor(*flags)
    assert found.failed == {}
    assert {"follower", "held", "gaps", "lag", "replica", "alerts"} <= found.passed
    assert doctor().failed == {}
    stop(follower)
    log.size = 60
    before = contents()
    found = doctor(*flags)
    assert found.failed.keys() == {"follower", "lag"}
    assert found.logs[0]["lag"] == 20
    assert contents() == before


def test_the_remedies_fill_a_gap_and_a_lag(filled, doctor, cli):
    filled(40, (0, 10), (25, 35))
    Path("ctingest.toml").write_text('[follow]\ntable = "ct"\n')
    gaps = doctor().failed["gaps"]
    assert gaps.detail.startswith("15 entries")
    apply_remedy(cli, gaps)
    apply_remedy(cli, doctor().failed["lag"])
    assert doctor().failed == {}


def test_a_selected_log_that_is_not_held(filled, serve, doctor):
    held, other, empty = filled(40), serve(5), serve(0)
    found = doctor("--table", "ct", "--log", held.url, "--log", other.url, "--log", empty.url)
    assert found.failed.keys() == {"held"}
    assert found.failed["held"].detail.endswith(f"1 selected log: {other.url}")


def test_a_stale_or_damaged_index(filled, doctor, cli):
    filled(40, (0, 30))
    cli("index", "--table", "ct")
    cli("run", "--table", "ct", "--from", 0, "--to", 40)
    assert "lacks 10 rows" in doctor("--table", "ct").failed["index"].detail
    cli("index", "--table", "ct")
    assert doctor("--table", "ct").failed == {}
    next(p for p in Path("ct/_ctingest/index").iterdir() if p.name != "manifest").unlink()
    index = doctor("--table", "ct").failed["index"]
    assert "damaged" in index.detail
    apply_remedy(cli, index)
    assert doctor("--table", "ct").failed == {}


def test_a_replica_that_nothing_feeds(filled, doctor, cli):
    filled(40, (0, 30))
    cli("run", "--table", "ct", "--from", 0, "--to", 35, "--also", "jsonl:r.jsonl")
    cli("run", "--table", "ct", "--from", 0, "--to", 40)
    replica = doctor("--table", "ct").failed["replica"]
    assert replica.detail == "`jsonl:r.jsonl` lacks 5 rows"
    apply_remedy(cli, replica)
    assert doctor("--table", "ct").failed == {}


def test_alerts_that_were_not_delivered(serve, fill, doctor, cli):
    fill(serve([entry("a.corp.test")]), "ct", (0, 1))
    Path("list.txt").write_text(".corp.test\n")
    flags = "--table", "ct", "--watchlist", "list.txt"
    down = "--notify", f"http://127.0.0.1:{free_port()}/hook"
    cli("watch", *flags, *down, "--retry-for", 0, code=1)
    assert "channel 1 (http)" in doctor(*flags, *down).failed["alerts"].detail
    assert doctor("--table", "ct").failed.keys() == {"alerts"}
    cli("watch", *flags)
    assert doctor(*flags).failed == {}


def test_a_forked_log_fails_and_leaves_no_evidence(log, fill, doctor):
    fill(log, "ct", (0, 40))
    rewrite_history(log)
    before = contents()
    assert "cannot both be true" in doctor("--table", "ct").failed["log"].detail
    assert contents() == before


def test_other_columns_than_the_table_has(filled, doctor):
    log = filled(40)
    found = doctor("--table", "ct", "--log", log.url, "--columns", "names")
    assert "--columns differs" in found.failed["storage"].detail


def test_the_port_of_the_server(log, doctor, spawn):
    with socket.create_server(("127.0.0.1", 0)) as other:
        flags = "--log", log.url, "--listen", other.getsockname()[1]
        assert doctor(*flags).failed.keys() == {"server"}
    assert "server" in doctor(*flags).passed
    assert "--token" in doctor("--log", log.url, "--listen", "0.0.0.0:1").failed["server"].remedy
    spawn("follow", "--log", log.url)
    wait_until(lambda: "nothing listens" in str(doctor(*flags).failed))
