"""The manual's Prometheus rules, against the metrics of a follower that cannot alert."""

import json
import re
import subprocess
from pathlib import Path

from tests.support.commands import ROOT, free_port, get, program, status_of, wait_until
from tests.support.named import entry

RULES = (ROOT / "examples/prometheus-rules.yml").read_text()


def samples_at(url):
    lines = get(url).text.splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if line.startswith("ctingest_"))


def assert_firing(samples, expected):
    """After an hour of those samples, by promtool."""
    series = [{"series": name, "values": f"{float(v):f}+0x60"} for name, v in samples.items()]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "1h",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    Path("rules.yml").write_text(RULES)
    Path("test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [test]}))
    subprocess.run([program("promtool"), "test", "rules", "test.yml"], check=True)


def test_the_rules_notice_a_failing_channel_and_watcher(spawn, serve):
    log, port = serve([entry("a.corp.test")]), free_port()
    Path("list").write_text(".corp.test")
    watching = ("--watchlist", "list", "--notify", f"http://127.0.0.1:{free_port()}/closed")
    others = ("--catalog", "sqlite:///catalog.db", "--also", "jsonl:copy", "--listen", port)
    spawn("follow", "--log", log.url, "--from", 0, "--commit-every", 0.05, *watching, *others)
    url = f"http://127.0.0.1:{port}/metrics"
    wait_until(lambda: status_of(url))
    wait_until(
        lambda: samples_at(url).get('ctingest_channel_up{channel="channel 1 (http)"}') == "0.0"
    )
    Path("list").write_text("not an item")
    wait_until(lambda: samples_at(url)["ctingest_watch_up"] == "0.0")
    samples = samples_at(url)
    assert set(re.findall(r"ctingest_\w+", RULES)) <= {name.partition("{")[0] for name in samples}
    guide = re.findall(r"\w+", (ROOT / "docs/guide/operations.md").read_text())
    assert {name.partition("{")[0].removeprefix("ctingest_") for name in samples} <= set(guide)
    assert_firing(samples, ["AlertsWaiting", "ChannelFailing", "WatcherFailing"])
