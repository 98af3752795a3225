"""A catalog's URL, in SQLAlchemy's syntax."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from ctingest.values import seconds

_SCHEMES = {"sqlite": "sqlite", "duckdb": "duckdb", "postgresql": "postgresql"}
_SCHEMES |= {"postgres": "postgresql"}
_LOCK_TIMEOUT = 10.0


@dataclass(frozen=True)
class CatalogUrl:
    engine: str
    target: str = field(repr=False)
    """An absolute path, or what libpq takes."""
    lock_timeout: float = _LOCK_TIMEOUT
    """How long to wait for a database that is locked."""

    @classmethod
    def parse(cls, text: str) -> CatalogUrl:
        found = re.fullmatch(r"([a-z]+)(?:\+\w+)?://([^\0]*)", text, re.IGNORECASE)
        if not found or found[1].lower() not in _SCHEMES:
            raise ValueError("sqlite:///FILE, duckdb:///FILE or postgresql://USER@HOST/DATABASE")
        engine, rest = _SCHEMES[found[1].lower()], found[2]
        if engine == "postgresql":
            if re.match(r"[^/@]*:[^/@]*[^/@0-9\]][^/@]*/.*@|[^/]*@[^/]*@", rest):
                raise ValueError("a URL whose password has %2F for / and %40 for @")
            return cls(engine, f"postgresql://{rest}")
        path, _, query = rest.partition("?")
        if not path.startswith("/") or path[1:] in ("", ":memory:"):
            raise ValueError(f"a file, as {engine}:///relative/path or {engine}:////absolute/path")
        if query and not query.startswith("timeout="):
            raise ValueError("no parameter but ?timeout=SECONDS")
        target = os.path.realpath(os.path.expanduser(unquote(path[1:])))
        return cls(
            engine, target, seconds(query.removeprefix("timeout=")) if query else _LOCK_TIMEOUT
        )

    def __str__(self) -> str:
        if self.engine == "postgresql":
            return re.sub(r"(?<=//)([^/:]*):.*@", r"\1:***@", self.target).partition("?")[0]
        return f"{self.engine}:///{self.target}"

    @property
    def path(self) -> Path:
        return Path(self.target)
