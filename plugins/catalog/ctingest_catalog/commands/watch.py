"""`catalog reconcile --watch`: mirroring as a service of its own."""

import logging
import signal
import threading
from contextlib import ExitStack

from ctingest import Error, redact
from ctingest.monitoring import serve
from ctingest_catalog.commands.scope import Scope
from ctingest_catalog.mirror.metrics import metrics

logger = logging.getLogger("ctingest.catalog")

_EVERY = 0.3


def watch(scope: Scope) -> None:
    """Mirror until a signal comes. Say when trouble begins and ends, and not at every round."""
    stopping = threading.Event()
    troubles: dict[object, str] = {}

    def health() -> dict[str, object]:
        found = list(map(redact, troubles.values()))
        return {"healthy": not found, "troubles": found}

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopping.set()))
        if address := scope.settings["metrics"]:
            stack.enter_context(serve(address, lambda: metrics(scope.lags), health))
        logger.info("Watching %s", scope.db)
        while not stopping.wait(_EVERY):
            found = _round(scope, stopping)
            for key in found.keys() - troubles.keys():
                logger.warning("%s", found[key])
            if troubles and not found:
                logger.info("The mirrors work again")
            troubles = found


def _round(scope: Scope, stopping: threading.Event) -> dict[object, str]:
    try:
        lags = [
            mirror.advance(at_once=False, step=lambda: not stopping.is_set())
            for mirror in scope.mirrors()
        ]
    except Error as error:
        return {scope.db: str(error)}
    return {(lag.table.id, lag.state): str(lag) for lag in lags if lag and lag.attempts}
