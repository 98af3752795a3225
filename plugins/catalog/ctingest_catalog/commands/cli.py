"""The `catalog` commands: one function for each."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from ctingest import Context, Error, Progress, Report, UsageError, columns, counted, first_error
from ctingest_catalog import results
from ctingest_catalog.commands import migrate
from ctingest_catalog.commands.scope import Scope
from ctingest_catalog.commands.verify import DAMAGED, MISSING, MirrorAudit
from ctingest_catalog.commands.watch import mirror_until_stopped
from ctingest_catalog.db.database import Database
from ctingest_catalog.mirror import queue
from ctingest_catalog.mirror.mirror import CONFLICT_REMEDY, Lag
from ctingest_catalog.mirror.queue import CONFLICT, DEAD
from ctingest_catalog.results import Discrepancy
from ctingest_delta_sink.seam import DeltaLog, locate

logger = logging.getLogger("ctingest.catalog")


def run_status(context: Context, *, max_lag: float) -> Report[results.StatusResult]:
    with _open(context) as scope:
        lags = scope.lags()
        conflicts = _foreign_commits(scope)
    late = [lag for lag in lags if lag.state in (DEAD, CONFLICT) or lag.seconds > max_lag]
    result = results.StatusResult(_statuses(lags))
    return Report(
        result, _status_lines(result), first_error([*map(Lag.as_error, late), *conflicts])
    )


def _status_lines(result: results.StatusResult) -> Iterator[str]:
    rows = [
        (
            each.table,
            str(each.version),
            str(each.mirrored_version) if each.mirrored_version >= 0 else "none",
            f"{counted(each.lag_versions, 'version')}, {each.lag_seconds:,.1f} s",
            each.state,
        )
        for each in result.tables
    ]
    return columns([("TABLE", "VERSION", "MIRRORED", "LAG", "STATE"), *rows], fit=True)


def run_reconcile(
    context: Context, *, watch: bool, rebuild: bool
) -> Report[results.ReconcileResult]:
    if context.settings.is_flag("metrics") and not watch:
        raise UsageError("--metrics is for a command that keeps running", remedy="add --watch")
    with _open(context) as scope:
        restored, bad = _audit(scope, restoring=True) if rebuild else (0, [])
        mirrored, lags, failure = _reconcile(scope)
        if restored:
            logger.info("Restored %s", counted(restored, "file"))
        if watch:
            if bad:
                logger.warning("%s", _discrepancy_error(bad))
            mirror_until_stopped(scope)
            result = results.ReconcileResult(_statuses(scope.lags()))
            return Report(result, omit=("mirrored", "restored", "bad"))
    result = results.ReconcileResult(_statuses(lags), mirrored, restored, bad)
    return Report(result, map(str, bad), _discrepancy_error(bad) or failure)


def run_retry(context: Context) -> Report[results.RetryResult]:
    with _open(context) as scope:
        requeued = sum(queue.requeue(scope.db, lag.table.id) for lag in scope.lags())
        logger.info("Requeued %s", counted(requeued, "version"))
        mirrored, lags, failure = _reconcile(scope)
    return Report(results.RetryResult(requeued, mirrored, _statuses(lags)), failure=failure)


def run_verify(context: Context) -> Report[results.VerifyResult]:
    with _open(context) as scope:
        checked, bad = _audit(scope, restoring=False)
        lags = scope.lags()
    for lag in lags:
        if lag.versions and lag.state != CONFLICT:
            logger.warning("%s", lag)
    conflicts = (lag.as_error() for lag in lags if lag.state == CONFLICT)
    failure = _discrepancy_error(bad) or first_error(conflicts)
    lines = list(map(str, bad)) if failure else [f"{counted(checked, 'file')} checked, all correct"]
    return Report(results.VerifyResult(checked, bad), lines, failure)


def run_import(context: Context) -> Report[results.ImportResult]:
    settings, imported = context.settings, []
    with _open(context, existing=False) as scope:
        for files in _named_tables(context):
            with Progress(f"Importing {files.store}"):
                is_new = migrate.import_table(scope.db, files)
                lag = scope.mirror(files.store).advance(skip_backoff=True)
            if lag and lag.state == CONFLICT:
                raise Error(str(lag), remedy="or undo this with `ctingest catalog detach --force`")
            if lag and lag.versions:
                logger.warning("%s", lag)
            if is_new:
                imported.append(str(files.store))
            logger.info(
                "%s is %s in %s", files.store, "now" if is_new else "already", settings["catalog"]
            )
    return Report(results.ImportResult(imported))


def run_detach(context: Context, *, force: bool) -> Report[results.DetachResult]:
    detached = []
    with ExitStack() as stack:
        scope = None
        if context.settings["catalog"] or not force:
            scope = stack.enter_context(_open(context, existing=False))
            try:
                scope.db.exists()
            except Error as error:
                if not force:
                    raise
                logger.warning("the catalog is assumed to be lost: %s", error)
                scope = None
        for files in _named_tables(context):
            mirror = scope.mirror(files.store) if scope else None
            if migrate.detach_table(mirror, files, force=force):
                detached.append(str(files.store))
                logger.info("%s is now a plain Delta table", files.store)
            else:
                logger.info("%s is in no catalog", files.store)
    return Report(results.DetachResult(detached))


@contextmanager
def _open(context: Context, *, existing: bool = True) -> Iterator[Scope]:
    if not context.settings["catalog"]:
        raise UsageError("this command needs the catalog", remedy="name it with --catalog URL")
    with closing(Database(context.settings["catalog"])) as db:
        scope = Scope(db, context.settings)
        if existing:
            scope.check()
        yield scope


def _named_tables(context: Context) -> list[DeltaLog]:
    schema = context.plugins.require("source", settings=context.settings).value.schema
    settings = context.settings
    # With --staging-path as a flag, a main table from the config file is left alone.
    names = settings.nearest("staging-path", "table") or ["table"]
    return [DeltaLog(locate(settings[name], settings["retry-for"]), schema) for name in names]


def _reconcile(scope: Scope) -> tuple[int, list[Lag], Error | None]:
    """Returns how many versions were mirrored, what lag remains, and the first failure."""
    with Progress("Mirroring", sum(lag.versions for lag in scope.lags())) as progress:

        def step() -> bool:
            progress.done += 1
            return True

        lags = [
            lag for each in scope.mirrors() if (lag := each.advance(skip_backoff=True, step=step))
        ]
    logger.info("Mirrored %s", counted(progress.done, "version"))
    failure = first_error(lag.as_error() for lag in lags if lag.attempts)
    return progress.done, lags, failure


def _audit(scope: Scope, *, restoring: bool) -> tuple[int, list[Discrepancy]]:
    with Progress("Checking", 0) as progress:
        audits = [MirrorAudit(mirror, progress, restoring) for mirror in scope.mirrors()]
        discrepancies = [discrepancy for audit in audits for discrepancy in audit.run()]
    return sum(audit.restored if restoring else audit.checked for audit in audits), discrepancies


def _discrepancy_error(discrepancies: list[Discrepancy]) -> Error | None:
    if not discrepancies:
        return None
    problems = {discrepancy.problem for discrepancy in discrepancies}
    remedy = "run `ctingest catalog reconcile --rebuild`"
    if DAMAGED in problems:
        remedy = "restore the catalog from a backup"
    elif problems != {MISSING}:
        remedy = f"move away those that are not the catalog's, and {remedy}"
    wrong = counted(len(discrepancies), "file is", "files are")
    return Error(f"{wrong} wrong (the first: {discrepancies[0]})", remedy=remedy)


def _foreign_commits(scope: Scope) -> list[Error]:
    """Commits that will become conflicts. A store that cannot be read is skipped."""
    found = []
    for mirror in scope.mirrors():
        with suppress(Error):
            if path := mirror.foreign_commit():
                found.append(Error(f"{path} is ahead of the catalog", remedy=CONFLICT_REMEDY))
    return found


def _statuses(lags: Sequence[Lag]) -> list[results.TableStatus]:
    return [
        results.TableStatus(
            table=lag.table.location,
            version=lag.table.version,
            mirrored_version=lag.table.mirrored_version,
            lag_versions=lag.versions,
            lag_seconds=lag.seconds,
            state=lag.state,
            attempts=lag.attempts,
            last_error=lag.oldest.last_error if lag.oldest else None,
        )
        for lag in lags
    ]
