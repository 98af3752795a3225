"""`catalog reconcile --watch`: mirroring as a service of its own."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from ctingest import Error, redact
from ctingest.jobs import run_interruptible
from ctingest.monitoring import serve
from ctingest_catalog.commands.scope import Scope
from ctingest_catalog.mirror.metrics import metrics

logger = logging.getLogger("ctingest.catalog")

_POLL_INTERVAL = 0.3


def mirror_until_stopped(scope: Scope) -> None:
    run_interruptible(partial(_watch, scope))


def _watch(scope: Scope, check_cancelled: Callable[[], None]) -> None:
    problems: dict[object, str] = {}

    def is_running() -> bool:
        with suppress(Error):
            check_cancelled()
            return True
        return False

    def health() -> dict[str, object]:
        found = list(map(redact, problems.values()))
        return {"healthy": not found, "troubles": found}

    with ExitStack() as stack:
        if address := scope.settings["metrics"]:
            stack.enter_context(serve(address, lambda: metrics(scope.lags), health))
        logger.info("Watching %s", scope.db)
        while is_running():
            found = _mirror_all(scope, is_running)
            # Logged when a problem begins and ends, and not at every round.
            for key in found.keys() - problems.keys():
                logger.warning("%s", found[key])
            if problems and not found:
                logger.info("The mirrors work again")
            problems = found
            time.sleep(_POLL_INTERVAL)


def _mirror_all(scope: Scope, is_running: Callable[[], bool]) -> dict[object, str]:
    try:
        lags = [mirror.advance(skip_backoff=False, step=is_running) for mirror in scope.mirrors()]
    except Error as error:
        return {scope.db: str(error)}
    return {(lag.table.id, lag.state): str(lag) for lag in lags if lag and lag.attempts}
