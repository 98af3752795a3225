"""`completion`: print a shell completion script for the installed commands and flags."""

import argparse

from ctingest import _commands
from ctingest._cli.parser import build_parser
from ctingest._config import core_options
from ctingest._config.settings import Option
from ctingest._plugin.command import Command, Context, Report
from ctingest._plugin.registry import Registry

_PATH_METAVARS = {"FILE", "DIR", "URI", "PATH"}


def run(context: Context, *, shell: str) -> Report:
    import shtab

    registry = Registry(context.plugins, [*core_options.CORE, SHELL], [*_commands.CORE, COMMAND])
    _describe_values(parser := build_parser(registry), shtab.FILE)
    script = shtab.complete(parser, shell)
    return Report({"script": script}, script.expandtabs().splitlines())


def _describe_values(parser: argparse.ArgumentParser, file_completer: object) -> None:
    """Tell shtab which flags take a path, and which take one of some choices."""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for subparser in action.choices.values():
                _describe_values(subparser, file_completer)
        elif option := vars(action).get("option"):
            action.choices = option.choices or None
            if _PATH_METAVARS & set((option.metavar or "").split("|")):
                vars(action)["complete"] = file_completer


SHELL = Option(
    "shell",
    'bash or zsh; load the script with: eval "$(ctingest completion bash)"',
    "SHELL",
    choices=("bash", "zsh"),
    topic="completion",
    is_argument=True,
)
COMMAND = Command(
    "completion",
    "Print a completion script for bash or zsh",
    run,
    ("completion",),
    cli_only=True,
)
