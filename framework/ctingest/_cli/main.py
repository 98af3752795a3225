"""The command line: find the plugins, parse, run one command, print its report."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ctingest import _commands
from ctingest._base import tuning
from ctingest._base.console import columns, logger, messages, printable, redact
from ctingest._base.errors import Error, StdoutClosed, UsageError, flatten_group
from ctingest._base.version import __version__
from ctingest._config import core_options
from ctingest._config.file import Config, read_config
from ctingest._config.settings import (
    Option,
    Settings,
    environment_layer,
    flag_layer,
    resolve,
    suggest,
)
from ctingest._plugin.command import Command, Context, Report
from ctingest._plugin.manager import Plugins

Named = TypeVar("Named", Option, Command)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit code."""
    return _run(list(sys.argv[1:] if argv is None else argv), owns_process=False)


def program() -> int:
    """`main`, for a process that does nothing else."""
    tuning.tune()
    code = _run(sys.argv[1:], owns_process=True)
    tuning.freeze_gc()
    return code


def _run(words: list[str], *, owns_process: bool) -> int:
    as_json = "--json" in words
    with messages():
        try:
            command, context = prepare(words)
            as_json = context.settings["json"]
            if owns_process and all(plugin.is_built_in for plugin in context.plugins.listed):
                tuning.block_pandas_import()
            run = import_module(command.run).run if isinstance(command.run, str) else command.run
            report = run(context)
            code = 1 if report.failure else 0
        except SystemExit as stop:  # how argparse ends --help and --version
            return int(stop.code or 0)
        except BaseException as caught:
            error = _expected(caught)
            if isinstance(error, StdoutClosed):
                _silence_stdout()
                return 0
            report, code = Report({}, failure=str(error)), error.exit_code
        return code if _print(report, as_json or report.as_json) else code or 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def prepare(words: list[str]) -> tuple[Command, Context]:
    early = _Parser(prog="ctingest", add_help=False, allow_abbrev=False)
    _add_flags(early, core_options.EARLY)
    flags = vars(early.parse_known_args(words)[0])
    try:
        config = read_config(_settings(core_options.EARLY, flags, None)["config"])
    except UsageError:
        if words and not {"-h", "--help", "--version"} & set(words):
            raise
        config = Config(Path(), {})
    chosen = _settings(core_options.EARLY, flags, config)
    plugins = Plugins(chosen["plugin"], chosen["no-plugin"])
    for plugin in plugins.broken:
        logger.warning("plugin %s (%s) is left out: %s", plugin.name, plugin.origin, plugin.problem)
    options = _gather(plugins, "options", core_options.CORE)
    commands = _gather(plugins, "commands", _commands.CORE)
    command, flags = _parse(words, commands, list(options.values()))
    config.check_keys(options.keys() - {"config"})
    settings = _settings(list(options.values()), flags, config)
    for handler in logger.handlers:
        handler.name = settings["log-format"]
    if settings["verbose"] or settings["quiet"]:
        logger.setLevel(logging.DEBUG if settings["verbose"] else logging.ERROR)
    return command, Context(settings, plugins, thins="thinning" in command.topics)


def _settings(
    options: Sequence[Option], flags: Mapping[str, Any], config: Config | None
) -> Settings:
    layers = [flag_layer(flags), environment_layer(options)]
    return resolve(options, [*layers, config.layer] if config else layers)


def _gather(plugins: Plugins, role: str, core: Sequence[Named]) -> dict[str, Named]:
    found = {item.name: item for item in core}
    owners = dict.fromkeys(found, "the core")
    for offer in plugins.collect(role):
        name = offer.value.name
        if name in found:
            raise UsageError(
                f"plugin {offer.plugin} adds {name} to the {role}, as {owners[name]} does; "
                f"pass --no-plugin {offer.plugin}"
            )
        found[name], owners[name] = offer.value, f"plugin {offer.plugin}"
    return found


def _parse(
    words: list[str], commands: Mapping[str, Command], options: Sequence[Option]
) -> tuple[Command, dict[str, Any]]:
    command = _find_command(words, commands)
    name = command.name
    parser = _Parser(prog=f"ctingest {name}", description=command.help, allow_abbrev=False)
    words_wanted = "".join(
        f"{option.metavar} "
        for option in options
        if option.is_argument and option.topic in command.topics
    )
    parser.usage = f"%(prog)s {words_wanted}[flags]"
    parser.epilog = "A flag can also be set as CTINGEST_ITS_NAME, or as a key of ctingest.toml."
    topics = {"", *command.topics}
    taken = [o for o in options if {o.topic, f"--{o.name}"} & topics and not o.is_table]
    for topic in dict.fromkeys([*command.topics, *(option.topic for option in taken)]):
        group = parser.add_argument_group(topic or "general")
        _add_flags(group, [option for option in taken if option.topic == topic])
    flags, strays = parser.parse_known_args(words[len(name.split()) :])
    if strays:
        stray = strays[0].partition("=")[0]
        remedy = suggest(stray, (f"--{option.name}" for option in taken))
        raise UsageError(f"`ctingest {name}` does not take {stray}; {remedy}")
    return command, vars(flags)


def _find_command(words: list[str], commands: Mapping[str, Command], group: str = "") -> Command:
    word, prog = words[0] if words else "--help", f"ctingest {group}".strip()
    within = {n.removeprefix(group): c for n, c in commands.items() if n.startswith(group)}
    if word in ("-h", "--help", "--version"):
        _overview(prog, within).parse_args([word])
    if word.startswith("-"):
        raise UsageError(f"flags go after the command; write `{prog} COMMAND {word} ...`")
    if word in within and " " not in word:
        return within[word]
    if word not in (known := {name.partition(" ")[0] for name in within}):
        raise UsageError(f"there is no command {group + word!r}; {suggest(word, known)}")
    return _find_command(words[1:], commands, f"{group}{word} ")


def _overview(prog: str, commands: Mapping[str, Command]) -> _Parser:
    parser = _Parser(
        prog=prog,
        description="Keep a complete copy of Certificate Transparency logs.",
        epilog="Try `ctingest demo`. Each command lists its flags under --help.",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"ctingest {__version__}")
    lines = columns([(name, command.help) for name, command in commands.items()])
    parser.add_argument_group("commands", "\n".join(lines))
    parser.usage = "%(prog)s COMMAND [flags]"
    return parser


def _add_flags(group: argparse._ActionsContainer, options: Sequence[Option]) -> None:
    for option in options:
        if option.is_argument:
            group.add_argument(option.name, metavar=option.metavar, help=option.help)
            continue
        names = [f"-{option.short}"] * bool(option.short) + [f"--{option.name}"]
        text = option.help + ("" if option.default is None else f" (default: {option.default})")
        kind: dict[str, Any] = {"action": "store_true"}
        if option.metavar:
            kind = {"action": "append" if option.repeatable else "store", "metavar": option.metavar}
        # Values stay text here, so that flags, variables and keys are checked by the same code.
        group.add_argument(
            *names,
            dest=option.name,
            default=argparse.SUPPRESS,
            help=text.replace("%", "%%"),
            **kind,
        )


def _expected(caught: BaseException) -> Error:
    """The failure to report. A bug is raised again, with its traceback."""
    errors = list(flatten_group(caught))
    if not all(isinstance(error, Error | KeyboardInterrupt) for error in errors):
        raise caught
    interrupted = Error("interrupted; run the same command again to carry on")
    return next((error for error in errors if isinstance(error, Error)), interrupted)


def _print(report: Report, as_json: bool) -> bool:
    """False if standard output would not take the report."""
    failure, printed = report.failure, True
    data = {**report.data, **({"error": redact(failure)} if failure else {})}
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if sys.stdout is not None:
            sys.stdout.writelines(
                _json(data) if as_json else (f"{printable(s)}\n" for s in report.lines)
            )
            sys.stdout.flush()
    except OSError as error:
        # A closed pipe only means that the reader has seen enough, as `head` does.
        if not isinstance(error, BrokenPipeError):
            failure, printed = (
                failure or f"cannot print: {error.strerror}; send it elsewhere",
                False,
            )
        _silence_stdout()
    if failure:
        logger.error("%s", failure)
    return printed


def _silence_stdout() -> None:
    """Or the flush at exit would complain again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _json(data: Mapping[str, object]) -> Iterator[str]:
    yield "{"
    for position, (key, value) in enumerate(data.items()):
        yield f"{', ' * bool(position)}{json.dumps(key)}: "
        if isinstance(value, Iterator):
            yield "["
            yield from (", " * bool(n) + json.dumps(item) for n, item in enumerate(value))
            yield "]"
        else:
            yield json.dumps(value)
    yield "}\n"
