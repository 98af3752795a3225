"""Small text files, read the way people's editors save them."""

import codecs
import os
from pathlib import Path

from ctingest._base.errors import UsageError

MAX_BYTES = 16 << 20


def read_text(path: Path, what: str) -> str:
    """The text of a file in UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the {what} {path}: {error.strerror}; check the path"
        ) from None
    if len(data) > MAX_BYTES:
        raise UsageError(
            f"{path} is over {MAX_BYTES >> 20} MiB, so it is no {what}; check the path"
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"the {what} {path} is not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
