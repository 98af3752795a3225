"""Options, and how each gets its value: flag, else environment, else file, else default."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctingest._base.console import hide_password_of
from ctingest._base.errors import UsageError

_SWITCH = {"1": True, "true": True, "yes": True, "on": True}
_SWITCH |= {"0": False, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Option:
    """One setting: the flag `--name`, the variable `CTINGEST_NAME` and the config key `name`.

    Without a `metavar` it is a switch. `parse` turns text into the value; its `ValueError` says
    what was expected. Options that share a `group` are ways to say one thing, so one is taken.
    """

    name: str
    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    default: Any = None
    choices: tuple[str, ...] = ()
    repeatable: bool = False
    topic: str = "storage"
    group: str | None = None
    short: str | None = None
    is_argument: bool = False
    """A word after the command, which has to be there, in place of a flag."""
    is_secret: bool = False
    """A URL whose password, if it has one, is kept out of all messages."""
    is_table: bool = False
    """A table of the config file, passed on as it is, with no flag and no variable."""

    @property
    def variable(self) -> str:
        return "CTINGEST_" + self.name.upper().replace("-", "_")


@dataclass(frozen=True)
class Settings(Mapping[str, Any]):
    """The value of each option, by name.

    `given` has those that are not at their default: 0 for a flag, 1 for a variable, 2 for the file.
    """

    by_name: Mapping[str, Any]
    given: Mapping[str, int] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)


@dataclass(frozen=True)
class Layer:
    """Raw values from one place, and how a message names an option there."""

    raw: Mapping[str, object]
    label: Callable[[Option], str]


def flag_layer(flags: Mapping[str, object]) -> Layer:
    return Layer(flags, lambda option: f"--{option.name}")


def environment_layer(options: Iterable[Option]) -> Layer:
    raw: dict[str, object] = {}
    for option in options:
        if not option.is_table and (text := os.environ.get(option.variable, "").strip()):
            raw[option.name] = re.findall(r"[^,\s][^,]*", text) if option.repeatable else text
    return Layer(raw, lambda option: option.variable)


def resolve(options: Sequence[Option], layers: Sequence[Layer]) -> Settings:
    """Give each option its value from the first layer that speaks of it or of its group."""
    values = {option.name: _default(option) for option in options}
    given: dict[str, int] = {}
    settled: set[str] = set()
    for rank, layer in enumerate(layers):
        taken: dict[str, Option] = {}
        for option in options:
            group = option.group or option.name
            if option.name not in layer.raw or group in settled:
                continue
            if group in taken:
                both = f"{layer.label(taken[group])} and {layer.label(option)}"
                raise UsageError(f"{both} say the same thing in two ways; keep one of them")
            taken[group] = option
            values[option.name] = _value(option, layer)
            given[option.name] = rank
        settled.update(taken)
    return Settings(values, given)


def suggest(word: str, known: Iterable[str]) -> str:
    """A remedy for a word that is not among the known ones."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(choices)}"


def _default(option: Option) -> object:
    if option.default is not None:
        return option.default
    return () if option.repeatable else False if option.metavar is None else None


def _value(option: Option, layer: Layer) -> object:
    raw = layer.raw[option.name]
    if option.is_table:
        if not isinstance(raw, dict):
            raise UsageError(f"{layer.label(option)} is {raw!r}; make it a table")
        return raw
    if not option.repeatable:
        return _parse(option, raw, layer)
    return tuple(_parse(option, item, layer) for item in (raw if isinstance(raw, list) else [raw]))


def _parse(option: Option, raw: object, layer: Layer) -> object:
    text = str(raw).strip()
    if option.is_secret:
        hide_password_of(text)
    try:
        if option.metavar is None:
            return _one_of(text, _SWITCH, "true or false")
        if isinstance(raw, bool | list | dict) or not text:
            raise ValueError(f"a value ({option.metavar})")
        if option.choices:
            return _one_of(text, {c: c for c in option.choices}, " or ".join(option.choices))
        return option.parse(text)
    except ValueError as expected:
        shown = "not usable" if option.is_secret and re.search("[@=]", text) else repr(text)
        raise UsageError(f"{layer.label(option)} is {shown}; give it {expected}") from None


def _one_of(text: str, meanings: Mapping[str, object], expected: str) -> object:
    if text.lower() not in meanings:
        raise ValueError(expected)
    return meanings[text.lower()]
