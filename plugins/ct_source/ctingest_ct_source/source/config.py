"""Settings of the connection to one log, from the `transport` table of the config file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ctingest import Settings, UsageError
from ctingest_ct_source.model.log import log_url
from ctingest_ct_source.net.concurrency import MOST_CONNECTIONS
from ctingest_ct_source.protocols.page_size import LARGEST


@dataclass(frozen=True)
class Transport:
    timeout: float
    rate: float = math.inf
    connections: int = MOST_CONNECTIONS
    page_size: int = LARGEST
    keep_alive: bool = True


def read_transports(settings: Settings) -> tuple[Transport, dict[str, Transport]]:
    """The default, and the logs or hosts that depart from it."""
    base = {"timeout": min(max(settings["retry-for"], 5), 30), "rate": settings["rate"] or math.inf}
    tables: Mapping[str, object] = settings["transport"] or {}
    return Transport(**base), {
        log_url(url): Transport(**base | _checked(url, table)) for url, table in tables.items()
    }


def _checked(url: str, table: object) -> dict[str, Any]:
    kinds = {field.name: field.type for field in fields(Transport)}
    where = f'[transport."{url}"] in the config file'
    if not isinstance(table, dict):
        raise UsageError(f"transport has {url} = {table!r}; make it a table, {where}")
    values = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    for key, value in values.items():
        if key not in kinds:
            known = ", ".join(kinds).replace("_", "-")
            raise UsageError(f"{where} has the unknown key {key!r}; choose from {known}")
        allowed = (int, float) if kinds[key] is float else (kinds[key],)
        if type(value) not in allowed or not (isinstance(value, bool) or value > 0):
            expected = "true or false" if kinds[key] is bool else "a number above 0"
            raise UsageError(f"{key} of {where} is {value!r}; give it {expected}")
    return values
