"""A process that runs one query at a time. Requests and results are pickled, over its pipes."""

import gc
import os
import pickle
from contextlib import suppress

from ctingest import Client, Error

LENGTH_BYTES = 8


def framed(value: object) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(LENGTH_BYTES) + data


def work() -> None:
    """Until the server closes the pipe."""
    requests, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A plugin may read or print.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.nice(10)  # the feed comes first
    client = None
    with suppress(BrokenPipeError), results:
        while header := requests.read(LENGTH_BYTES):
            settings, query = pickle.loads(requests.read(int.from_bytes(header)))
            client = client or Client(**settings)
            try:
                outcome = query(client)
            except Error as error:
                outcome = error
            results.write(framed(outcome))
            results.flush()
            if not gc.get_freeze_count():
                gc.freeze()  # the imported modules, which each collection would visit
