"""Whose progress an alerts file is, and who can read it."""

import hashlib
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ctingest import Client
from ctingest_demo.tree import Tree
from ctingest_watch.store.database import AlertsFile
from tests.support.named import entry
from tests.support.tables import EARLIER_NAMES

ALERTS = Path("ct-table/_ctingest/alerts.sqlite")


def rewrite(log, *names):
    log.entries = [entry(name) for name in names]
    log.tree = Tree(each.leaf for each in log.entries)


def test_a_second_list_with_another_channel_is_refused(store, watch, cli, receive):
    first, second = receive(), receive()
    store("www.corp.test")
    Path("other").write_text("www.corp.test")
    watch("--notify", first.url)
    words = "watch", "--watchlist", "other", "--notify", second.url
    assert f"belongs to the watch list {Path('list').resolve()};" in cli(*words, code=2).line
    cli(*words, "--alerts", "other.sqlite")
    watch("--notify", first.url)
    assert first.names() == second.names() == ["www.corp.test"]


def test_a_list_can_be_moved_edited_and_given_another_channel(store, watch, cli, receive):
    first, second = receive(), receive()
    store("corp.test", "b.test")
    watch("--notify", first.url)
    Path("list").rename("moved").write_text(".corp.test\nb.test")
    cli("watch", "--watchlist", "moved", "--notify", second.url)
    assert (first.names(), second.names()) == (["corp.test"], ["b.test"])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("columns", ["all", EARLIER_NAMES])
def test_a_new_history_in_another_table_is_checked_afresh(
    store, matched, make_version_1, columns, version
):
    log = store("kept.corp.test", "old.corp.test", "a.test", columns=columns)
    assert matched("--alerts", "file") == ["kept.corp.test", "old.corp.test"]
    if version == 1:
        make_version_1("file")
    rewrite(log, "kept.corp.test", "1.corp.test", "2.corp.test")
    Client().run(log=log.url, from_=0, table="second", columns=columns)
    assert matched("--alerts", "file", "--table", "second") == ["1.corp.test", "2.corp.test"]
    assert matched("--alerts", "file") == []


def test_an_alert_that_version_1_knew_by_its_position_hides_no_other(
    store, matched, make_version_1
):
    log = store("kept.corp.test", "old.corp.test", columns=EARLIER_NAMES)
    matched("--alerts", "file")
    make_version_1("file")
    with closing(sqlite3.connect("file")) as db, db:
        for index in range(2):
            earlier = hashlib.sha256(f"{log.url} {index}".encode()).hexdigest()
            db.execute("UPDATE alerts SET id = ? WHERE body ->> 'cert_index' = ?", (earlier, index))
    rewrite(log, "kept.corp.test", "new.corp.test")
    Client().run(log=log.url, from_=0, table="second", columns=EARLIER_NAMES)
    assert matched("--alerts", "file", "--table", "second") == ["new.corp.test"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("path", ["file", "ct-table/_ctingest/alerts.sqlite"])
def test_a_copy_of_the_table_is_not_checked_again(store, watch, make_version_1, path, version):
    store("corp.test")
    watch("--alerts", path)
    if version == 1:
        make_version_1(path)
    shutil.copytree("ct-table", "copy")
    result = watch("--alerts", path.replace("ct-table", "copy"), "--table", "copy")
    assert result.out == ""
    assert "afresh" not in result.err


def test_a_copy_that_lacks_the_file_takes_that_of_its_original(store, matched):
    store("corp.test")
    matched()
    store("new.corp.test")
    shutil.copytree("ct-table", "copy", ignore=shutil.ignore_patterns("alerts.sqlite*"))
    assert matched("--table", "copy") == matched() == ["new.corp.test"]


def test_a_lost_file_is_mentioned_and_loses_no_alert(store, watch):
    store("corp.test")
    first = watch().out
    ALERTS.unlink()
    again = watch()
    assert again.out == first != ""
    assert "is gone, so unexpired certificates alert again" in again.err


@pytest.mark.parametrize("is_old", [False, True])
def test_only_its_owner_can_read_it(store, watch, script, is_old):
    def modes():
        return {p.name: p.stat().st_mode & 0o777 for p in ALERTS.parent.glob("alerts.sqlite*")}

    store("corp.test")
    if is_old:
        watch()
        for name in modes():
            os.chmod(ALERTS.with_name(name), 0o644)
        store("new.corp.test")
    watch("--notify", script(f"stat -c %a {ALERTS}* > modes"))
    assert Path("modes").read_text().split() == ["600"] * 4


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_alerts_are_printed_as_they_are_read(store, watch, cli, monkeypatch, flags):
    store(*(f"{number}.corp.test" for number in range(200)))
    query, sizes = AlertsFile.query, []

    def counting(*arguments):
        sizes.append(len(rows := query(*arguments)))
        return rows

    monkeypatch.setattr(AlertsFile, "query", counting)
    for result in (watch(*flags), cli("watch", "--list", *flags)):
        assert result.out.count("Certificate for") == 200
    assert max(sizes) < 100
    assert "Certificate for" not in watch(*flags).out


def test_two_lists_do_not_share_standard_output(store, watch, cli):
    store("www.corp.test")
    Path("other").write_text("www.corp.test")
    watch()
    assert "belongs to the watch list" in cli("watch", "--watchlist", "other", code=2).line


def test_a_path_that_is_reused_for_another_list_and_channel_is_refused(
    store, watch, watchlist, receive
):
    store("www.corp.test")
    watch("--notify", receive().url)
    watchlist("www.corp.test")
    assert "one at a time" in watch("--notify", receive().url, code=2).line
