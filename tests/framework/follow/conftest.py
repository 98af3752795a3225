import pytest


@pytest.fixture
def follow(spawn):
    def start(*flags, table="ct"):
        where = ("--table", table) if table else ()
        return spawn("follow", *where, "--poll", 0.05, "--commit-every", 0.05, "--json", *flags)

    return start
