"""Finding out which API a log serves."""

from ctingest import Error, FatalError
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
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
        raise transient[0] if transient else FetchError(FetchErrorKind.ABSENT, answers)

    try:
        return await client.retry(attempt, seconds, denials=_DENIALS)
    except FetchError as error:
        if error.kind is FetchErrorKind.ABSENT:
            # A listed log may answer in this way during an outage.
            raise (Error if is_known else FatalError)(
                f"{client.url} is not a CT log (at ct/v1/get-sth and at checkpoint: {error})",
                remedy="check the URL, which for a static log is its monitoring prefix",
            ) from None
        raise Error(
            f"{client.url} is down: {error}",
            remedy="check the URL, try later, or raise --retry-for",
        ) from None
