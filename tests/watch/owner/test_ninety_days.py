"""The manual's recipe, on 90 days of 300 domains with ACME, a CDN and ten planted certificates."""

import random
import re
import shlex
from pathlib import Path

from ctingest import Client
from tests.support.named import dated

GUIDE = Path(__file__).parents[3] / "docs/guide/alerts.md"
ACME, CDNS = "Let's Encrypt", ("Example CDN", "Example Edge")
DAYS_BETWEEN_CHECKS = 3


def issuances(rng, domains):
    """The day of each certificate, its names, and the rest of what describes it."""

    def renewed(names, days, every, issuers=(ACME,)):
        for day in range(-rng.randrange(every) - 2 * every, 90, every):
            by, intermediate = rng.choice(issuers), f"R{rng.randrange(10, 15)}"
            yield day, names, {"days": days, "by": by, "intermediate": intermediate}

    for number, domain in enumerate(domains):
        yield from renewed([domain, f"www.{domain}"], 90, 60)
        if number % 5 == 0:
            yield from renewed([f"*.{domain}"], 45, 30)
        if number % 50 == 0:
            yield from renewed([f"api.{domain}"], 6, 3)
    for domain in domains[:30]:
        for number in range(3):  # with strangers' names, by either CA, and some begin later
            names = [f"edge{number}.cdn.{domain}", f"shop-{rng.getrandbits(24):x}.test"]
            found = renewed(names, 90, 45, CDNS)
            yield from (each for each in found if number or each[0] > 10)


def planted(domains):
    first, second, *_, last = domains
    return [
        (5, [f"vpn.{first}"], {"by": ACME}),
        (12, [f"*.{second}"], {"by": ACME}),
        (20, [last, f"www.{last}", f"sso.{last}"], {"by": ACME}),
        (33, [f"login.{first}"], {"by": CDNS[0]}),
        (41, [f"www.{first}"], {"by": "Other CA"}),
        (50, [f"edge1.cdn.{first}"], {"by": ACME}),
        (58, [domains[100]], {"by": CDNS[1]}),
        (66, [first.replace("o", "0")], {"by": ACME}),
        (74, [f"secure-{second}"], {"by": ACME}),
        (87, [f"www.{second}", first.replace(".example", ".test")], {"by": ACME}),
    ]


def recipe():
    """The commands of the manual's section."""
    section = GUIDE.read_text().partition("## Only the alerts that matter")[2].partition("\n## ")[0]
    commands = re.findall(r"^ctingest (.*)", section.replace("\\\n", ""), re.MULTILINE)
    return list(map(shlex.split, commands))


def test_only_the_planted_certificates_alert(serve, cli, hook, clock, monkeypatch):
    rng = random.Random(0)
    domains = [f"co{''.join(rng.choices('abcdefghkpstuxyz', k=7))}.example" for _ in range(300)]
    lines = [f"~.{domain}" for domain in domains[:10]] + [f".{domain}" for domain in domains[10:]]
    lines += [f'.cdn.{domain} issuer="{CDNS[0]}" issuer="{CDNS[1]}"' for domain in domains[:30]]
    Path("domains.txt").write_text("\n".join(lines))
    monkeypatch.setenv("CTINGEST_NOTIFY", hook.url)
    waiting = sorted([*issuances(rng, domains), *planted(domains)], key=lambda each: -each[0])
    log = serve([dated("stranger.test", age=300)])

    def go_to(today):
        clock(today - 90)
        while waiting and waiting[-1][0] <= today:
            day, names, details = waiting.pop()
            log.append(dated(*names, age=90 - day, **details))
        Client().run(log=log.url, from_=0)

    go_to(0)
    for words in (commands := recipe()):
        cli(*words)
    assert hook.reasons() == ["summary"]
    for today in range(DAYS_BETWEEN_CHECKS, 91, DAYS_BETWEEN_CHECKS):
        go_to(today)
        cli(*commands[-1], "--warn-expiry")
    found = [alert for alert in hook.alerts[1:] if alert["reason"] != "expiring"]
    assert [alert.get("dns_names") for alert in found] == [
        names for _, names, _ in planted(domains)
    ]
    leads = [" ".join(alert["text"].split()[:2]).rstrip(".") for alert in found]
    assert leads == ["New name"] * 4 + ["New CA"] * 3 + ["New name"] * 3
    # Only the planted wildcard runs out with no successor, as a renewed one covers the first name.
    warned = [alert["matched"] for alert in hook.alerts if alert["reason"] == "expiring"]
    assert warned == [[f"*.{domains[1]}", f"cdn.{domains[1]}"]]
    assert len(cli("watch", "--silenced", "--json").json["alerts"]) > 900
