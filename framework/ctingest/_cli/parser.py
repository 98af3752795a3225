"""Parsing a command line: first the name of the command, and then its flags."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ctingest._base.console import logger
from ctingest._base.errors import UsageError
from ctingest._base.text import columns, suggest
from ctingest._base.version import __version__
from ctingest._config import core_options
from ctingest._config.settings import Option
from ctingest._plugin.command import Command
from ctingest._plugin.registry import Registry

_HELP_FLAGS = ("-h", "--help", "--version")
# Not a valid name for an option, so no flag's value can replace it.
_REPEATED_KEY = "repeated flags"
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


def parse(words: Sequence[str], registry: Registry) -> tuple[Command, dict[str, Any]]:
    """The command, and its flags as text. After printing any help, it raises `SystemExit`."""
    name = _find_command(words, registry.commands).name
    add_flags(parser := _Parser(prog=f"ctingest {name}"), registry, registry.commands[name])
    namespace, unknown = parser.parse_known_args(words[len(name.split(" ")) :])
    command, flags = registry.command(name), vars(namespace)
    for option in (option for option in registry.arguments(command) if option.separator):
        # argparse takes only the first run of words, and more may follow a flag.
        while unknown and (unknown[0] == "-" or not unknown[0].startswith("-")):
            flags[option.name].append(unknown.pop(0))
        flags[option.name] = flags[option.name] or None
    if unknown:
        word, usage = unknown[0].partition("=")[0], parser.prog
        has_secret = any(o.is_secret and flags.get(o.name) for o in registry.plugins.options)
        if "://" in word:  # it may be a secret that has lost its flag
            cause = f"`{usage}` does not take {word.partition('://')[0]}://... without a flag"
            raise UsageError(cause, remedy="put a flag before each URL")
        if has_secret and not word.startswith("-"):
            cause = f"`{usage}` was given a word without a flag"
            raise UsageError(cause, remedy="put a flag before each value")
        known = [f"--{option.name}" for option in registry.listed(command) if _is_flag(option)]
        remedy = suggest(word, known, f"see `{usage} --help`")
        raise UsageError(f"`{usage}` does not take {word}", remedy=remedy)
    for repeated in flags.pop(_REPEATED_KEY, ()):
        logger.warning("--%s is given more than once, and only its last value is used", repeated)
    return command, flags


def subcommands(commands: Mapping[str, Command], group: str) -> dict[str, Command]:
    """The commands in a group, such as "catalog", by the rest of their names."""
    prefix = f"{group} "
    return {name.removeprefix(prefix): c for name, c in commands.items() if name.startswith(prefix)}


def _find_command(
    words: Sequence[str], commands: Mapping[str, Command], usage: str = "ctingest"
) -> Command:
    word = words[0] if words else "--help"
    if word in _HELP_FLAGS:
        print(f"ctingest {__version__}" if word == "--version" else _overview(usage, commands))
        raise SystemExit(0)
    if word.startswith("-"):
        raise UsageError("flags go after the command", remedy=f"write `{usage} COMMAND {word} ...`")
    if word not in (known := {name.partition(" ")[0] for name in commands}):
        name = f"{usage} {word}".removeprefix("ctingest ")
        raise UsageError(f"there is no command {name!r}", remedy=suggest(word, known))
    if word in commands:
        return commands[word]
    return _find_command(words[1:], subcommands(commands, word), f"{usage} {word}")


def _overview(usage: str, commands: Mapping[str, Command]) -> str:
    lines = [
        f"usage: {usage} COMMAND [flags]",
        "",
        "Keep a complete copy of Certificate Transparency logs.",
        "",
        "commands:",
        *columns([("", name, each.help or "") for name, each in commands.items()], fit=True),
        "",
        "`ctingest COMMAND --help` lists a command's flags, and --version shows the",
        "version. To see it work with no network, run `ctingest demo`.",
    ]
    return "\n".join(lines)


def add_flags(
    parser: argparse.ArgumentParser, registry: Registry, command: Command
) -> list[tuple[argparse.Action, Option]]:
    listed, accepted = registry.listed(command), registry.accepted(command)
    listed_names = {option.name for option in listed}
    built_in_shorts = {option.short for option in accepted if option.owner is None}
    taken, groups, arguments, actions = set(_HELP_FLAGS[:2]), {}, [], []
    # If a name is used twice, the listed option describes it.
    for option in [*listed, *accepted]:
        if (flag := f"--{option.name}") in taken or option.is_table:
            continue
        has_short = option.short and not (option.owner and option.short in built_in_shorts)
        flags = [f"-{option.short}", flag] if has_short else [flag]
        flags = [each for each in flags if each not in taken]
        taken.update(flags)
        if (heading := _heading(option, command)) not in groups:
            groups[heading] = parser.add_argument_group(heading)
        action = _add_option(groups[heading], option, flags, is_listed=option.name in listed_names)
        actions.append((action, option))
        if option.is_argument:
            word = (option.metavar or option.name) + ("..." if option.separator else "")
            arguments.append(word if option.is_required else f"[{word}]")
    parser.usage = " ".join(["%(prog)s", *arguments, "[flags]"])
    parser.description = command.help
    flag_only = [
        f"--{option.name}" for option in listed if option.is_flag_only and _is_flag(option)
    ]
    exceptions = f" but {', '.join(flag_only)}" if flag_only else ""
    parser.epilog = (
        f"Each flag{exceptions} is also a variable, such as CTINGEST_TABLE, and a key of "
        "ctingest.toml, where "
        f"the section [{_section_of(command, registry)}] applies only to this command."
    )
    if command.like:
        parser.epilog += f" It also reads the section [{command.like}]."
    return actions


def _add_option(
    container: argparse._ActionsContainer, option: Option, flags: list[str], *, is_listed: bool
) -> argparse.Action:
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
        return container.add_argument(option.name, metavar=option.metavar, nargs=nargs, help=text)
    if option.metavar is None:
        return container.add_argument(*flags, action="store_true", **common)
    kind: Any = "append" if option.repeatable or option.separator else _StoreLast
    return container.add_argument(*flags, action=kind, metavar=option.metavar, **common)


def _section_of(command: Command, registry: Registry) -> str:
    """TOML does not allow a section and a key with one name."""
    path = command.name.split(" ")
    is_key = any(option.name == path[0] for option in registry.plugins.options)
    return ".".join(["command", *path] if is_key else path)


def _heading(option: Option, command: Command) -> str:
    topic = option.help_topic or option.topic
    if f"--{option.name}" in command.topics and topic in _OTHER_COMMANDS_TOPICS:
        topic = ""
    return _HEADINGS.get(topic, topic)


def _is_flag(option: Option) -> bool:
    return not (option.is_table or option.is_argument)
