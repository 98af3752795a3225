"""The `delta-table` plugin: `--table PATH` means `--sink delta:PATH`.

It is separate from the `delta` plugin, so that another sink can replace that one.
"""

import ctingest
from ctingest_delta_sink import KIND


@ctingest.hookimpl
def ctingest_table(location: str) -> str:
    return KIND + location.removeprefix(KIND)
