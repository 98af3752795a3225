"""Finding out which API a log serves."""

from ctingest import Error, FatalError
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient, retry
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.protocols.downloader import LogApi

_DENIALS = 5


async def detect_api(
    client: LogClient, apis: list[LogApi], seconds: float, is_known: bool
) -> tuple[LogApi, SignedTreeHead]:
    """The first of the APIs that serves a head, and that head."""

    async def attempt() -> tuple[LogApi, SignedTreeHead]:
        failures = []
        for api in apis:
            try:
                return api, await api.head()
            except FetchError as error:
                if error.kind is FetchErrorKind.THROTTLED:
                    raise
                failures.append(error)
        transient = [error for error in failures if error.kind is FetchErrorKind.UNREACHABLE]
        answers = " and ".join(dict.fromkeys(map(str, failures)))
        if transient:
            raise transient[0]
        # A 403 may be a firewall's, which passes, so it is retried for the whole time.
        is_forbidden = any(error.status == 403 for error in failures)
        kind = FetchErrorKind.THROTTLED if is_forbidden else FetchErrorKind.ABSENT
        raise FetchError(kind, answers, status=403 if is_forbidden else None)

    try:
        return await retry(attempt, seconds, denials=_DENIALS)
    except FetchError as error:
        is_forbidden = error.status == 403
        if error.kind is not FetchErrorKind.ABSENT and (is_known or not is_forbidden):
            remedy = "check the URL, try later, or raise --retry-for"
            raise error.as_error(client.url, remedy) from None
        answers = f"(at ct/v1/get-sth and at checkpoint: {error})"
        if is_known:
            remedy = "try later, and see whether its operator has announced an outage"
            raise Error(f"{client.url} serves no head {answers}", remedy=remedy) from None
        remedy = "check the URL, which for a static log is its monitoring prefix"
        if is_forbidden:
            cause = f"{client.url} is not a CT log, or refuses this client {answers}"
            raise Error(cause, remedy=f"{remedy}, and pass --contact") from None
        raise FatalError(f"{client.url} is not a CT log {answers}", remedy=remedy) from None
