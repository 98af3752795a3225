"""Running one command line."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ctingest._base import tuning
from ctingest._base.console import Console, logger
from ctingest._base.errors import Error, Interrupted, StdoutClosed, describe, flatten_group
from ctingest._cli.interrupts import treat_sigterm_as_sigint
from ctingest._cli.output import Output, discard_stdout
from ctingest._cli.parser import asks_for_help, parse, parse_early_flags
from ctingest._commands.invocation import load, running
from ctingest._config.layers import flag_layer
from ctingest._plugin.command import Command, Context


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    return _CommandLine(sys.argv[1:] if argv is None else argv, owns_process=False).main()


def program() -> int:
    """`main`, for a process that does nothing else."""
    tuning.tune()
    tuning.separate_stderr()
    code = _CommandLine(sys.argv[1:], owns_process=True).main()
    tuning.freeze_gc()
    return code


class _CommandLine:
    """Runs the command on the calling thread, so that it can handle signals."""

    def __init__(self, words: Sequence[str], *, owns_process: bool) -> None:
        self._words, self._owns_process = list(words), owns_process
        self._as_json = "--json" in words
        self._is_format_json = "--format=json" in words or ("--format", "json") in pairwise(words)
        self._output = Output()

    def main(self) -> int:
        with (console := Console()).attached():
            console.show(logging.INFO)
            try:
                return self._parse_and_run(console)
            except SystemExit as stop:  # as after --help and --version
                return int(stop.code or 0)
            except BaseException as caught:
                if (error := _expected(caught)) is None:
                    self._print_failure(f"ctingest has a bug: {describe(caught)}")
                    raise
            if isinstance(error, StdoutClosed):
                discard_stdout()
                return 0
            self._print_failure(error)
            logger.error("%s", error)
            return error.exit_code

    def _print_failure(self, failure: Error | str) -> None:
        self._output.print_failure(failure, as_json=self._as_json or self._is_format_json)

    def _parse_and_run(self, console: Console) -> int:
        early, needs_config = parse_early_flags(self._words), not asks_for_help(self._words)
        with load([flag_layer(early)], console=console, needs_config=needs_config) as invocation:
            command, flags = parse(self._words, invocation.registry)
            context = invocation.context(command, [flag_layer(flags)])
            takes_format = any(o.name == "format" for o in invocation.registry.accepted(command))
            self._as_json = context.with_core_settings().settings["json"]
            self._is_format_json = takes_format and context.settings["format"] == "json"
            if self._owns_process:
                self._tune_process(command, context)
            with running(command, replace(context, is_command_line=True)) as report:
                return self._output.print_report(report, as_json=self._as_json or report.as_json)

    def _tune_process(self, command: Command, context: Context) -> None:
        if command.name == "follow":
            tuning.share_one_heap()
        if self._as_json or self._is_format_json:
            treat_sigterm_as_sigint()
        # An outside plugin may want to use pandas with pyarrow.
        if all(plugin.is_built_in for plugin in context.plugins.listed):
            tuning.block_pandas_import()


def _expected(caught: BaseException) -> Error | None:
    """The failure to report, or None for a bug, which keeps its traceback."""
    errors = list(flatten_group(caught))
    if not all(isinstance(error, Error | KeyboardInterrupt) for error in errors):
        return None
    return next((error for error in errors if isinstance(error, Error)), Interrupted())
