from pathlib import Path

from tests.support.commands import wait_until

REPORTER = """
    @ctingest.hookimpl
    def ctingest_consumers():
        import pathlib, pyarrow

        pathlib.Path("draft").write_text(pyarrow.default_memory_pool().backend_name)
        pathlib.Path("draft").rename("pool")
"""


def test_arrow_shares_the_followers_heap(follow, install, log):
    install("reporter", REPORTER)
    follow("--log", log.url)
    wait_until(Path("pool").exists)
    assert Path("pool").read_text() == "system"
