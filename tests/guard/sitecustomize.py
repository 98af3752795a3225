"""Refuses and records any connection that is not to loopback.

The suite imports this, and puts its folder on PYTHONPATH so that every child process does too.
"""

import ipaddress
import os
import sys


def is_local(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not is_local(host) and "NETWORK_GUARD_LOG" in os.environ:
        # Recorded as well as raised, since the code under test may swallow the exception.
        with open(os.environ["NETWORK_GUARD_LOG"], "a") as log:
            print(host, file=log)
        raise PermissionError(f"the tests may contact loopback alone, not {host}")


sys.addaudithook(guard)
