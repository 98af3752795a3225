"""The config file: TOML with a key for each option, and a section for each command."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from ctingest._base.errors import UsageError
from ctingest._base.text import suggest
from ctingest._config.settings import FILE_RANK, SECTION_RANK, Layer
from ctingest._config.textfile import read_text

DEFAULT = Path("ctingest.toml")


@dataclass(frozen=True)
class Config:
    path: Path = DEFAULT
    values: Mapping[str, object] = field(default_factory=dict)
    sections: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """By the name of the command, which may not exist."""

    def with_sections(self, commands: Collection[str], tables: Collection[str]) -> "Config":
        """Split off the commands' sections. `tables` are the options that are tables themselves."""
        by_key = {key_of(command): command for command in commands}
        table_keys = set(map(key_of, tables))
        values: dict[str, object] = {}
        sections: dict[str, Mapping[str, object]] = {}
        for key, value in self.values.items():
            if key in table_keys or not isinstance(value, dict):
                values[key] = value
                continue
            # `[command.verify]` is for a file that also has the key `verify`.
            named = _normalize_keys(value, self.path) if key == "command" else {key: value}
            for name, table in named.items():
                sections.update(self._sections(name, table, by_key))
        return Config(self.path, values, sections)

    def layers(self, *commands: str) -> list[Layer]:
        """Those of the commands' sections, in that order, and then the rest of the file."""
        sections = (
            _layer(self.sections.get(name, {}), SECTION_RANK, f"[{name}] of {self.path}")
            for name in commands
        )
        return [*sections, _layer(self.values, FILE_RANK, str(self.path))]

    def check_keys(self, options: Collection[str], commands: Collection[str]) -> None:
        known = set(map(key_of, options))
        for key in self.values:
            if key not in known:
                remedy = suggest(key, known, "see `ctingest --help` for the names")
                raise UsageError(f"{self.path} has the unknown key {key!r}", remedy=remedy)
        for name in self.sections:
            if name not in commands:
                remedy = suggest(name, commands, "see `ctingest --help` for the commands")
                raise UsageError(f"{self.path} has the unknown section {name!r}", remedy=remedy)

    def check_section(self, command: str, options: Collection[str]) -> None:
        known = set(map(key_of, options))
        for key in self.sections[command]:
            if key not in known:
                raise UsageError(
                    f"[{command}] of {self.path} cannot set {key!r}",
                    remedy=suggest(key, known, "remove it, or move it above the first section"),
                )

    def _sections(
        self, key: str, value: object, commands: Mapping[str, str]
    ) -> Iterator[tuple[str, Mapping[str, object]]]:
        """`[catalog.status]` and `["catalog status"]` are the same section."""
        table = _normalize_keys(value, self.path) if isinstance(value, dict) else {}
        if key in commands and isinstance(value, dict):
            yield commands[key], table
        elif table and all(isinstance(item, dict) for item in table.values()):
            for inner, item in table.items():
                yield from self._sections(f"{key}-{inner}", item, commands)
        else:
            yield f"command.{key}" if key in commands else key, table


def read_config(named: str | None) -> Config:
    if named is None and not os.path.exists(DEFAULT):
        return Config()
    import tomllib

    path = Path(named or DEFAULT)
    try:
        document = tomllib.loads(read_text(path, "config file"))
    except (ValueError, RecursionError) as error:
        cause = f"the config file {path} is not valid TOML: {error}"
        raise UsageError(cause, remedy="correct that line") from None
    return Config(path, _normalize_keys(document, path))


@lru_cache(maxsize=1024)
def key_of(name: str) -> str:
    return re.sub("[_ ]", "-", name.strip().lower())


def _layer(values: Mapping[str, object], rank: float, place: str) -> Layer:
    return Layer(
        rank,
        lambda option: values.get(key_of(option.name)),
        lambda option: f"{option.name} in {place}",
    )


def _normalize_keys(table: Mapping[str, object], path: Path) -> dict[str, object]:
    normalized: dict[str, object] = {}
    for name, value in table.items():
        if (key := key_of(name)) in normalized:
            raise UsageError(f"{path} sets {key} twice", remedy="keep one of them")
        normalized[key] = value
    return normalized
