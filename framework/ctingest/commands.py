"""The framework's commands as functions, for a plugin's command to call. They need trio.

Each returns a `Report`, whose `result()` is what the method of `Client` returns. A failure of the
command is the report's `failure`, and is not raised.
"""

from ctingest._commands.gaps import gaps
from ctingest._commands.merge import merge
from ctingest._commands.run import run
from ctingest._commands.status import status

__all__ = ["gaps", "merge", "run", "status"]
