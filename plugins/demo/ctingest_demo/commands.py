"""The demo's folder, and the commands that it starts there."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ctingest import Error, UsageError


def start(folder: Path, words: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a command without the user's own settings, which could point at real tables."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CTINGEST_")}
    environment |= {"no_proxy": "*", "NO_PROXY": "*", "CTINGEST_CONTACT": "demo@ctingest.example"}
    command = [sys.executable, "-P", "-m", "ctingest", *words, "--config", os.devnull]
    return subprocess.Popen(command, cwd=folder, env=environment, **options)


@contextmanager
def demo_folder(named: str | None) -> Iterator[Path]:
    if named is None:
        with tempfile.TemporaryDirectory(prefix="ctingest-demo-") as temporary:
            yield Path(temporary)
        return
    folder = Path(os.path.expanduser(named))
    for taken in ("ct", "stg", "logs.json", "domains.txt", "certstream_state.json"):
        if os.path.lexists(folder / taken):
            raise UsageError(
                f"{folder / taken} exists, and the demo would use it",
                remedy="give --dir a new folder",
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"cannot make {folder}: {error.strerror}", remedy="give --dir another folder"
        ) from None
    yield folder
