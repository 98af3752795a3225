"""Settings of the connection to one log, from the `transport` table of the config file."""

import math
from collections.abc import Mapping
from typing import Annotated

import msgspec

from ctingest import Settings, UsageError
from ctingest_ct_source.model.log import log_url
from ctingest_ct_source.net.concurrency import MAX_CONNECTIONS
from ctingest_ct_source.protocols.page_size import LARGEST

_Positive = msgspec.Meta(gt=0)


class TransportSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    timeout: Annotated[float, _Positive]
    rate: Annotated[float, _Positive] = math.inf
    connections: Annotated[int, _Positive] = MAX_CONNECTIONS
    page_size: Annotated[int, _Positive] = LARGEST
    keep_alive: bool = True
    tiles: bool = True
    """Whether to use the data tiles of an RFC 6962 log, if it has them."""


def read_transports(settings: Settings) -> tuple[TransportSettings, dict[str, TransportSettings]]:
    """The default settings, and those for each log or host that has its own."""
    base = {"timeout": min(max(settings["retry-for"], 5), 30), "rate": settings["rate"] or math.inf}
    tables: Mapping[str, object] = settings["transport"] or {}
    return TransportSettings(**base), {
        log_url(url): _convert(url, base, t) for url, t in tables.items()
    }


def _convert(url: str, base: Mapping[str, float], table: object) -> TransportSettings:
    section = f'[transport."{url}"] in the config file'
    if not isinstance(table, Mapping):
        raise UsageError(f"transport has {url} = {table!r}", remedy=f"make it a table, {section}")
    values = {
        key.strip().lower().replace("_", "-"): _trimmed(value) for key, value in table.items()
    }
    try:
        return msgspec.convert({**base, **values}, TransportSettings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{section} is invalid: {str(error).replace('$.', '')}",
            remedy="timeout, rate, connections and page-size take a number above 0, and "
            "keep-alive and tiles take true or false",
        ) from None


def _trimmed(value: object) -> object:
    """As for other settings, a value may be written as a string."""
    return value.strip().lower() if isinstance(value, str) else value
