"""Searches by the index and by a scan, on disk and on S3, and ClickHouse on the same rows."""

import argparse
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from chdb.session import Session

from benchmarks.support.measure import ctingest, machine, report
from benchmarks.support.names import LARGE_DOMAIN, Names
from benchmarks.support.names_table import write_names_table
from benchmarks.support.tables import fetch, kept, live_bytes, optimize
from benchmarks.support.traffic import Traffic
from ctingest import Client
from ctingest_delta_sink.storage.factory import locate
from tests.delta_sink.storage.s3_proxy import S3Proxy
from tests.support.commands import status_of, wait_until

_LOOKUPS = 41


def median_seconds(work: Callable[..., object], arguments: Iterable[object]) -> float:
    times = []
    for argument in arguments:
        began = time.perf_counter()
        work(argument)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def build(table: Path, rows: int) -> tuple[float, float]:
    """Returns the CPU seconds, and the index's share of the table's size."""
    ctingest("index", "--drop", "--table", table)
    cost, data = ctingest("index", "--table", table), live_bytes(table)
    size = size_of(table / "_ctingest/index")
    print(
        f"{table.name}: table {data / rows:.1f} and index {size / rows:.1f} bytes a row; built in "
        f"{cost.wall:.0f} s, {cost.cpu / rows * 1e6:.1f} µs of CPU a row"
    )
    report("  GB to build it", cost.peak / 1e9, most=1)
    return cost.cpu, size / data


def with_few_rows(ct: Client, patterns: Iterable[str]) -> list[str]:
    chosen = [each for each in patterns if 0 < len(ct.search(each).rows) <= 10][:_LOOKUPS]
    assert len(chosen) == _LOOKUPS
    return chosen


def lookups(ct: Client, what: str, patterns: list[str]) -> float:
    """Each pattern has been looked up once, so files are in the page cache, as for the scan."""
    indexed = median_seconds(ct.search, patterns)
    scanned = median_seconds(lambda each: ct.search(each, no_index=True), patterns[:3])
    assert ct.search(patterns[0]).rows == ct.search(patterns[0], no_index=True).rows
    report(f"{what}, ms", indexed * 1000, most=50)
    report(f"  times quicker than a scan of {scanned:.2f} s", scanned / indexed, least=20)
    return indexed


def first_names(names: Names, rows: int, count: int) -> list[str]:
    # A certificate has about 6 rows, and one in 50 may be under the large domain.
    numbers = np.random.default_rng(0).integers(0, rows // 7, 2 * count)
    return [each[0] for each in names.of(numbers[numbers % 50 > 1]).to_pylist()][:count]


def large_searches(table: Path, patterns: list[str]) -> None:
    ct, domain = Client(table=table), f".{LARGE_DOMAIN}"
    rows, names = len(ct.search(domain).rows), ct.search(domain, format="names").names
    assert ct.search(domain, limit=50).rows == ct.search(domain, limit=50, no_index=True).rows
    assert names == ct.search(domain, format="names", no_index=True).names
    newest = median_seconds(lambda _: ct.search(domain, limit=50), range(5))
    report(f"the newest 50 of {rows:,} rows, s", newest, most=0.5)
    listing = median_seconds(lambda _: ct.search(domain, format="names"), range(5))
    report(f"all their {len(names):,} names, s", listing, most=1)
    scan = median_seconds(lambda each: ct.search(each, no_index=True), patterns[:3])
    for flags in ({}, {"no_index": True}, {"format": "names"}):
        many = median_seconds(lambda each, flags=flags: ct.search(each, **flags), [patterns] * 3)
        report(f"1,000 domains {flags or ''}, {many:.2f} s, in scans for one", many / scan, most=1)
    indexed = median_seconds(ct.search, ["*paypal*"] * 3)
    scanned = median_seconds(lambda each: ct.search(each, no_index=True), ["*paypal*"] * 3)
    report(f"*paypal* in {indexed:.2f} s, as a share of its scan", indexed / scanned, most=1)
    for words in (["*", "--limit", 1], [".de", "--limit", 1], [".de", "--format", "names"]):
        cost = ctingest("search", *words, "--table", table)
        report(
            f"GB for search {' '.join(map(str, words))} ({cost.wall:.0f} s)",
            cost.peak / 1e9,
            most=1,
        )
    print(
        f"one lookup as a command: {ctingest('search', patterns[0], '--table', table).wall:.2f} s"
    )


def clickhouse(table: Path, rows: int, exact: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, Session(folder) as db:
        began = time.perf_counter()
        db.query(
            "CREATE TABLE ct ENGINE = MergeTree ORDER BY reversed AS"
            " SELECT reverse(assumeNotNull(arrayJoin(all_domains))) AS reversed, *"
            f" FROM file('{table}/seen_date=*/*.parquet')"
        )
        db.query("OPTIMIZE TABLE ct FINAL")
        seconds = time.perf_counter() - began
        size = int(str(db.query("SELECT sum(bytes_on_disk) FROM system.parts WHERE active", "CSV")))
        print(
            f"ClickHouse: {size / rows:.1f} bytes a row, with the rows; loaded in {seconds:.0f} s"
        )

        def select(condition: str, end: str = "", what: str = "*") -> object:
            return db.query(f"SELECT {what} FROM ct WHERE {condition} {end}", "Arrow").bytes()

        equal = [f"reversed = '{name[::-1]}'" for name in exact]
        below = f"startsWith(reversed, '{LARGE_DOMAIN[::-1]}.')"
        newest = "ORDER BY seen DESC LIMIT 1 BY source_url, cert_index LIMIT 50"
        for what, arguments in {
            "an exact name": [(each,) for each in equal],
            "the newest 50": [(below, newest)] * 5,
            "all names": [(below, "ORDER BY 1", "DISTINCT reverse(reversed)")] * 5,
            "*paypal*": [("position(reversed, 'lapyap') > 0",)] * 3,
        }.items():
            print(
                f"  {what}: {median_seconds(lambda each: select(*each), arguments) * 1000:.0f} ms"
            )


@contextmanager
def minio() -> Iterator[S3Proxy]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as data:
        Path(data, "bench").mkdir()
        settings = {"MINIO_ROOT_USER": "bench", "MINIO_ROOT_PASSWORD": "bench-secret", "HOME": data}
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        command = ["minio", "server", data, "--address", address, "--quiet"]
        with subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.DEVNULL
        ) as server:
            try:
                wait_until(lambda: status_of(f"http://{address}/minio/health/cluster") == 200)
                proxy = S3Proxy(f"http://{address}")
                os.environ.update(AWS_ENDPOINT_URL=proxy.url, AWS_REGION="us-east-1")
                os.environ.update(AWS_ACCESS_KEY_ID="bench", AWS_SECRET_ACCESS_KEY="bench-secret")
                os.environ.update(AWS_EC2_METADATA_DISABLED="true")
                yield proxy
            finally:
                server.kill()


def on_s3(table: Path, patterns: list[str]) -> None:
    with minio() as proxy:
        store, requests = locate("s3://bench/ct"), []
        for path in (path for path in table.rglob("*") if path.is_file()):
            store.publish(str(path.relative_to(table)), path.read_bytes())
        proxy.fault = lambda request: requests.append((request.path, request.headers["Range"]))
        counts, shares, size = [], [], size_of(table / "_ctingest/index")
        for pattern in patterns[:9]:
            requests.clear()
            ctingest("search", pattern, "--table", store)
            ranges = [
                re.findall(r"\d+", each) for path, each in requests if each and "/index/" in path
            ]
            read = sum(int(last) + 1 - int(first) for first, last in ranges)
            counts.append(len(requests))
            shares.append((read + (table / "_ctingest/index/manifest").stat().st_size) / size)
        report(
            f"requests to S3 for a lookup (the median is {statistics.median(counts)})",
            max(counts),
            most=50,
        )
        report("  percent of the index that it reads", 100 * max(shares), most=1)


def of_names(folder: Path, names: Names, rows: int) -> None:
    seconds = []
    for count in (rows // 10, rows):
        if not (table := folder / f"names-{count}").exists():
            write_names_table(table, count, names)
        build(table, count)
        ct, chosen = Client(table=table), first_names(names, count, 1000)
        exact, domains = with_few_rows(ct, chosen[:80]), [f".{name}" for name in chosen]
        seconds.append(
            [
                lookups(ct, "an exact name", exact),
                lookups(ct, "a domain", with_few_rows(ct, domains[80:160])),
            ]
        )
    report(
        "the time at ten times the rows", max(b / a for a, b in zip(*seconds, strict=True)), most=2
    )
    large_searches(table, domains)
    on_s3(table, exact)
    clickhouse(table, rows, exact)


def of_hashes(folder: Path, path: Path, rows: int) -> None:
    table, names = folder / f"full-{rows}", Names(path)
    fetched = kept(table, partial(fetch, Traffic(rows, folder=folder, names=path)))
    optimize(table)
    cpu, share = build(table, rows)
    report("  percent of the table", 100 * share, most=8)
    report("  CPU, as a share of the fetch's", cpu / fetched.cpu, most=0.5)
    ct = Client(table=table)
    chosen = with_few_rows(ct, first_names(names, rows, 80))
    lookups(ct, "an exact name", chosen)
    hashes = [ct.search(name).rows["sha256"][0].as_py() for name in chosen]
    lookups(ct, "a hash as a pattern", hashes)
    report(
        "a hash by --sha256, ms",
        1000 * median_seconds(lambda h: ct.search(sha256=h), hashes),
        most=50,
    )
    cost = ctingest("search", "*", "--unique", "--limit", 1, "--table", table)
    report(f"GB for search * --unique ({cost.wall:.0f} s)", cost.peak / 1e9, most=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="real names, one on each line, in gzip")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--folder", type=Path, help="keep the tables here, for another run")
    parser.add_argument("--only", choices=("names", "hashes"))
    flags = parser.parse_args()
    print(machine(), flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder, names = (flags.folder or Path(temporary)).absolute(), Names(flags.names)
        if flags.only != "hashes":
            of_names(folder, names, flags.rows)
        if flags.only != "names":
            of_hashes(folder, flags.names, flags.rows // 10)


if __name__ == "__main__":
    main()
