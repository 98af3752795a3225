"""Reading the small text files that users write."""

import codecs
import os
from pathlib import Path

from ctingest._base.errors import UsageError

MAX_BYTES = 16 << 20


def read_text(path: Path | None, what: str) -> str:
    """The text of a UTF-8 or UTF-16 file of up to 16 MiB, with any BOM and any line endings.

    `what`, such as "config file", names it in the `UsageError` that is raised if it is unreadable.
    With no path, it reads standard input.
    """
    name = path or "on standard input"
    try:
        with open(os.path.expanduser(path) if path else 0, "rb", closefd=bool(path)) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"cannot read the {what} {name}: {error.strerror}"
        raise UsageError(cause, remedy="check the path") from None
    if len(data) > MAX_BYTES:
        cause = (
            f"{path or 'the input'} is over {MAX_BYTES >> 20} MiB, which is too large for a {what}"
        )
        raise UsageError(cause, remedy="check the path")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        cause = f"the {what} {name} is not UTF-8 text"
        raise UsageError(cause, remedy="save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
