"""The S3 client, and its settings from the `AWS_*` variables and from `~/.aws`."""

import os
import re
from datetime import timedelta
from functools import lru_cache
from typing import Any

import obstore.store
from obstore.exceptions import UnknownConfigurationKeyError

from ctingest import UsageError
from ctingest_delta_sink.storage import aws_profile

_KEY_VARIABLES = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
_ALIASES = ("ENDPOINT_URL", "DEFAULT_REGION")


def client_settings() -> tuple[tuple[str, str], ...]:
    """Settings for both obstore and deltalake. They override the variables that each also reads.

    The keys are always explicit, so that data and commits are written under one identity.
    """
    raw = {name[4:]: value for name, value in os.environ.items() if name.startswith("AWS_")}
    variable = {name: value.strip() for name, value in raw.items() if value.strip()}
    for name, value in variable.items():
        if not value.isprintable():
            raise UsageError(f"AWS_{name} has a control character in it", remedy="set it again")
    # Both clients panic at the carriage return that a file from Windows leaves in a variable.
    stripped = {
        name.lower(): value.strip()
        for name, value in raw.items()
        if value != value.strip() and name not in _ALIASES and _is_setting(name)
    }
    endpoint = variable.get("ENDPOINT_URL_S3") or variable.get("ENDPOINT_URL")
    settings = {
        "region": variable.get("REGION") or variable.get("DEFAULT_REGION"),
        "endpoint": endpoint or variable.get("ENDPOINT"),
    }
    if not re.fullmatch(r"https?://[^/\s]+\S*", settings["endpoint"] or "http://unset"):
        raise UsageError("AWS_ENDPOINT_URL is not a URL", remedy="write it as https://HOST:PORT")
    given = {key: value for key, value in settings.items() if value}
    has_keys = "ACCESS_KEY_ID" in variable
    found = aws_profile.find(variable).settings(
        with_keys=not has_keys, with_endpoint="endpoint" not in given
    )
    if has_keys:
        given |= {name.lower(): variable.get(name, "") for name in _KEY_VARIABLES if name in raw}
    elif "SESSION_TOKEN" in raw:
        found.setdefault("session_token", "")  # it belongs to other keys
    return tuple((stripped | found | given).items())


@lru_cache(maxsize=8)  # temporary keys are replaced from time to time
def cached_client(bucket: str, settings: tuple[tuple[str, str], ...]) -> obstore.store.S3Store:
    config: Any = dict(settings)
    return obstore.store.S3Store(
        bucket,
        config=config,
        client_options={
            "allow_http": True,
            "timeout": timedelta(minutes=5),
            "read_timeout": timedelta(seconds=30),
        },
        retry_config={"max_retries": 0},  # `s3_requests` does that
    )


def _is_setting(name: str) -> bool:
    config: Any = {name.lower(): ""}
    try:
        obstore.store.S3Store("bucket", config=config)
    except UnknownConfigurationKeyError:
        return False
    except obstore.exceptions.BaseError:  # the value is wrong, so the key is known
        pass
    return True
