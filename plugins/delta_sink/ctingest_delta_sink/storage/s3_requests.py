"""Making one request to S3: retries, and errors in plain words."""

import errno
import re
import time
from collections.abc import Callable
from typing import TypeVar

import obstore.store
from obstore.exceptions import BaseError

from ctingest import Backoff, Retries, Retryable, disk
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
# Gateways have statuses of their own. 501 is a missing feature, and 507 a full disk.
_TEMPORARY_STATUS = re.compile(r"408|409|429|499|5(?!01|07)\d\d")
# These come with a 400.
_TEMPORARY_CODES = {
    "RequestTimeout",
    "RequestTimeoutException",
    "IncompleteBody",
    "BadDigest",
    "XAmzContentSHA256Mismatch",
    "PriorRequestNotComplete",
    "Throttling",
    "ThrottlingException",
    "KMS.ThrottlingException",
}
# From a store that has never answered, these and silence are more likely to mean a wrong setting.
# The reply to a HEAD has no body, so it gives only the status for any of the codes.
_TEMPORARY_ONCE_ANSWERED = {
    "ExpiredToken",
    "TokenRefreshRequired",
    "RequestTimeTooSkewed",
    "400 Bad Request",
}
# For an error with no status, by the signs in the client's message.
_CAUSES = {
    "kind: Timeout": "it does not answer in time",
    "IncompleteMessage|ConnectionReset|BrokenPipe": "it closes the connection",
    r"Invalid\w+Response": "its reply is invalid",
}
_has_answered: set[str] = set()


def request(bucket: str, retry_for: float, send: Callable[[obstore.store.S3Store], T]) -> T:
    """Raises `FileNotFoundError`, `FileExistsError` for a failed condition, or `StoreFailure`."""
    began = time.monotonic()
    key_retries = Retries(_BACKOFF, retry_for, since=began)
    retries = Retries(_BACKOFF, retry_for, since=began, min_attempts=_MIN_ATTEMPTS)
    while True:
        try:
            settings = client_settings()
        except Retryable as error:
            if key_retries.wait():
                continue
            raise StoreFailure(error.cause, error.remedy) from None
        place = f"{dict(settings).get('endpoint')}/{bucket}"
        try:
            result = send(cached_client(bucket, settings))
        except (BaseError, FileNotFoundError) as error:
            status, cause = _status_and_cause(str(error))
            if isinstance(error, FileNotFoundError) and cause != "NoSuchBucket":
                _has_answered.add(place)
                raise FileNotFoundError(errno.ENOENT, "No such object") from None
            if status in ("304", "412"):
                _has_answered.add(place)
                raise FileExistsError(errno.EEXIST, "The object exists") from None
            is_temporary = _is_temporary(status, cause, has_answered=place in _has_answered)
            # A store that has never answered gets only the fewest attempts.
            may_pass = is_temporary or (not status and retries.failures + 1 < _MIN_ATTEMPTS)
            if not (may_pass and retries.wait()):
                remedy = _REMEDIES.get(cause, _TRY_LATER if is_temporary else _CHECK_ENDPOINT)
                raise StoreFailure(cause, disk.remedy_for(error, remedy)) from None
        else:
            _has_answered.add(place)
            return result


def _is_temporary(status: str, cause: str, *, has_answered: bool) -> bool:
    if _TEMPORARY_STATUS.fullmatch(status) or cause in _TEMPORARY_CODES:
        return True
    return has_answered and (not status or cause in _TEMPORARY_ONCE_ANSWERED)


def _status_and_cause(message: str) -> tuple[str, str]:
    """The body of an error quotes the request, with its token, so only the codes are used."""
    status = re.search(r"status code: ((\d{3})[A-Za-z ]*)", message)
    code = re.search(r"<Code>([\w.]+)</Code>", message)
    if not status:
        causes = (cause for sign, cause in _CAUSES.items() if re.search(sign, message))
        return "", code[1] if code else next(causes, "it does not answer")
    return status[2], code[1] if code else status[1].strip()
