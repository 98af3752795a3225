import base64
import json
import shutil
import time
from types import SimpleNamespace

import pytest

from ctingest_demo.server import Reply
from tests.support.aged import DAY


@pytest.fixture
def growing(serve):
    """A log of some days whose timestamps say that it takes so many entries a day."""

    def make(per_day, *, days=400, age_of=None):
        log = serve(1, first=per_day * days)
        leaf = log.entries[0].leaf
        age_of = age_of or (lambda distance: distance / per_day * DAY)

        def answer(request, _):
            if request.kind != "entries":
                return None
            logged = time.time() - age_of(log.size - request.indexes.start)
            dated = leaf[:2] + round(max(logged, 0) * 1000).to_bytes(8) + leaf[10:]
            entry = {"leaf_input": base64.b64encode(dated).decode(), "extra_data": "AAAA"}
            return Reply(json.dumps({"entries": [entry]}).encode())

        log.fault = answer
        return log

    return make


@pytest.fixture
def free(monkeypatch):
    """Set the free space of every disk, for commands in this process."""
    return lambda size: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=int(size))
    )


@pytest.fixture
def doctor(cli):
    """Run it, and return its JSON with `failed`, which has the failed checks by name."""

    def run(*words):
        result = cli("doctor", "--json", *words, code=None)
        found = SimpleNamespace(**result.json)
        assert all(check.keys() == {"name", "ok", "detail", "remedy"} for check in found.checks)
        found.failed = {c["name"]: SimpleNamespace(**c) for c in found.checks if not c["ok"]}
        found.passed = {check["name"] for check in found.checks if check["ok"]}
        assert all(check.remedy for check in found.failed.values())
        assert result.code == (1 if found.failed else 0), result
        return found

    return run
