"""Telling the user which settings narrow a command's answer."""

import logging
from collections.abc import Iterable
from datetime import datetime

from ctingest._base.console import logger
from ctingest._config.settings import VARIABLE_RANK, Settings


def state_filters(settings: Settings, names: Iterable[str]) -> dict[str, object]:
    """Log those of the named settings that are set, and return their values for a JSON report.

    It is a warning if one may be for another command: a variable, or a key above the sections.
    """
    given = [name for name in names if name in settings.given and settings[name] is not False]
    filters = {name: _plain(settings[name]) for name in given}
    if filters:
        are_own = all(settings.is_explicit(n) or settings.is_from_section(n) for n in filters)
        parts = [_describe(name, value, settings.given[name]) for name, value in filters.items()]
        logger.log(logging.INFO if are_own else logging.WARNING, "Filters: %s", ", ".join(parts))
    return filters


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return list(value) if isinstance(value, tuple) else value


def _describe(name: str, value: object, rank: float) -> str:
    values = value if isinstance(value, list) else [value]
    flags = " ".join(f"--{name}" if each is True else f"--{name} {each}" for each in values)
    if rank < VARIABLE_RANK:
        return flags
    return f"{flags} (from {'a variable' if rank == VARIABLE_RANK else 'the config file'})"
