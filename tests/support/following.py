"""Driving a follower that runs as a process of its own."""

import json
import signal
from pathlib import Path

from tests.support.commands import Result, wait_until


def stop(process, code=0, how=signal.SIGTERM):
    process.send_signal(how)
    result = Result.of(process)
    assert result.code == code, result
    return result


def polled(log, times=2):
    """Wait until the follower has asked for the head some more times."""

    def heads():
        return sum(request.kind == "head" for request in log.requests)

    before = heads()
    wait_until(lambda: heads() >= before + times + 1)


def write_list(*logs, retired=()):
    """Replace list.json in one step, since a follower may be reading it."""

    def element(log):
        state = {"retired": {"timestamp": "2100-01-01T00:00:00Z"}}
        return log.listing() | ({"state": state} if log in retired else {})

    kinds = {"logs": False, "tiled_logs": True}
    operator = {
        kind: [element(log) for log in (*logs, *retired) if log.tiled == tiled]
        for kind, tiled in kinds.items()
    }
    Path("list.new").write_text(json.dumps({"operators": [{"name": "Loopback", **operator}]}))
    Path("list.new").rename("list.json")
