import time

import pytest


@pytest.fixture
def clock(monkeypatch):
    """`clock(days)` sets the clock that far ahead."""
    real = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: real() + days * 86_400)


@pytest.fixture
def listed(cli):
    return lambda *flags: cli("watch", "--json", *(flags or ["--list"])).json["alerts"]


@pytest.fixture
def follow(spawn, watchlist, hook):
    def start(log, *flags):
        words = "--log", log.url, "--from", 0, "--poll", 0.05, "--commit-every", 0
        return spawn("follow", *words, "--watchlist", "list", "--notify", hook.url, *flags)

    return start
