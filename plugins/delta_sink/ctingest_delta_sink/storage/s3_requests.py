"""Making one request to S3: retries, and errors in plain words."""

import errno
import re
import time
from collections.abc import Callable
from typing import TypeVar

import obstore.store
from obstore.exceptions import BaseError

from ctingest import Backoff, disk
from ctingest_delta_sink.storage.base import StoreFailure
from ctingest_delta_sink.storage.s3_client import cached_client, client_settings

T = TypeVar("T")

_BACKOFF = Backoff(0.05, 5, jitter=(0.5, 1))
_MIN_ATTEMPTS = 3
_KEYS = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and what they may do"
_TRY_LATER = "try later, or raise --retry-for"
_CHECK_ENDPOINT = "check AWS_ENDPOINT_URL and AWS_REGION, or try later"
_REMEDIES = {
    "NoSuchBucket": "create the bucket, or check its name",
    "InvalidAccessKeyId": _KEYS,
    "SignatureDoesNotMatch": _KEYS,
    "AccessDenied": _KEYS,
    "403 Forbidden": _KEYS,
    "ExpiredToken": "renew AWS_SESSION_TOKEN",
    "InvalidToken": "check AWS_SESSION_TOKEN",
    "InvalidTokenId": "check AWS_SESSION_TOKEN",
    "RequestTimeTooSkewed": "set this machine's clock",
    "XMinioStorageFull": "free some space",
}
# A 409 is the answer to a conditional put that raced with another, and says nothing of the object.
_TEMPORARY_STATUSES = {"408", "409", "429", "500", "502", "503", "504"}
_has_answered: set[str] = set()


def request(bucket: str, retry_for: float, send: Callable[[obstore.store.S3Store], T]) -> T:
    """Raises `FileNotFoundError`, `FileExistsError` for a failed condition, or `StoreFailure`."""
    deadline, attempt = time.monotonic() + retry_for, 0
    while True:
        attempt += 1
        settings = client_settings()
        place = f"{dict(settings).get('endpoint')}/{bucket}"
        try:
            result = send(cached_client(bucket, settings))
        except (BaseError, FileNotFoundError) as error:
            status, cause = _status_and_cause(str(error))
            if isinstance(error, FileNotFoundError) and cause != "NoSuchBucket":
                raise FileNotFoundError(errno.ENOENT, "No such object") from None
            if status in ("304", "412"):
                raise FileExistsError(errno.EEXIST, "The object exists") from None
            # A store that has never answered is more likely to be mistyped than to be down.
            is_temporary = status in _TEMPORARY_STATUSES if status else place in _has_answered
            is_refused = bool(status) and not is_temporary
            has_time = is_temporary and time.monotonic() < deadline
            if is_refused or (attempt >= _MIN_ATTEMPTS and not has_time):
                remedy = _REMEDIES.get(cause, _TRY_LATER if is_temporary else _CHECK_ENDPOINT)
                raise StoreFailure(cause, disk.remedy_for(error, remedy)) from None
        else:
            _has_answered.add(place)
            return result
        time.sleep(_BACKOFF.delay(attempt))


def _status_and_cause(message: str) -> tuple[str, str]:
    """The body of an error quotes the request, with its token, so only the codes are used."""
    status = re.search(r"status code: ((\d{3})[A-Za-z ]*)", message)
    code = re.search(r"<Code>(\w+)</Code>", message)
    if not status:
        return "", code[1] if code else "it does not answer"
    return status[2], code[1] if code else status[1]
