"""The S3 client, and its settings from the `AWS_*` variables."""

import os
import re
from datetime import timedelta
from functools import cache
from typing import Any

import obstore.store
from obstore.exceptions import UnknownConfigurationKeyError

from ctingest import UsageError

_CREDENTIALS = ("ACCESS_KEY_ID", "WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_")
_ALIASES = ("ENDPOINT_URL", "DEFAULT_REGION")


def client_settings() -> tuple[tuple[str, str], ...]:
    """Settings for both obstore and deltalake. They override the variables that each also reads."""
    raw = {name[4:]: value for name, value in os.environ.items() if name.startswith("AWS_")}
    variable = {name: value.strip() for name, value in raw.items() if value.strip()}
    for name, value in variable.items():
        if not value.isprintable():
            raise UsageError(f"AWS_{name} has a control character in it", remedy="set it again")
    if variable.get("EC2_METADATA_DISABLED", "").lower() == "true" and not any(
        name.startswith(_CREDENTIALS) for name in variable
    ):
        raise UsageError(
            "S3 needs credentials", remedy="set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    # Both clients panic at the carriage return that a file from Windows leaves in a variable.
    stripped = {
        name.lower(): value.strip()
        for name, value in raw.items()
        if value != value.strip() and name not in _ALIASES and _is_setting(name)
    }
    settings = {
        "region": variable.get("REGION") or variable.get("DEFAULT_REGION") or "us-east-1",
        "endpoint": variable.get("ENDPOINT_URL_S3")
        or variable.get("ENDPOINT_URL")
        or variable.get("ENDPOINT"),
        "access_key_id": variable.get("ACCESS_KEY_ID"),
        "secret_access_key": variable.get("SECRET_ACCESS_KEY"),
    }
    if not re.fullmatch(r"https?://[^/\s]+\S*", settings["endpoint"] or "http://unset"):
        raise UsageError("AWS_ENDPOINT_URL is not a URL", remedy="write it as https://HOST:PORT")
    return tuple((stripped | {key: value for key, value in settings.items() if value}).items())


@cache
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
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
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
