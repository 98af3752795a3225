"""Settings from `~/.aws`, and keys from anywhere but the variables, as botocore finds them.

That covers profiles, SSO, assumed roles, web identities, containers and instances.
"""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ctingest import Error, Retryable, UsageError

_FILES = {"CONFIG_FILE": "~/.aws/config", "SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_DEFAULT_REGION = "us-east-1"


class Profile:
    """Its files are read again when they change, which is how keys are rotated."""

    def __init__(self, name: str | None, paths: Sequence[str]) -> None:
        self._name, self._paths = name, paths
        self._lock = threading.Lock()
        self._session: Any = None
        self._versions: list[tuple[int, int] | None] = []
        self._has_worked = self._had_endpoint = False

    def settings(self, *, with_keys: bool, with_endpoint: bool) -> dict[str, str]:
        """Once it has worked, a failure is `Retryable`, as a file may be being rewritten."""
        with self._lock:
            if (versions := list(map(_version_of, self._paths))) != self._versions:
                self._session, self._versions = None, versions
            try:
                found = self._location()
                # Otherwise the requests for another store would go to Amazon's.
                if with_endpoint and self._had_endpoint and "endpoint" not in found:
                    raise Error(f"{self} has lost its endpoint_url", remedy="put it back")
                found |= self._keys() if with_keys else {}
            except Error as error:
                self._session = None
                if self._has_worked:
                    raise Retryable(error.cause, remedy=error.remedy) from None
                raise
            self._has_worked, self._had_endpoint = True, "endpoint" in found
            return found

    def __str__(self) -> str:
        return f"the AWS profile {self._name or 'default'}"

    def _location(self) -> dict[str, str]:
        """The region, and the endpoint if there is one."""
        found = {"region": _DEFAULT_REGION}
        if any(self._versions) or self._name:
            with self._using_botocore() as session:
                config = session.get_scoped_config()
                services = session.full_config.get("services", {})
            own = services.get(config.get("services"), {}).get("s3", {})
            found["region"] = config.get("region") or _DEFAULT_REGION
            if endpoint := own.get("endpoint_url") or config.get("endpoint_url"):
                found["endpoint"] = endpoint
        return found

    def _keys(self) -> dict[str, str]:
        """botocore replaces temporary keys some minutes before they expire."""
        with self._using_botocore() as session:
            credentials = session.get_credentials()
            frozen = credentials and credentials.get_frozen_credentials()
        if not frozen:
            remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            raise UsageError("S3 needs credentials", remedy=remedy)
        keys = {"access_key_id": frozen.access_key, "secret_access_key": frozen.secret_key}
        return keys | ({"session_token": frozen.token} if frozen.token else {})

    @contextmanager
    def _using_botocore(self) -> Iterator[Any]:
        try:
            from botocore import exceptions, session
        except ImportError:
            remedy = "install ctingest with its `s3` extra"
            raise UsageError("reading AWS profiles needs botocore", remedy=remedy) from None
        cause = f"cannot use {self}"
        try:
            self._session = self._session or session.Session(profile=self._name)
            yield self._session
        except (exceptions.ProfileNotFound, exceptions.ConfigParseError) as error:
            raise UsageError(f"{cause}: {error}", remedy="check AWS_PROFILE and ~/.aws") from None
        # Its providers let other errors through: from a token file, a `credential_process`, or
        # keys that have expired.
        except Exception as error:
            remedy = "check ~/.aws, and for SSO, run `aws sso login`"
            raise Error(f"{cause}: {' '.join(str(error).split())}", remedy=remedy) from None


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size


def find(variables: Mapping[str, str]) -> Profile:
    """`variables` are those that begin with `AWS_`, without that prefix."""
    paths = tuple(os.path.expanduser(variables.get(name, path)) for name, path in _FILES.items())
    return _profile(tuple(variables.items()), paths)


@lru_cache(maxsize=1)
def _profile(variables: tuple[tuple[str, str], ...], paths: tuple[str, ...]) -> Profile:
    """Made again when a variable has changed."""
    named = dict(variables)
    return Profile(named.get("PROFILE") or named.get("DEFAULT_PROFILE"), paths)
