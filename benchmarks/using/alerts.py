"""How well lookalikes are found, what a watch list and its inventory cost, and alerts' delay."""

import argparse
import random
import re
import statistics
import string
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from benchmarks.follow import FIRST, Load, entries_a_cpu_second, following, full_load, side_by_side
from benchmarks.support.measure import Cost, ctingest, machine, report
from benchmarks.support.names import LARGE_DOMAIN, Names, read_names
from benchmarks.support.names_table import write_names_table
from benchmarks.support.tables import kept
from benchmarks.support.traffic import FOLDER, WATCHED_DOMAIN
from benchmarks.using.index import first_names, median_seconds
from ctingest import Client
from ctingest_certificates.patterns.lookalikes.brands import split_suffix
from ctingest_certificates.patterns.names import to_ascii
from ctingest_demo.certificates import make_entry
from ctingest_demo.log import LoopbackLog
from ctingest_watch.certificate import Certificate
from ctingest_watch.rules.matcher import Matcher
from tests.support.receiver import Receiver

DOMAINS = ["paypal.com", "google.com", "netflix.com", "coinbase.com", "barclays.co.uk"]

# Chosen by eye, and not from the data that the product uses.
_GLYPHS = {
    "a": "àáäåąɑα\u0430",
    "b": "ḃḅɓ\u044c",
    "c": "çćč\u0441\u03f2",
    "e": "èéëęė\u0435",
    "f": "ḟƒ",
    "g": "ğġ\u0261q9",
    "i": "1lìíï\u0131\u0456",
    "l": "1iłļ\u04cf",
    "n": "ñńņ\u0578",
    "o": "0òóöø\u043e\u03bf",
    "p": "ṗ\u0440\u03c1",
    "r": "ŕř\u0433",
    "s": "5śš\u0455",
    "t": "ţť\u0442",
    "x": "\u0445\u03c7",
    "y": "ýÿ\u0443",
}
_WORDS = ["login", "secure", "my", "account", "verify", "support", "app", "id"]
_SUFFIXES = ["net", "org", "xyz", "top", "co", "com.br", "de", "app", "pages.dev"]


def imitations(domain: str, rng: random.Random) -> Iterator[tuple[str, str]]:
    """One for each technique."""
    brand, _, suffix = domain.partition(".")
    at, letter = rng.randrange(1, len(brand)), rng.choice(string.ascii_lowercase)
    head, tail, word = brand[:at], brand[at:], rng.choice(_WORDS)

    def with_glyphs(count: int) -> str:
        chosen = rng.sample([n for n, c in enumerate(brand) if c in _GLYPHS], count)
        return "".join(rng.choice(_GLYPHS[c]) if n in chosen else c for n, c in enumerate(brand))

    labels = {
        "a letter added": head + letter + tail,
        "a letter dropped": head + tail[1:],
        "a letter changed": head + letter + tail[1:],
        "letters swapped": head[:-1] + tail[0] + head[-1] + tail[1:],
        "a hyphen": f"{head}-{tail}",
        "a dot": f"{head}.{tail}",
        "one similar character": with_glyphs(1),
        "two similar characters": with_glyphs(2),
        "a word added": rng.choice(["{0}-{1}", "{1}-{0}", "{0}{1}", "{1}{0}"]).format(brand, word),
    }
    for technique, label in labels.items():
        if label != brand:
            yield technique, f"{label}.{rng.choice([suffix, rng.choice(_SUFFIXES)])}"
    yield "another suffix", f"{brand}.{rng.choice(_SUFFIXES)}"
    yield "as a subdomain", f"{domain}.{word}-{letter}.{rng.choice(_SUFFIXES)}"


def alerting(matcher: Matcher, names: Sequence[str]) -> dict[str, str]:
    """The names that give an alert, by the filter and then the rules, each with its rule."""
    (term,) = matcher.terms
    hits = term(pa.array([[name] for name in names]))
    chosen = [name for name, is_hit in zip(names, hits, strict=True) if is_hit]
    found = (matcher.matches(Certificate("", 0, all_domains=[name])) for name in chosen)
    return {match.name: match.rule for matches in found for match in matches}


def accuracy(path: Path, seconds: int) -> None:
    names = read_names(path)
    rng, matcher = random.Random(0), Matcher([f"~{domain}" for domain in DOMAINS])
    pairs = (pair for domain in DOMAINS * 200 for pair in imitations(domain, rng))
    made = {to_ascii(name): technique for technique, name in pairs}
    found = alerting(matcher, list(made))
    hits = Counter(made[name] for name in found)
    for technique, count in Counter(made.values()).items():
        print(f"  {technique}: {hits[technique]:,} of {count:,}")
    report(f"percent found of {len(made):,} lookalikes", 100 * len(found) / len(made), least=95)
    found = alerting(matcher, names)
    print(f"{len(found)} of {len(names):,} real names alert: {dict(Counter(found.values()))}")
    print(" ", *sorted({_domain_of(name) for name in found}))
    # Nobody imitates these, so any alert counts as false.
    others = sorted({_domain_of(name) for name in names} - {""})
    others = [each for each in others if re.match(r"[a-z]{6,10}\.", each)]
    handfuls = (Matcher([f"~{each}" for each in rng.sample(others, 5)]) for _ in range(21))
    rates = [1e4 * len(alerting(each, names)) / len(names) for each in handfuls]
    text = f"false alerts in 10,000 names for 5 obscure brands (the worst of 21: {max(rates):.2f})"
    report(text, statistics.mean(rates), most=1)


def _domain_of(name: str) -> str:
    labels, suffix = split_suffix(name)
    return f"{labels[-1]}.{suffix}" if labels else ""


def long_list(names: list[str]) -> str:
    """10,000 items. Reversed, real names have their usual shapes and seldom match.

    100 are lookalikes and 100 are globs. 1,000 have an issuer, and 100 an exclusion below them.
    """
    parts = (split_suffix(name) for name in names)
    domains = {f"{labels[-1][::-1]}.{suffix}" for labels, suffix in parts if labels}
    usable = sorted(each for each in domains if each.replace(".", "").isalpha())
    chosen = random.Random(0).sample(usable, 10_000)
    long = [each for each in chosen if each.index(".") >= 6]
    lookalikes = [f"~{each}" for each in [*long[: 100 - len(DOMAINS)], *DOMAINS]]
    globs = [f"api-*.{each}" for each in long[100:150]]
    globs += [f"*{each.partition('.')[0]}*" for each in long[150:200]]
    others = [f".{each}" if n % 4 else each for n, each in enumerate(chosen[201:])]
    exclusions = [f"!.dev{each}" for each in others[1:400:4]]
    others[:1000] = [f'{each} issuer="Example R0"' for each in others[:1000]]
    return "\n".join([f".{WATCHED_DOMAIN}", *others, *lookalikes, *globs, *exclusions])


def named_log(names: list[str], count: int, every: int) -> LoopbackLog:
    """Its entries have 1.4 real names each. One in `every` is under the watched domain."""
    rng, now, entries = random.Random(0), round(time.time() * 1000), []
    for number in range(count):
        own = rng.sample(names, 2 if number % 5 < 2 else 1)
        own = own if number % every else [f"{number}.{WATCHED_DOMAIN}"]
        entries.append(make_entry(rng, now, names=own))
    return LoopbackLog(entries, first=FIRST)


def cpu(path: Path, seconds: int) -> None:
    load = full_load(seconds, names=path)
    with tempfile.NamedTemporaryFile("w") as file, Receiver() as hook:
        print(long_list(read_names(path)), file=file, flush=True)
        watch = ("--watchlist", file.name, "--notify", hook.url)
        watch += ("--expect-renewals", "--warn-expiry", "--report-every", "1m")
        with following(load) as alone, following(load, *watch) as watching:
            rates = list(map(entries_a_cpu_second, side_by_side((alone, watching), seconds)))
    assert hook.alerts
    print(f"{rates[0]:,.0f} and {rates[1]:,.0f} entries a CPU-second; {len(hook.alerts)} alerts")
    report("CPU with 10,000 items, against none", rates[0] / rates[1], most=1.2)


def latency(path: Path, seconds: int) -> None:
    names, total, every = read_names(path), 1000 * seconds, 100
    with tempfile.NamedTemporaryFile("w") as file, Receiver() as hook:
        print(long_list(names), file=file, flush=True)
        flags = "--poll", 1, "--commit-every", 1, "--watchlist", file.name, "--notify", hook.url
        with following(Load.even([named_log(names, total, every)]), *flags) as follower:
            began, covered = time.monotonic(), []
            while (now := time.monotonic()) < began + seconds + 5:
                follower.grow_to(size := min(int((now - began) * 1000), total))
                covered += [now] * (size - len(covered))
                time.sleep(0.05)
    arrivals = {
        a["cert_index"] - FIRST: at for a, at in zip(hook.alerts, hook.arrivals, strict=True)
    }
    assert arrivals.keys() >= set(range(0, total, every)), "some alerts did not arrive"
    slow = statistics.quantiles([at - covered[n] for n, at in arrivals.items()], n=100)[98]
    report(f"seconds until 99% of {len(arrivals)} alerts had arrived", slow, most=3)


def inventory(path: Path, seconds: int, rows: int = 20_000_000) -> None:
    """One domain has 100,000 rows. The inventory is timed with it, and without."""
    names, table = Names(path), FOLDER / f"names-{rows}"

    def make(table: Path) -> Cost:
        write_names_table(table, rows, names)
        return ctingest("index", "--table", table)

    kept(table, make)
    ct, domains = Client(table=table), [f".{name}" for name in first_names(names, rows, 300)]
    scan = median_seconds(lambda each: ct.search(each, no_index=True), domains[:3])
    for items in (domains, [*domains[1:], f".{LARGE_DOMAIN}"]):
        with tempfile.NamedTemporaryFile("w") as file:
            print(*items, sep="\n", file=file, flush=True)
            found = len(ct.inventory(watchlist=file.name).names)
            took = median_seconds(lambda each: ct.inventory(watchlist=each), [file.name] * 3)
        assert found >= len(items)
        what = f"the inventory of 300 domains with {found:,} names, {took:.2f} s"
        report(f"{what}, in scans of {scan:.2f} s", took / scan, most=1)


MEASUREMENTS = {"accuracy": (accuracy, 0), "latency": (latency, 40), "cpu": (cpu, 130)}
MEASUREMENTS |= {"inventory": (inventory, 0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="real names, one on each line, in gzip")
    parser.add_argument("--only", choices=MEASUREMENTS)
    parser.add_argument("--seconds", type=int, help="default: 40 for latency, and 130 for cpu")
    flags = parser.parse_args()
    print(machine(), flush=True)
    for name in [flags.only] if flags.only else MEASUREMENTS:
        measure, seconds = MEASUREMENTS[name]
        measure(flags.names, flags.seconds or seconds)


if __name__ == "__main__":
    main()
