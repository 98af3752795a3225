import random

import pytest

from tests.support.commands import asked
from tests.support.tables import indexes, keys, rows, write_foreign

SIZE = 4096
MISSING = {
    "a random half": random.Random(0).sample(range(SIZE), SIZE // 2),
    "one in fifty": random.Random(1).sample(range(SIZE), SIZE // 50),
    **{f"every {step}th": range(5, SIZE, step) for step in (64, 100, 130, 600)},
}


@pytest.mark.parametrize("page_size", [32, 256, "tiles"])
@pytest.mark.parametrize("pattern", MISSING)
def test_filling_gaps_costs_at_most_half_more_than_their_range(cli, serve, page_size, pattern):
    log = serve(SIZE, tiled=True) if page_size == "tiles" else serve(SIZE, page_size=page_size)
    missing = set(MISSING[pattern])
    span = ("--log", log.url, "--from", min(missing), "--to", max(missing) + 1, "--json")
    cli("run", *span, "--table", "whole")
    whole = len(log.requests)
    log.requests.clear()
    write_foreign("ct", keys(log.url, set(range(SIZE)) - missing))
    result = cli("run", *span, "--table", "ct").json
    assert result["written"] == result["verified"] == len(missing)
    assert len(log.requests) <= 1.5 * whole
    assert indexes("ct") == list(range(SIZE))
    assert {row["cert_index"] for row in rows("ct", "sha1") if row["sha1"] != "foreign"} == missing


def test_what_lies_between_distant_gaps_is_not_fetched(cli, serve):
    log = serve(5000)
    write_foreign("ct-table", keys(log.url, set(range(5000)) - {3, 4900}))
    cli("run")
    assert asked(log) == [3, 4900]
