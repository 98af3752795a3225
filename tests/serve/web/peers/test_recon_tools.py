"""Other people's clients, run as the manual says, in namespaces that have only loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, program
from tests.support.examples import blocks
from tests.support.named import dated, entry

TOKEN = "0123456789abcdef"
NAMES = {f"host{number}.example.com" for number in range(103)}
FILES = {title: code for _, title, code in blocks((ROOT / "docs/recon.md").read_text())}

# Every process ends with the shell, which is the first of its namespace.
SETUP = """
ip link set lo up
wait_for() { until (: >"/dev/tcp/127.0.0.1/$1") 2>/dev/null; do sleep 0.1; done; }
"$1" -m ctingest serve -q >&2 &
"""

OFFLINE = """
dns: {minimal: true, wildcard_disable: true}
deps: {behavior: disable}
cloudcheck: false
excavate: false
speculate: false
"""

# Even with `deps` disabled, bbot would install the programs that its other modules use. And it
# does not run these two without resolving names, so its resolver is the mock that it comes with.
WITHOUT_NETWORK = """
import runpy, sys
from unittest.mock import AsyncMock
from bbot.core.helpers.depsinstaller import DepsInstaller
from bbot.core.helpers.dns import dns

resolver = dns.MockClient()
resolver.mock_dns({name: {"A": ["127.0.0.1"]} for name in sys.argv[1:]})
dns.Client = lambda *settings: resolver
DepsInstaller.install_core_deps = AsyncMock()
runpy.run_path("scan.py", run_name="__main__")
"""

# Tests may name no host but loopback, so `localhost` stands in for the manual's hosts entry.
PAGING = """
import json, os, requests
from certspotter.api import CertSpotter

get = requests.get
requests.get = lambda url, **rest: get(url.replace("api.certspotter.com", "localhost"), **rest)
client, found = CertSpotter(os.environ["CTINGEST_TOKEN"]), []
while page := client.getdomains("example.com", found[-1]["id"] if found else -1)[0]:
    found += page
print(json.dumps(found))
"""


@pytest.fixture
def beside_server(add):
    """Run a shell script, in which $2 is the Python that has the clients, and return its output."""
    python = Path(program("bbot")).resolve().with_name("python")
    shell = [program("unshare"), "--map-root-user", "--net", "--mount", "--pid", "--mount-proc"]
    shell += ["--kill-child", "bash", "-ec"]
    program("ip")
    if subprocess.run([*shell, "ip link set lo up"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    add(*map(entry, sorted(NAMES)), dated("expired.example.com", age=100), "other.test")
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {
        "HOME": str(Path.cwd()),
        "XDG_CONFIG_HOME": str(Path(".config").absolute()),
        "XDG_DATA_HOME": str(Path(".local/share").absolute()),
        "CTINGEST_TOKEN": TOKEN,
        # So tldextract uses its own copy of the list.
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
    }

    def run(script):
        words = [*shell, SETUP + script, "bash", sys.executable, python]
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_bbot_finds_the_names_with_each_of_its_modules(beside_server):
    Path(".config/bbot").mkdir(parents=True)
    Path(".config/bbot/bbot.yml").write_text(OFFLINE)
    Path("scan.py").write_text(FILES["scan.py"])
    Path("offline.py").write_text(WITHOUT_NETWORK)
    script = f'wait_for 8080; "$2" offline.py example.com expired.example.com {" ".join(NAMES)}'
    lines = [line.split() for line in beside_server(script).splitlines()]
    assert {name for module, name in lines if module == "certspotter"} == NAMES
    assert {name for module, name in lines if module == "crt"} == {*NAMES, "expired.example.com"}


def test_pypis_certspotter_pages_through_the_proxy(beside_server):
    Path("Caddyfile").write_text(FILES["Caddyfile"].replace("api.certspotter.com", "localhost"))
    Path("paging.py").write_text(PAGING)
    script = f"""
        {program("caddy")} run >&2 &
        wait_for 8080; wait_for 443
        until compgen -G '.local/share/caddy/certificates/local/*/*.json' >&2; do sleep 0.1; done
        REQUESTS_CA_BUNDLE=~/.local/share/caddy/pki/authorities/local/root.crt "$2" paging.py
    """
    found = json.loads(beside_server(script))
    assert [each["dns_names"] for each in found] == [[name] for name in sorted(NAMES)]
    assert all(each["cert"]["data"] and each["issuer"]["name"] for each in found)
