"""One certificate, and the state of the logs."""

from ctingest import Client, Error
from ctingest.results import StatusResult
from ctingest_search.results import ShowResult
from ctingest_search.show.positions import NotStored
from ctingest_serve.errors import NotFound

# Someone is waiting, so a log that fails is soon given up.
_RETRY_FOR = 1


def show(which: dict[str, object], client: Client) -> ShowResult:
    try:
        shown: ShowResult = client.show(**which, retry_for=_RETRY_FOR)
    except NotStored as error:
        remedy = "check the address, or look for gaps on the page of the logs"
        raise NotFound(error.cause, remedy=remedy) from None
    return shown


def import_modules(client: Client) -> None:
    """By a search that has no rows to read."""
    client.search("example.invalid", since="8999-01-01")


def status(has_dates: bool, client: Client) -> StatusResult:
    try:
        return client.status(daily=has_dates, retry_for=_RETRY_FOR)
    except Error as error:
        if not isinstance(error.result, StatusResult):
            raise
        return error.result  # in which each log has its own error
