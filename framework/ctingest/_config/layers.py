"""The sources of settings other than the config file: flags, Python arguments and variables."""

import keyword
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache

from ctingest._config.settings import FLAG_RANK, VARIABLE_RANK, Layer, Option


def flag_layer(flags: Mapping[str, object]) -> Layer:
    def label(option: Option) -> str:
        return str(option.metavar) if option.is_argument else f"--{option.name}"

    return Layer(FLAG_RANK, lambda option: flags.get(option.name), label)


def argument_layer(arguments: Mapping[str, object], rank: float) -> Layer:
    def label(option: Option) -> str:
        return python_name(option.name)

    return Layer(rank, lambda option: arguments.get(label(option)), label)


def environment_layer() -> Layer:
    def value_of(option: Option) -> object | None:
        text = "" if option.is_table else os.environ.get(option.variable, "").strip()
        if not text:
            return None
        return list(_values_in(text, option.variable_separator)) if option.repeatable else text

    return Layer(VARIABLE_RANK, value_of, lambda option: option.variable)


def _values_in(text: str, separator: str | None) -> Iterator[str]:
    for line in map(str.strip, text.split("\n")):
        is_whole = separator is None or os.path.exists(os.path.expanduser(line))
        values = [line] if is_whole else re.split(str(separator), line)
        yield from filter(None, map(str.strip, values))


@cache
def python_name(name: str) -> str:
    """The argument or method for an option or a command: `staging_path`, `from_`."""
    identifier = re.sub("[- ]", "_", name)
    return f"{identifier}_" if keyword.iskeyword(identifier) else identifier
