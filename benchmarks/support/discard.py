"""A plugin whose sink discards its rows. `discard:FILE` notes the time of each batch there."""

import time

import ctingest


class Discard:
    def __init__(self, path: str) -> None:
        self._path = path

    def write(self, batch: object) -> None:
        if self._path:
            with open(self._path, "a") as file:
                print(time.time(), file=file)


@ctingest.hookimpl
def ctingest_sink(url: str) -> Discard | None:
    return Discard(url.removeprefix("discard:")) if url.startswith("discard:") else None
