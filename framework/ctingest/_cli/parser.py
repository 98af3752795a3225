"""The argument parser, which is built from the registry's commands and options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from ctingest._base.console import logger
from ctingest._base.errors import UsageError
from ctingest._base.text import columns, suggest
from ctingest._base.version import __version__
from ctingest._config import core_options
from ctingest._config.settings import Option
from ctingest._plugin.command import Command
from ctingest._plugin.registry import Entry, Registry

_HELP_FLAGS = ("-h", "--help", "--version")
# Not valid names for options, so no flag's value can replace them.
_COMMAND_KEY, _REPEATED_KEY = "command name", "repeated flags"
_HEADINGS = {
    "": "general",
    "lists": "log lists",
    "ceiling": "range",
    "thinning": "choosing rows and columns",
    "upkeep": "maintenance",
    "keeping": "maintenance",
    "finding": "searching",
    "alerts": "watching",
}
# As headings, they would mislead in a command that takes only one of their options.
_OTHER_COMMANDS_TOPICS = ("merging", "following")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, remedy=f"see `{self.prog} --help`")


class _CommandParser(_Parser):
    """The parser of a command, or, once it has `subcommands`, of a group of commands."""

    subcommands: dict[str, str] | None = None
    """The help of each command in the group, by the rest of its name."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.subcommands is not None:
            args = args or ["--help"]
            self._check_command(args[0], self.subcommands)
        return super().parse_known_args(args, namespace)

    def format_help(self) -> str:
        if self.subcommands is None:
            return super().format_help()
        listed = [("", name, text) for name, text in self.subcommands.items()]
        lines = [
            f"usage: {self.prog} COMMAND [flags]",
            "",
            "Keep a complete copy of Certificate Transparency logs.",
            "",
            "commands:",
            *columns(listed, fit=True),
            "",
            "`ctingest COMMAND --help` lists a command's flags, and --version shows the",
            "version. To see it work with no network, run `ctingest demo`.",
        ]
        return "\n".join(lines) + "\n"

    def _check_command(self, word: str, subcommands: dict[str, str]) -> None:
        if word in _HELP_FLAGS:
            return
        if word.startswith("-"):
            remedy = f"write `{self.prog} COMMAND {word} ...`"
            raise UsageError("flags go after the command", remedy=remedy)
        if word not in (listed := {name.partition(" ")[0] for name in subcommands}):
            name = f"{self.prog} {word}".removeprefix("ctingest ")
            raise UsageError(f"there is no command {name!r}", remedy=suggest(word, listed))


class _StoreLast(argparse.Action):
    """Keeps the last value, so that an alias can be overridden, and records that one was lost."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        if getattr(namespace, self.dest, values) != values:
            vars(namespace).setdefault(_REPEATED_KEY, {})[self.dest] = None
        setattr(namespace, self.dest, values)


def asks_for_help(words: Sequence[str]) -> bool:
    return not words or any(word in _HELP_FLAGS for word in words)


def parse_early_flags(words: Sequence[str]) -> dict[str, Any]:
    """The flags that are needed before the plugins, and so the other flags, are known."""
    parser = _Parser(prog="ctingest", add_help=False)
    for option in (*core_options.LOADING, *core_options.MESSAGES):
        _add_option(parser, option, [f"--{option.name}"], is_listed=False)
    flags = vars(parser.parse_known_args(words)[0])
    # Checked by hand, since argparse would take a plugin's `-vx` for `-v` with a wrong value.
    shorts = {option.name: True for option in core_options.MESSAGES if f"-{option.short}" in words}
    return flags | shorts


def parse(words: Sequence[str], registry: Registry) -> tuple[Entry[Command], dict[str, Any]]:
    namespace, unknown = build_parser(registry, words).parse_known_args(list(words))
    flags = vars(namespace)
    command = registry.command(flags.pop(_COMMAND_KEY))
    for entry in (entry for entry in registry.arguments(command) if entry.item.separator):
        # argparse takes only the first run of words, and more may follow a flag.
        while unknown and (unknown[0] == "-" or not unknown[0].startswith("-")):
            flags[entry.name].append(unknown.pop(0))
        flags[entry.name] = flags[entry.name] or None
    if unknown:
        word, usage = unknown[0].partition("=")[0], f"ctingest {command.name}"
        has_secret = any(e.item.is_secret and flags.get(e.name) for e in registry.options)
        if "://" in word:  # it may be a secret that has lost its flag
            cause = f"`{usage}` does not take {word.partition('://')[0]}://... without a flag"
            raise UsageError(cause, remedy="put a flag before each URL")
        if has_secret and not word.startswith("-"):
            cause = f"`{usage}` was given a word without a flag"
            raise UsageError(cause, remedy="put a flag before each value")
        known = [f"--{e.name}" for e in registry.listed(command) if _is_flag(e.item)]
        remedy = suggest(word, known, f"see `{usage} --help`")
        raise UsageError(f"`{usage}` does not take {word}", remedy=remedy)
    for name in flags.pop(_REPEATED_KEY, ()):
        logger.warning("--%s is given more than once, and only its last value is used", name)
    return command, flags


def build_parser(registry: Registry, words: Sequence[str] | None = None) -> argparse.ArgumentParser:
    """Given a command line, only the commands that it names get their flags, which saves time."""
    parser = _CommandParser(prog="ctingest")
    _add_commands(parser, registry, {c.name: c for c in registry.distinct_commands()}, words)
    return parser


def _add_commands(
    parser: _CommandParser,
    registry: Registry,
    commands: dict[str, Entry[Command]],
    words: Sequence[str] | None,
) -> None:
    """`commands` are keyed by the words of their names that the parser has yet to read."""
    parser.add_argument("--version", action="version", version=f"ctingest {__version__}")
    parser.subcommands = {n: c.item.help or "" for n, c in commands.items()}
    subparsers = parser.add_subparsers(prog=parser.prog)
    for word in dict.fromkeys(name.partition(" ")[0] for name in commands):
        if command := commands.get(word):
            text = (command.item.help or "").replace("%", "%%")
            subparser = subparsers.add_parser(word, help=text)
            if words is None or word in words:
                _add_flags(subparser, registry, command)
        else:
            prefix = f"{word} "
            group = {n.removeprefix(prefix): c for n, c in commands.items() if n.startswith(prefix)}
            _add_commands(
                subparsers.add_parser(word, help=", ".join(group)), registry, group, words
            )


def _add_flags(parser: _CommandParser, registry: Registry, command: Entry[Command]) -> None:
    listed = registry.listed(command)
    built_in_shorts = {e.item.short for e in registry.accepted(command) if e.owner is None}
    taken, groups, arguments = set(_HELP_FLAGS[:2]), {}, []
    # If a name is used twice, the listed option describes it.
    for entry in [*listed, *registry.accepted(command)]:
        option, flag = entry.item, f"--{entry.name}"
        if flag in taken or option.is_table:
            continue
        has_short = option.short and not (entry.owner and option.short in built_in_shorts)
        flags = [f"-{option.short}", flag] if has_short else [flag]
        flags = [each for each in flags if each not in taken]
        taken.update(flags)
        heading = _heading(option, command.item)
        if heading not in groups:
            groups[heading] = parser.add_argument_group(heading)
        _add_option(groups[heading], option, flags, is_listed=entry in listed)
        if option.is_argument:
            word = (option.metavar or entry.name) + ("..." if option.separator else "")
            arguments.append(word if option.is_required else f"[{word}]")
    parser.usage = " ".join(["%(prog)s", *arguments, "[flags]"])
    parser.description = command.item.help
    flag_only = [f"--{entry.name}" for entry in listed if entry.item.is_flag_only]
    exceptions = f" but {', '.join(flag_only)}" if flag_only else ""
    parser.epilog = (
        f"Each flag{exceptions} is also a variable, such as CTINGEST_TABLE, and a key of "
        "ctingest.toml, where "
        f"the section [{_section_of(command, registry)}] applies only to this command."
    )
    parser.set_defaults(**{_COMMAND_KEY: command.name})


def _add_option(
    container: argparse._ActionsContainer,
    option: Option,
    flags: list[str],
    *,
    is_listed: bool,
) -> None:
    text = option.help or ""
    if option.default is not None and "(default" not in text:
        default = f"{option.default:g}" if isinstance(option.default, float) else option.default
        text += f" (default: {default})"
    text = text.replace("%", "%%") if is_listed else argparse.SUPPRESS
    # Values stay text here, so that flags, variables and keys are checked by the same code.
    common: dict[str, Any] = {"dest": option.name, "default": argparse.SUPPRESS, "help": text}
    if option.is_argument:
        several, one = ("+", None) if option.is_required else ("*", "?")
        nargs: Any = several if option.separator else one
        action = container.add_argument(option.name, metavar=option.metavar, nargs=nargs, help=text)
    elif option.metavar is None:
        action = container.add_argument(*flags, action="store_true", **common)
    else:
        kind: Any = "append" if option.repeatable or option.separator else _StoreLast
        action = container.add_argument(*flags, action=kind, metavar=option.metavar, **common)
    vars(action)["option"] = option  # for `completion`


def _section_of(command: Entry[Command], registry: Registry) -> str:
    """TOML does not allow a section and a key with one name."""
    path = command.name.split(" ")
    is_key = any(entry.name == path[0] for entry in registry.options)
    return ".".join(["command", *path] if is_key else path)


def _heading(option: Option, command: Command) -> str:
    topic = option.help_topic or option.topic
    if f"--{option.name}" in command.topics and topic in _OTHER_COMMANDS_TOPICS:
        topic = ""
    return _HEADINGS.get(topic, topic)


def _is_flag(option: Option) -> bool:
    return not (option.is_table or option.is_argument)
