"""A set with pages behaves like a plain dict of files, also after it is saved and loaded."""

import random

import pytest

from ctingest import canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink.files.data_file import DataFile, keys_in, path_of
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.summary.storage import SummaryStorage

URLS = ["https://a.example", "https://A.example/", "https://b.example", "https://c.example"]


def random_indexes(rng):
    starts = [rng.randrange(200) for _ in range(rng.choice([1, 1, 3]))]
    return IndexSet.spanning(starts, [start + rng.randrange(1, 20) for start in starts])


def random_file(rng):
    partition = {"seen_date": rng.choice(["2026-05-01", "2026-05-02"])}
    keys = {url: random_indexes(rng) for url in rng.sample(URLS, rng.choice([0, 1, 1, 1, 3]))}
    path = f"seen_date={partition['seen_date']}/part-{rng.getrandbits(64)}.parquet"
    if len(keys) == 1:
        path = path_of(partition, keys, None, 0)
    elif keys and rng.random() < 0.5:
        path = path_of(partition, keys, (rng.randrange(9), 9), 0)
    return DataFile(path, rng.randrange(99), partition, sum(map(len, keys.values())), keys)


@pytest.mark.parametrize("seed", range(8))
def test_it_agrees_with_a_dict(small_pages, seed):
    rng, storage = random.Random(seed), SummaryStorage(locate("ct"), "test")
    files, model, removed = storage.load(), {}, []
    for version in range(40):
        added = [random_file(rng) for _ in range(rng.randrange(5))]
        removed += rng.sample(sorted(model), min(rng.randrange(3), len(model)))
        files.update(added, set(removed[-4:]))
        model = {p: f for p, f in model.items() if p not in removed} | {f.path: f for f in added}
        if rng.random() < 0.3:
            storage.save(files, "id", version, "", in_table=rng.random() < 0.5)
            files = storage.load(next(storage.roots())[0])
        assert {file.path: file for file in files.all()} == model
        assert files.coverage == keys_in(model.values())
        assert (files.count, files.rows) == (len(model), sum(f.rows for f in model.values()))
        assert files.find([*model, *removed]) == model
        log, wanted = canonical_url(rng.choice(URLS)), random_indexes(rng)
        expected = {p for p, f in model.items() if keys_in([f]).get(log, IndexSet.empty()) & wanted}
        assert {file.path for file in files.overlapping({log: wanted})} == expected
    assert len(files.pages) > 5


def test_a_lookup_reads_only_the_page_that_it_needs(small_pages):
    storage, url = SummaryStorage(locate("ct"), "test"), URLS[0]
    spans = [IndexSet.spanning(start, start + 10) for start in range(0, 400, 10)]
    (files := storage.load()).update(
        DataFile(path_of({}, {url: each}, None, 0), 1, {}, 10, {url: each}) for each in spans
    )
    storage.save(files, "id", 0, "", in_table=True)
    files, read = storage.load(next(storage.roots())[0]), []
    files.read_page = lambda name, real=files.read_page: read.append(name) or real(name)
    (file,) = files.overlapping({url: IndexSet.spanning(55, 56)})
    files.update([], [file.path])
    assert (len(read), len(files.pages)) == (1, 19)
