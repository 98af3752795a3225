"""The command line: it parses the flags, runs the command, and prints its report."""

from ctingest._cli.main import program

__all__ = ["program"]
