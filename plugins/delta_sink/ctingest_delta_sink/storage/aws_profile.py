"""Settings from `~/.aws`, and keys from anywhere but the variables, as botocore finds them.

That covers profiles, SSO, assumed roles, web identities, containers and instances.
"""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

from ctingest import Error, UsageError

_FILES = {"CONFIG_FILE": "~/.aws/config", "SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_DEFAULT_REGION = "us-east-1"


class Profile:
    def __init__(self, name: str | None, has_files: bool) -> None:
        self._name, self._has_files = name, has_files
        self._lock = threading.Lock()

    def location(self) -> dict[str, str]:
        """The region, and the endpoint if there is one."""
        found = {"region": _DEFAULT_REGION}
        if self._has_files or self._name:
            with self._using_botocore():
                config = self._session.get_scoped_config()
                services = self._session.full_config.get("services", {})
            own = services.get(config.get("services"), {}).get("s3", {})
            found["region"] = config.get("region") or _DEFAULT_REGION
            if endpoint := own.get("endpoint_url") or config.get("endpoint_url"):
                found["endpoint"] = endpoint
        return found

    def keys(self) -> dict[str, str]:
        """botocore replaces temporary keys some minutes before they expire."""
        with self._using_botocore():
            credentials = self._session.get_credentials()
            frozen = credentials and credentials.get_frozen_credentials()
        if not frozen:
            remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            raise UsageError("S3 needs credentials", remedy=remedy)
        keys = {"access_key_id": frozen.access_key, "secret_access_key": frozen.secret_key}
        return keys | ({"session_token": frozen.token} if frozen.token else {})

    @cached_property
    def _session(self) -> Any:
        import botocore.session

        return botocore.session.Session(profile=self._name)

    @contextmanager
    def _using_botocore(self) -> Iterator[None]:
        try:
            from botocore import exceptions
        except ImportError:
            remedy = "install ctingest with its `s3` extra"
            raise UsageError("reading AWS profiles needs botocore", remedy=remedy) from None
        cause = f"cannot use the AWS profile {self._name or 'default'}"
        try:
            with self._lock:
                yield
        except (exceptions.ProfileNotFound, exceptions.ConfigParseError) as error:
            raise UsageError(f"{cause}: {error}", remedy="check AWS_PROFILE and ~/.aws") from None
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            remedy = "check ~/.aws, and for SSO, run `aws sso login`"
            raise Error(f"{cause}: {' '.join(str(error).split())}", remedy=remedy) from None


def find(variables: Mapping[str, str]) -> Profile:
    """`variables` are those that begin with `AWS_`, without that prefix."""
    paths = [os.path.expanduser(variables.get(name, path)) for name, path in _FILES.items()]
    versions = tuple((path, os.stat(path).st_mtime_ns) for path in paths if os.path.exists(path))
    return _profile(tuple(variables.items()), versions)


@lru_cache(maxsize=1)
def _profile(variables: tuple[tuple[str, str], ...], files: tuple[tuple[str, int], ...]) -> Profile:
    """Made again when a variable or a file has changed."""
    named = dict(variables)
    return Profile(named.get("PROFILE") or named.get("DEFAULT_PROFILE"), bool(files))
