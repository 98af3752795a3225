"""The server's process, which the follower starts."""

import logging
import signal
import socket
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ctingest import Client, Command, Context, Error, Report
from ctingest.worker import tune_process
from ctingest_serve.command import serve
from ctingest_serve.follower_link import FollowerLink

logger = logging.getLogger("ctingest")


@dataclass(frozen=True)
class Setup:
    """The follower sends it over the connection, since other users can see a command line."""

    settings: dict[str, Any]
    log_level: int


def main(connection_descriptor: int, listener_descriptor: int) -> int:
    """Serve until SIGTERM. Returns the exit code."""
    connection = Connection(connection_descriptor)
    setup: Setup = connection.recv()
    logger.addHandler(follower := FollowerLink(connection))
    logger.setLevel(setup.log_level)
    logger.propagate = False
    work = partial(_serve, socket.socket(fileno=listener_descriptor), follower)
    try:
        # `Client` stops its command gracefully on KeyboardInterrupt.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        Client(**setup.settings).call(Command("serve", "", work))
    except KeyboardInterrupt:
        pass
    except Error as error:
        logger.warning("the server has failed: %s", error)
        return error.exit_code
    return 0


async def _serve(listener: socket.socket, follower: FollowerLink, context: Context) -> Report:
    tune_process(context.plugins)
    with listener:
        return await serve(context, listener, follower)
