"""`ctingest catalog ...`"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from ctingest import Context, Error, Progress, Report, UsageError, columns, counted
from ctingest_catalog.commands import migrate
from ctingest_catalog.commands.scope import Scope
from ctingest_catalog.commands.verify import DAMAGED, MISSING, Audit, Discrepancy
from ctingest_catalog.commands.watch import watch
from ctingest_catalog.db.database import Database
from ctingest_catalog.mirror import queue
from ctingest_catalog.mirror.mirror import CONFLICT_REMEDY, Lag
from ctingest_catalog.mirror.queue import CONFLICT, DEAD
from ctingest_delta_sink.seam import DeltaLog, locate

logger = logging.getLogger("ctingest.catalog")


def run_status(context: Context) -> Report:
    with _open(context) as scope:
        lags = scope.lags()
        strays = _stray_commits(scope)
    late = [lag for lag in lags if _is_stuck(lag) or lag.seconds > context.settings["max-lag"]]
    rows = [("TABLE", "VERSION", "MIRRORED", "LAG", "STATE")] + [
        (
            lag.table.location,
            str(lag.table.version),
            str(lag.table.mirrored_version) if lag.table.mirrored_version >= 0 else "none",
            f"{counted(lag.versions, 'version')}, {lag.seconds:,.1f} s",
            lag.state,
        )
        for lag in lags
    ]
    return Report({"tables": list(map(_as_json, lags))}, columns(rows), _failure([*late, *strays]))


def run_reconcile(context: Context) -> Report:
    settings = context.settings
    if settings["metrics"] and not settings["watch"] and settings.given["metrics"] == 0:
        raise UsageError("--metrics is for a command that keeps running; add --watch")
    with _open(context) as scope:
        restored, flaws = _audit(scope, restoring=True) if settings["rebuild"] else (0, [])
        report = _reconcile(scope)
        if restored:
            logger.info("Restored %s", counted(restored, "file"))
        if settings["watch"]:
            for trouble in filter(None, [_complaint(flaws)]):
                logger.warning("%s", trouble)
            watch(scope)
            return Report({"tables": list(map(_as_json, scope.lags()))})
    data = {**report.data, "restored": restored, "bad": list(map(asdict, flaws))}
    return Report(data, map(str, flaws), _complaint(flaws) or report.failure)


def run_retry(context: Context) -> Report:
    with _open(context) as scope:
        revived = sum(queue.requeue(scope.db, lag.table.id) for lag in scope.lags())
        logger.info("Put %s back in the queue", counted(revived, "version"))
        report = _reconcile(scope)
    return Report({"retried": revived, **report.data}, failure=report.failure)


def run_verify(context: Context) -> Report:
    with _open(context) as scope:
        checked, flaws = _audit(scope, restoring=False)
        lags = scope.lags()
    for lag in lags:
        if lag.versions and lag.state != CONFLICT:
            logger.warning("%s", lag)
    failure = _complaint(flaws) or _failure([lag for lag in lags if lag.state == CONFLICT])
    lines = list(map(str, flaws)) if failure else [f"{counted(checked, 'file')} checked, all right"]
    return Report({"checked": checked, "bad": list(map(asdict, flaws))}, lines, failure)


def run_import(context: Context) -> Report:
    settings, imported = context.settings, []
    with _open(context, existing=False) as scope:
        for files in _files(context):
            with Progress(f"Importing {files.store}"):
                is_new = migrate.import_table(scope.db, files)
                lag = scope.mirror(files.store).advance(at_once=True)
            if lag and lag.state == CONFLICT:
                raise Error(f"{lag}; or undo this with `ctingest catalog detach --force`")
            if lag and lag.versions:
                logger.warning("%s", lag)
            imported += [str(files.store)] * is_new
            logger.info(
                "%s is %s in %s", files.store, "now" if is_new else "already", settings["catalog"]
            )
    return Report({"imported": imported})


def run_detach(context: Context) -> Report:
    force, detached = context.settings.get("force", False), []
    with ExitStack() as stack:
        scope = None
        if context.settings["catalog"] or not force:
            scope = stack.enter_context(_open(context, existing=False))
            try:
                scope.db.exists()
            except Error as error:
                if not force:
                    raise
                logger.warning("the catalog is taken to be lost: %s", error)
                scope = None
        for files in _files(context):
            mirror = scope.mirror(files.store) if scope else None
            if migrate.detach_table(mirror, files, force=force):
                detached.append(str(files.store))
            logger.info(
                "%s is in no catalog%s", files.store, " now" * (str(files.store) in detached)
            )
    return Report({"detached": detached})


@contextmanager
def _open(context: Context, *, existing: bool = True) -> Iterator[Scope]:
    if not context.settings["catalog"]:
        raise UsageError("this command needs the catalog; name it with --catalog URL")
    with closing(Database(context.settings["catalog"])) as db:
        scope = Scope(db, context.settings)
        if existing:
            scope.check()
        yield scope


def _files(context: Context) -> list[DeltaLog]:
    schema = context.plugins.require("source", settings=context.settings).value.schema
    settings, given = context.settings, context.settings.given
    # Beside --staging-path, a main table that only the config file names is not meant.
    nearest = min(given.get(name, 9) for name in ("table", "staging-path"))
    names = [name for name in ("staging-path", "table") if given.get(name) == nearest] or ["table"]
    return [DeltaLog(locate(settings[name]), schema) for name in names]


def _reconcile(scope: Scope) -> Report:
    with Progress("Mirroring", sum(lag.versions for lag in scope.lags())) as progress:

        def step() -> bool:
            progress.done += 1
            return True

        lags = [lag for each in scope.mirrors() if (lag := each.advance(at_once=True, step=step))]
    logger.info("Mirrored %s", counted(progress.done, "version"))
    data = {"mirrored": progress.done, "tables": list(map(_as_json, lags))}
    return Report(data, failure=_failure([lag for lag in lags if lag.attempts]))


def _audit(scope: Scope, *, restoring: bool) -> tuple[int, list[Discrepancy]]:
    with Progress("Checking", 0) as progress:
        audits = [Audit(mirror, progress, restoring) for mirror in scope.mirrors()]
        flaws = [flaw for audit in audits for flaw in audit.run()]
    return sum(audit.restored if restoring else audit.checked for audit in audits), flaws


def _complaint(flaws: list[Discrepancy]) -> str | None:
    if not flaws:
        return None
    problems = {flaw.problem for flaw in flaws}
    remedy = "run `ctingest catalog reconcile --rebuild`"
    if DAMAGED in problems:
        remedy = "restore the catalog from a backup"
    elif problems != {MISSING}:
        remedy = f"move away those that are not the catalog's, and {remedy}"
    return f"{counted(len(flaws), 'file')} wrong, as {flaws[0]}; {remedy}"


def _is_stuck(lag: Lag) -> bool:
    return lag.state in (DEAD, CONFLICT)


def _stray_commits(scope: Scope) -> list[str]:
    """Conflicts in waiting. A store that cannot be read from here hides none of the catalog."""
    found = []
    for mirror in scope.mirrors():
        with suppress(Error):
            if path := mirror.stray_commit():
                found.append(f"{path} is ahead of the catalog; {CONFLICT_REMEDY}")
    return found


def _failure(lags: Sequence[Lag | str]) -> str | None:
    for lag in lags[1:]:
        logger.error("%s", lag)
    return str(lags[0]) if lags else None


def _as_json(lag: Lag) -> dict[str, object]:
    return {
        "table": lag.table.location,
        "version": lag.table.version,
        "mirrored_version": lag.table.mirrored_version,
        "lag_versions": lag.versions,
        "lag_seconds": lag.seconds,
        "state": lag.state,
        "attempts": lag.attempts,
        "last_error": lag.oldest and lag.oldest.last_error,
    }
