"""The command line: it parses, calls the client, and prints."""

from ctingest._cli.main import program

__all__ = ["program"]
