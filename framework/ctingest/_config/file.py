"""The config file: TOML with one key for each option."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ctingest._base.errors import UsageError
from ctingest._base.textfile import read_text
from ctingest._config.settings import Layer, suggest

DEFAULT = Path("ctingest.toml")


@dataclass(frozen=True)
class Config:
    path: Path
    raw: Mapping[str, object]

    @property
    def layer(self) -> Layer:
        return Layer(self.raw, lambda option: f"{option.name} in {self.path}")

    def check_keys(self, known: Collection[str]) -> None:
        for key in self.raw:
            if key not in known:
                raise UsageError(f"{self.path} has the unknown key {key!r}; {suggest(key, known)}")


def read_config(named: str | None) -> Config:
    if named is None and not os.path.exists(DEFAULT):
        return Config(DEFAULT, {})
    import tomllib

    path = Path(named or DEFAULT)
    try:
        document = tomllib.loads(read_text(path, "config file"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the config file {path} is not valid TOML: {error}; mend it") from None
    raw: dict[str, object] = {}
    for key, value in document.items():
        name = key.strip().lower().replace("_", "-")
        if name in raw:
            raise UsageError(f"{path} sets {name} twice; keep one of them")
        raw[name] = value
    return Config(path, raw)
