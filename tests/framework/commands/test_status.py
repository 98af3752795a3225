from ctingest._commands.status import bar
from ctingest.coverage import IndexSet


def test_status_gives_each_logs_figures_and_shows_where_the_holes_are(cli, serve, fill):
    log, new = serve(100), serve(7)
    fill(log, "ct-table", (20, 40), (60, 80))
    (figures,) = cli("status", "--json").json["logs"]
    assert figures.items() >= {"tree_size": 100, "stored": 40, "missing": 20, "lag": 20}.items()
    cells = cli("status").out.split("|")[1]
    assert [cells[len(cells) * eighth // 8] for eighth in (1, 3, 5, 7)] == ["█", " ", "█", "·"]
    assert cli("status", "--log", new.url, "--json").json["logs"][0]["lag"] == 7


def test_a_log_that_is_down_still_has_its_rows_shown(cli, log, fill):
    fill(log, "ct-table", (0, 10))
    log.server.close()
    assert "size unknown, stored 10" in cli("status", "--retry-for", 0, code=1).out


def test_one_missing_entry_in_billions_shows():
    assert bar(IndexSet.spanning([0, 2**31 + 1], [2**31, 2**32]), 2**32, 4) == "██▒█"


def test_the_bar_falls_back_to_ascii(spawn, filled, monkeypatch):
    filled(40, (0, 20))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "#." in spawn("status", "--table", "ct").communicate()[0]
