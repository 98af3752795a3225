"""`ctingest demo --serve`: growing logs, a follower and the web pages, until interrupted."""

import logging
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ctingest import Error, Report, Settings, UsageError
from ctingest.jobs import run_interruptible
from ctingest_demo.commands import demo_folder, start
from ctingest_demo.sharing import SharingLogs, sharing_logs

logger = logging.getLogger("ctingest.demo")

_EARLIER_CERTIFICATES, _DAY = 1000, 86_400
_SECONDS_BETWEEN_CERTIFICATES, _STOP_TIMEOUT = 0.5, 20
_HOSTS = ("www", "api", "login", "mail", "shop", "vpn", "staging", "cdn", "*")


def run(settings: Settings) -> Report:
    if not all(map(find_spec, ("starlette", "hypercorn", "jinja2"))):
        raise UsageError("--serve needs a web server", remedy="install the `serve` extra")
    # Otherwise closing the terminal would leave the commands running.
    before = signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        with demo_folder(settings["dir"]) as folder:
            run_interruptible(partial(_run, folder, settings))
    finally:
        signal.signal(signal.SIGHUP, before)
    return Report({})


def _run(folder: Path, settings: Settings, check_cancelled: Callable[[], None]) -> None:
    rng, now = random.Random(0), time.time()
    logger.info("Four logs on this machine are getting two weeks of made-up certificates.")
    with sharing_logs(folder / "logs.json") as shared, ExitStack() as stack:
        ages = (rng.triangular(0, 14, 0) for _ in range(_EARLIER_CERTIFICATES))
        for age in sorted(ages, reverse=True):
            _grow(shared, rng, now - age * _DAY)
        logs = ("--log-list", "logs.json", "--logs", "all", "--from", "0")
        listen = ("--listen", "{}:{}".format(*settings["listen"])) if settings.get("listen") else ()
        running = partial(_running, folder, settings)
        for words in (("run", *logs), ("index",)):
            with running(*words, "-q") as child:
                if child.wait():
                    raise _failure(child)
        logger.info("A follower now stores their new entries. Press Ctrl-C to end the demo.")
        children = [
            stack.enter_context(
                running("follow", *logs, "--poll", "1", "--commit-every", "1", "-q")
            ),
            stack.enter_context(running("serve", *listen)),
        ]
        while not _is_cancelled(check_cancelled):
            if ended := [child for child in children if child.poll() is not None]:
                raise _failure(ended[0])
            _grow(shared, rng, time.time())
            time.sleep(_SECONDS_BETWEEN_CERTIFICATES)


def _grow(shared: SharingLogs, rng: random.Random, at: float) -> None:
    """Issue a certificate, and publish what is due. Some are for the pages' example domains."""
    domain, chance = rng.choice(("example.com", "example.org")), rng.random()
    names = [f"{host}.{domain}" for host in rng.sample(_HOSTS, 2)] if chance < 0.1 else []
    names += [domain] if chance < 0.03 else []
    shared.issue(round(at * 1000), names)
    shared.publish_until(round(at * 1000))


@contextmanager
def _running(folder: Path, settings: Settings, *words: str) -> Iterator[subprocess.Popen[bytes]]:
    words += ("--table", "ct", *(["--quiet"] if settings["quiet"] else []))
    # In a session of its own, so that Ctrl-C stops it only through the demo.
    with start(folder, words, stdout=subprocess.DEVNULL, start_new_session=True) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                child.wait(_STOP_TIMEOUT)
            except subprocess.TimeoutExpired:
                child.kill()


def _failure(child: subprocess.Popen[bytes]) -> Error:
    return Error(f"a command of the demo exited with {child.returncode}", remedy="see its message")


def _is_cancelled(check_cancelled: Callable[[], None]) -> bool:
    try:
        check_cancelled()
    except Error:
        return True
    return False
