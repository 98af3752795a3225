"""`run` and `follow` start at the same index."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ctingest import Client
from tests.support.aged import aged
from tests.support.commands import wait_until
from tests.support.tables import indexes, stored


@pytest.mark.parametrize("start", [{"since": "10d"}, {"last": 5}, {"from_": 3}], ids=str)
def test_run_and_follow_start_alike(serve, start):
    client = Client(log=serve(aged((3, 30), (5, 2))).url, **start)
    client.run(table="run")
    with ThreadPoolExecutor() as pool:
        following = pool.submit(client.follow, table="follow", poll=0.05, commit_every=0)
        try:
            wait_until(lambda: stored("follow") >= 5)
        finally:
            client.interrupt()
        following.result()
    assert indexes("run") == indexes("follow") == [3, 4, 5, 6, 7]
    if "since" in start:
        assert Client(table="follow").search("*", since="9d").complete
