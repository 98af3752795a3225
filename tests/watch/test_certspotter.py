"""certspotter and ctingest read one log with one list, and call one script."""

import json
import random
import subprocess
import time
from pathlib import Path

from ctingest import Client
from ctingest_demo.certificates import make_entry
from tests.support.commands import program, wait_until

MATCHING = [
    *(
        "corp.example",
        "a.b.corp.example",
        "*.corp.example",
        "WWW.Corp.Example",
        "www.exact.example",
    ),
    *("*.exact.example", "w*.exact.example", "?.exact.example", " www.corp.example "),
    *("https://www.corp.example/", "corp.example\0.evil.example", "xn--bcher-kva.example"),
]
OTHERS = ["notcorp.example", "corp.example.evil.example", "exact.example", "a.www.exact.example"]
SAME = [
    *("EVENT", "SUMMARY", "WATCH_ITEM", "LOG_URI", "ENTRY_INDEX", "SERIAL", "ISSUER_DN"),
    *("TBS_SHA256", "CERT_SHA256", "PUBKEY_SHA256"),
    *(f"NOT_{end}{form}" for end in ("BEFORE", "AFTER") for form in ("", "_UNIXTIME", "_RFC3339")),
]
JSON_KEYS = ("tbs_sha256", "pubkey_sha256", "not_before", "not_after")


def seen_in(folder):
    found = {}
    for path in Path(folder).glob("*.env"):
        variables = dict(each.split("=", 1) for each in path.read_text().split("\0") if each)
        details = json.loads(path.with_suffix(".json").read_text())
        found[int(path.stem)] = {
            **{name: variables[name] for name in SAME},
            **{key: details[key] for key in JSON_KEYS},
            "pem": path.with_suffix(".pem").read_text().partition("-----END")[0],
        }
    return found


def test_the_same_certificates_with_the_same_variables(serve, watchlist, script, monkeypatch):
    rng, now = random.Random(0), round(time.time() * 1000)
    # The first name is the subject's, where a zero byte would stop certspotter.
    names = [["first.example", name] for name in 3 * (OTHERS + MATCHING)]
    log = serve([make_entry(rng, now, names=each) for each in names])
    watchlist("# ours", ".corp.example", "www.exact.example valid_at:2026-01-01", "bücher.example")
    notify = script(
        'to="$OUT/$ENTRY_INDEX"; test -s "$TEXT_FILENAME" && cp "$JSON_FILENAME" "$to.json" && '
        'cp "$CERT_FILENAME" "$to.pem" && env -0 > "$to.tmp" && mv "$to.tmp" "$to.env"'
    )
    operator = {"name": "Loopback", "email": [], "logs": [log.listing()]}
    Path("logs.json").write_text(json.dumps({"operators": [operator]}))
    for folder in ("theirs", "ours"):
        Path(folder).mkdir()

    monkeypatch.setenv("OUT", "theirs")
    command = [program("certspotter"), "-logs", "logs.json", "-watchlist", "list"]
    with subprocess.Popen([*command, "-state_dir", "state", "-script", "./hook"]) as theirs:
        try:
            wait_until(Path(f"theirs/{log.size - 1}.env").exists)
        finally:
            theirs.kill()

    monkeypatch.setenv("OUT", "ours")
    Client().run(log=log.url, from_=0)
    Client().watch(watchlist="list", notify=notify)
    assert seen_in("ours") == seen_in("theirs")
    assert len(seen_in("ours")) == 3 * len(MATCHING)
