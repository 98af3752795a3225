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
from ctingest_demo.live import bank
from ctingest_demo.sharing import SharingLogs, sharing_logs

logger = logging.getLogger("ctingest.demo")

_EARLIER_CERTIFICATES, _DAYS, _DAY = 1000, 14, 86_400
_LONGEST_MERGE_DELAY = 2 * 3600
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
        logs = ("--log-list", "logs.json", "--logs", "all", "--from", "0")
        listen = ("--listen", "{}:{}".format(*settings["listen"])) if settings.get("listen") else ()
        running, watchlist = partial(_running, folder, settings), ("--watchlist", "domains.txt")

        def finish(*words: str) -> None:
            with running(*words, "-q") as child:
                if child.wait():
                    raise _failure(child)

        # The bank began to watch two weeks ago, and acknowledged the certificates that it had.
        (folder / "domains.txt").write_text(bank.WATCH_LIST)
        for names, terms in bank.AT_THE_START:
            shared.issue(round((now - _DAYS * _DAY - _LONGEST_MERGE_DELAY) * 1000), names, terms)
        shared.publish_until(round((now - _DAYS * _DAY) * 1000))
        finish("run", *logs)
        finish("watch", *watchlist)
        finish("watch", "--ack", "all", "--note", bank.NOTE)
        _fill_history(shared, rng, now)
        finish("run", *logs)
        finish("index")
        logger.info("A follower now stores their new entries, and watches %s.", bank.DOMAIN)
        logger.info("See /alerts and /inventory for what it finds. Press Ctrl-C to end the demo.")
        pace = ("--poll", "1", "--commit-every", "1")
        rules = (*watchlist, "--expect-renewals", "--warn-expiry")
        children = [
            stack.enter_context(running("follow", *logs, *pace, *rules, "-q")),
            stack.enter_context(running("serve", *listen, *watchlist)),
        ]
        while not _is_cancelled(check_cancelled):
            if ended := [child for child in children if child.poll() is not None]:
                raise _failure(ended[0])
            _grow(shared, rng, time.time())
            time.sleep(_SECONDS_BETWEEN_CERTIFICATES)


def _fill_history(shared: SharingLogs, rng: random.Random, now: float) -> None:
    ages = [rng.triangular(0, _DAYS, 0) for _ in range(_EARLIER_CERTIFICATES)]
    for age in sorted([*ages, *bank.SINCE], reverse=True):
        if age in bank.SINCE:
            shared.issue(round((now - age * _DAY) * 1000), *bank.SINCE[age])
        else:
            _grow(shared, rng, now - age * _DAY)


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
