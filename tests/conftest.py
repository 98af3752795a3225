import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ctingest
from ctingest_demo.log import LoopbackLog
from tests.commands import ROOT, Result
from tests.guard import sitecustomize


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a working folder of its own, none of the user's settings, and no network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in list(os.environ):
        if name.startswith(("CTINGEST_", "AWS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    aside = tmp_path_factory.mktemp("aside")
    monkeypatch.setenv("NETWORK_GUARD_LOG", str(aside / "contacts"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(aside / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent))
    yield
    contacts = aside / "contacts"
    assert not contacts.exists(), f"the test tried to contact {contacts.read_text().split()}"


@pytest.fixture
def cli(capfd):
    """Run a command in this process. It has to exit with `code`."""

    def run(*words, code=0):
        capfd.readouterr()
        exit_code = ctingest.main([str(word) for word in words])
        result = Result(exit_code, *capfd.readouterr())
        assert code is None or result.code == code, result
        return result

    return run


@pytest.fixture
def spawn():
    """Start a command as a process of its own."""
    started = []

    def start(*words):
        command = [sys.executable, "-m", "ctingest", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def serve():
    """Start a `LoopbackLog`."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(LoopbackLog(*args, **options))


@pytest.fixture
def log(serve):
    return serve(40)


@pytest.fixture(params=["rfc6962", "static"])
def tiled(request):
    return request.param == "static"


@pytest.fixture(params=["auto", "merge-into"])
def strategy(request):
    return request.param


@pytest.fixture
def fill(cli):
    """Put some spans of a log in a table."""

    def run(log, table, *spans):
        for start, stop in spans:
            cli("run", "--log", log.url, "--from", start, "--to", stop, "--table", table)
        log.requests.clear()

    return run


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Install a one-module plugin, as a distribution of its own, and return its module's name."""
    modules = []

    def run(name, source):
        site = tmp_path_factory.mktemp("site")
        modules.append(module := f"plugin_{site.name}")
        (site / f"{module}.py").write_text("import ctingest\n" + textwrap.dedent(source))
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[ctingest]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        return module

    yield run
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def listed():
    """The flags for a log list that describes some logs."""

    def write(*logs, **changes):
        kinds = {"logs": False, "tiled_logs": True}
        operator = {
            k: [x.listing() | changes for x in logs if x.tiled == t] for k, t in kinds.items()
        }
        Path("list.json").write_text(json.dumps({"operators": [{"name": "Loopback", **operator}]}))
        return "--log-list", "list.json"

    return write


@pytest.fixture(scope="session")
def real():
    """Captured entries, tiles and certificates, which are not ours to distribute."""
    folder = ROOT.parent / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("the captured data is not beside the checkout, in ../shared/real")
    return folder
