import gc
import glob
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import certifi
import psycopg
import pytest

import ctingest
from tests.guard import sitecustomize
from tests.support.commands import ROOT, Result, free_port, program, status_of, wait_until
from tests.support.shared import SharedTables, new_log, store_spans


def pytest_collection_modifyitems(items):
    """The longest test goes first, or one core would sit idle while it ends."""
    items.sort(key=lambda item: item.path.name != "test_install.py")


def pytest_collection_finish():
    """Or each collection of garbage would visit every library that any test imports."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def one_authority(tmp_path_factory):
    """A file of one CA. Each HTTP or S3 client would otherwise spend 30 ms on the system's."""
    pattern = r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n"
    path = tmp_path_factory.mktemp("authority") / "ca.pem"
    path.write_text(re.search(pattern, certifi.contents(), re.S)[0])
    return path


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch, one_authority):
    """Each test has a working folder of its own, none of the user's settings, and no network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in list(os.environ):
        if name.startswith(("CTINGEST_", "AWS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # With this and no keys, ctingest refuses S3 before its clients can look for a cloud.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("SSL_CERT_FILE", str(one_authority))
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    aside = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("NETWORK_GUARD_LOG", str(aside / "contacts"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(aside / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(aside / "state"))
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(aside / name.lower()))
    # The compiled query is the same for all tests, and compiling it is slow.
    (queries := tmp_path_factory.getbasetemp() / "queries").mkdir(exist_ok=True)
    (aside / "cache/ctingest").mkdir(parents=True)
    (aside / "cache/ctingest/queries").symlink_to(queries)
    monkeypatch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent))
    yield
    contacts = aside / "contacts"
    assert not contacts.exists(), f"the test tried to contact {contacts.read_text().split()}"
    shutil.rmtree(aside, ignore_errors=True)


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
    # A shell's background job ignores SIGINT, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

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
    """Start a `new_log`, for the length of the test."""
    with ExitStack() as stack:
        yield lambda entries, **options: stack.enter_context(new_log(entries, **options))


@pytest.fixture(scope="session")
def shared_tables(tmp_path_factory):
    with closing(SharedTables(tmp_path_factory.mktemp("shared"))) as tables:
        yield tables


@pytest.fixture
def shared(shared_tables, capfd):
    """`shared(build, *arguments)` gives this test a copy of what `build` made for an earlier one.

    See `SharedTables.copy`.
    """

    def copy(build, *arguments):
        logs = shared_tables.copy(build, *arguments)
        capfd.readouterr()
        return logs

    return copy


@pytest.fixture
def filled(shared):
    """Return a log of some size, and put those spans of it, or else all of it, in a table."""

    def build(serve, size, spans, table, tiled):
        store_spans(log := serve(size, tiled=tiled), table, *spans)
        return log

    def copy(size, *spans, table="ct", tiled=False):
        return shared(build, size, spans or [(0, size)], table, tiled)

    return copy


@pytest.fixture
def log(serve):
    return serve(40)


@pytest.fixture
def stuck(serve):
    """A log that serves its first 256 entries, and leaves requests for others hanging."""
    log, released = serve(1000, page_size=128), threading.Event()

    def hang(request, _):
        if request.kind == "entries" and request.indexes.start >= 256:
            released.wait(100)

    log.fault, log.release = hang, released.set
    yield log
    released.set()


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
def minio(tmp_path_factory):
    """The AWS variables for a real MinIO on loopback, which has the bucket `tests`."""
    data, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    (data / "tests").mkdir()
    secret = "secret-that-must-not-show"
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": secret, "HOME": str(data)}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = [program("minio"), "server", data, "--address", address, "--quiet"]
    command += ["--certs-dir", tmp_path_factory.mktemp("certs")]
    with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: status_of(f"http://{address}/minio/health/cluster") == 200)
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": "tester",
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a real PostgreSQL on loopback, without a database."""
    debian = os.pathsep.join(glob.glob("/usr/lib/postgresql/*/bin"))
    initdb = shutil.which("initdb", path=debian) or program("initdb")
    # It refuses to run as root, and that user could not enter pytest's folders.
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("pw-that-must-not-show")
        if user:
            shutil.chown(folder, **user)
        options = {
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            **user,
        }
        subprocess.run(
            [initdb, "-NE", "utf8", "-A", "md5", "-U", "tester", "--pwfile=password", "data"],
            check=True,
            **options,
        )
        port = free_port()
        command = [
            Path(initdb).resolve().with_name("postgres"),
            "-FD",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            str(port),
        ]
        with subprocess.Popen(command, **options) as server:
            try:
                status = Path(folder, "data/postmaster.pid")
                wait_until(lambda: status.exists() and "ready" in status.read_text())
                yield f"postgresql://tester:pw-that-must-not-show@127.0.0.1:{port}"
            finally:
                server.send_signal(signal.SIGINT)


@pytest.fixture
def postgres(postgres_server):
    """The URL of a new database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture
def s3(request, monkeypatch):
    """A new place on S3."""
    for name, value in request.getfixturevalue("minio").items():
        monkeypatch.setenv(name, value)
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(params=["disk", "s3"])
def place(request):
    """Where a test's tables go."""
    return request.getfixturevalue("s3") if request.param == "s3" else "."


def pytest_addoption(parser):
    parser.addoption("--crashes", type=int, default=1, help="rounds of the crash test")


@pytest.fixture(scope="session")
def real():
    """Captured entries, tiles and certificates, which are not ours to distribute."""
    folder = ROOT.parent / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("the captured data is not beside the checkout, in ../shared/real")
    return folder
