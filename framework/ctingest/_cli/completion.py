"""`completion`: print a shell completion script for the installed commands and flags."""

import argparse
from collections.abc import Mapping

import shtab

from ctingest import _commands
from ctingest._cli.parser import add_flags, subcommands
from ctingest._config import core_options
from ctingest._plugin.command import Command, Context, Report
from ctingest._plugin.registry import Registry

_PATH_METAVARS = {"FILE", "DIR", "URI", "PATH"}


def run(context: Context, *, shell: str) -> Report:
    registry = Registry(context.plugins, core_options.CORE, _commands.CORE)
    _add_commands(parser := argparse.ArgumentParser("ctingest"), registry, registry.commands)
    script = shtab.complete(parser, shell)
    return Report({"script": script}, script.expandtabs().splitlines())


def _add_commands(
    parser: argparse.ArgumentParser, registry: Registry, commands: Mapping[str, Command]
) -> None:
    """`commands` are keyed by the words of their names that follow the parser's."""
    parser.add_argument("--version", action="version")
    subparsers = parser.add_subparsers()
    for word in dict.fromkeys(name.partition(" ")[0] for name in commands):
        if word not in commands:
            group = subcommands(commands, word)
            _add_commands(subparsers.add_parser(word, help=", ".join(group)), registry, group)
            continue
        subparser = subparsers.add_parser(word, help=(commands[word].help or "").replace("%", "%%"))
        for action, option in add_flags(subparser, registry, commands[word]):
            action.choices = option.choices or None
            if _PATH_METAVARS & set((option.metavar or "").split("|")):
                vars(action)["complete"] = shtab.FILE
