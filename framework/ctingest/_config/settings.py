"""Options, and how each gets its value from the first source that has one."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from os import PathLike, fsdecode
from typing import Any

from ctingest._base.console import logger
from ctingest._base.errors import UsageError
from ctingest._base.redaction import remember_password

_BOOLEANS = {"1": True, "true": True, "yes": True, "on": True}
_BOOLEANS |= {"0": False, "false": False, "no": False, "off": False}
_LISTS = (list, tuple, set, frozenset)

# The ranks of the sources of settings. The lowest wins.
FLAG_RANK, CLIENT_RANK, VARIABLE_RANK, SECTION_RANK, FILE_RANK = 0, 0.5, 1, 1.5, 2


@dataclass(frozen=True)
class Option:
    """One setting: the flag `--name`, the variable `CTINGEST_NAME` and the config key `name`."""

    name: str
    """In lower case, with hyphens between words."""
    help: str
    """One line for `--help`."""
    metavar: str | None = None
    """What the help calls the value. Without it, the option is a switch."""
    parse: Callable[[str], Any] = str
    """Turns text into the value. The message of its `ValueError` says what was expected."""
    default: Any = None
    """The value if none is given. It is not parsed."""
    choices: tuple[str, ...] = ()
    """If given, the only values that are accepted, in any letter case."""
    repeatable: bool = False
    """Whether it can be given several times. Its value is then a tuple."""
    topic: str = "storage"
    """Commands with this topic take the option, and all take the topic "".

    If no command has the topic, all take the option, and it gets its own heading in the help.
    """
    group: str | None = None
    """Options of one group are alternatives: only the one from the nearest source applies."""
    short: str | None = None
    """One letter, for a short flag."""
    is_argument: bool = False
    """Whether it is a word after the command, and not a flag. With a `separator`, several words."""
    is_secret: bool = False
    """Whether it is a secret, or a URL whose password must be masked in all messages."""
    is_table: bool = False
    """Whether it is a table of the config file, passed on unparsed, with no flag or variable."""
    help_topic: str | None = None
    """If given, only commands that have this topic too list the option in their help."""
    separator: str | None = None
    """If given, the option can be repeated, and its value is the texts joined by this."""
    is_flag_only: bool = False
    """Whether only a flag or an argument of `Client` can set it, as when it deletes data."""
    is_required: bool = True
    """For an argument: whether it has to be given."""
    variable_separator: str | None = None
    """A regular expression for the commas that cannot be part of a value, such as ",".

    The variable of a repeatable option has a value on each line. With this, a line can have
    several, unless it is the path of a file that exists.
    """
    owner: str | None = field(default=None, kw_only=True)
    """The outside plugin that adds it. ctingest sets this."""

    @property
    def variable(self) -> str:
        """The name of its environment variable."""
        return "CTINGEST_" + self.name.upper().replace("-", "_")


@dataclass(frozen=True)
class Settings(Mapping[str, Any]):
    """The value of every option, by name."""

    by_name: Mapping[str, Any]
    """The values."""
    given: Mapping[str, float] = field(default_factory=dict)
    """The options that were set, each with the rank of its source. The lowest rank wins.

    0 is a flag or a method's argument, 0.5 an argument of `Client`, 1 a variable, 1.5 the
    command's section of the config file, and 2 the rest of that file.
    """
    unparsed: Mapping[str, object] = field(default_factory=dict, repr=False, compare=False)
    """The options that were set, as they were written. A `Client` takes these values."""

    def __getitem__(self, name: str) -> Any:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    def is_flag(self, name: str) -> bool:
        """Whether it was set for this very command, by a flag or by an argument of the method."""
        return self.given.get(name) == FLAG_RANK

    def is_explicit(self, name: str) -> bool:
        """Whether a flag or any argument set it, as opposed to a variable or the config file."""
        return self.given.get(name) in (FLAG_RANK, CLIENT_RANK)

    def is_from_section(self, name: str) -> bool:
        """Whether the command's own section of the config file set it."""
        return self.given.get(name) == SECTION_RANK

    def nearest(self, *names: str) -> list[str]:
        """Those of the options that come from the highest-priority source that sets any of them."""
        given = [name for name in names if name in self.given]
        return [name for name in given if self.given[name] == min(self.given[n] for n in given)]

    def select(self, names: Collection[str]) -> "Settings":
        """Only these options."""
        given = {name: self.given[name] for name in names if name in self.given}
        return Settings({name: self[name] for name in names}, given)

    def overlaid(self, overrides: "Settings") -> "Settings":
        """A copy in which `overrides` decides the value and the source of each of its options."""
        given = {name: rank for name, rank in self.given.items() if name not in overrides.by_name}
        return Settings(
            {**self.by_name, **overrides.by_name},
            {**given, **overrides.given},
            {**self.unparsed, **overrides.unparsed},
        )


@dataclass(frozen=True)
class Layer:
    """Unparsed values from one source, such as the flags."""

    rank: float
    value_of: Callable[[Option], object | None]
    label: Callable[[Option], str]
    """How a message refers to an option in this source."""


def resolve(options: Sequence[Option], layers: Sequence[Layer]) -> Settings:
    """Give each option its value from the first layer that sets it, or another of its group."""
    values = {option.name: _default(option) for option in options}
    given: dict[str, float] = {}
    unparsed: dict[str, object] = {}
    resolved_groups: set[str] = set()
    for layer in layers:
        found: dict[str, Option] = {}
        for option in options:
            group, raw = option.group or option.name, layer.value_of(option)
            if raw is None or group in resolved_groups:
                continue
            if option.is_flag_only and layer.rank >= VARIABLE_RANK:
                _ignore_or_refuse(option, layer)
                continue
            value = _value(option, raw, layer.label(option))
            # A switch that is off excludes no other.
            if group in found and value is False:
                continue
            if group in found and values[found[group].name] is not False:
                both = f"{layer.label(found[group])} and {layer.label(option)}"
                raise UsageError(f"{both} cannot be used together", remedy="keep one of them")
            found[group] = option
            values[option.name], unparsed[option.name] = value, raw
            given[option.name] = layer.rank
        resolved_groups.update(found)
    return Settings(values, given, unparsed)


def _ignore_or_refuse(option: Option, layer: Layer) -> None:
    """A variable may be meant for something else, but a key of the config file is not."""
    error = UsageError(
        f"{layer.label(option)} cannot set --{option.name}", remedy="remove it, and pass the flag"
    )
    if layer.rank > VARIABLE_RANK:
        raise error
    logger.warning("%s", error)


def _default(option: Option) -> object:
    if option.default is not None:
        return option.default
    if option.repeatable:
        return ()
    return False if option.metavar is None else None


def _value(option: Option, raw: object, label: str) -> object:
    if option.is_table:
        if not isinstance(raw, Mapping):
            raise UsageError(f"{label} is not a table", remedy=f"write it as [{option.name}]")
        return raw
    if not (option.repeatable or option.separator):
        return _parse(option, raw, label)
    is_single = isinstance(raw, str | bytes | Mapping)
    items = raw if isinstance(raw, Iterable) and not is_single else [raw]
    values = tuple(_parse(option, item, label) for item in items)
    return (option.separator.join(map(str, values)) or None) if option.separator else values


def _parse(option: Option, raw: object, label: str) -> object:
    text = _as_text(option, raw).strip()
    if option.is_secret:
        remember_password(text)
    try:
        if option.metavar is None:
            return _one_of(text, _BOOLEANS, "true or false")
        if isinstance(raw, (bool, Mapping, *_LISTS)) or not text:
            raise ValueError(f"a value ({option.metavar})")
        if option.choices:
            return _one_of(text, {c: c for c in option.choices}, " or ".join(option.choices))
        return option.parse(text)
    except ValueError as expected:
        is_hidden = option.is_secret and (re.search("[@=]|://", text) or not isinstance(raw, str))
        shown = "not usable" if is_hidden else repr(text)
        raise UsageError(f"{label} is {shown}", remedy=f"give it {expected}") from None


def _as_text(option: Option, raw: object) -> str:
    """A Python or TOML value as it would be typed, so that one parser checks every source."""
    if isinstance(raw, timedelta):
        number = f"{raw.total_seconds():f}".rstrip("0").rstrip(".")
        return number if option.metavar == "SECONDS" else f"{number}s"
    return fsdecode(raw) if isinstance(raw, PathLike | bytes) else str(raw)


def _one_of(text: str, meanings: Mapping[str, object], expected: str) -> object:
    if text.lower() not in meanings:
        raise ValueError(expected)
    return meanings[text.lower()]
