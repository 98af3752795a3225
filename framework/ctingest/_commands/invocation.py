"""One invocation of a command: read the config file, load the plugins, resolve settings, run."""

import errno
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from importlib import import_module

from ctingest import _commands
from ctingest._base.console import Console, logger
from ctingest._base.errors import Error, FatalError, UsageError, expected_error, flatten_group
from ctingest._config import core_options
from ctingest._config.file import Config, read_config
from ctingest._config.layers import environment_layer, python_name
from ctingest._config.settings import Layer, Settings, resolve
from ctingest._plugin.command import Command, Context, Report
from ctingest._plugin.guard import Guard
from ctingest._plugin.loader import load_plugins
from ctingest._plugin.registry import Registry
from ctingest.disk import remedy_for

# Any call can fail with one of these, and it is not a bug.
_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT}


@dataclass(frozen=True)
class Invocation:
    registry: Registry
    config: Config
    console: Console | None

    def context(self, command: Command, layers: Sequence[Layer]) -> Context:
        """`layers` are the caller's own. The variables and the config file come after them."""
        self._check_config()
        sections = filter(None, [command.name, command.like])
        sources = [*layers, environment_layer(), *self.config.layers(*sections)]
        context = self.registry.context(command, sources)
        if self.console:
            _show_messages(self.console, context.with_core_settings().settings)
        return context

    def _check_config(self) -> None:
        registry, config = self.registry, self.config
        names = [option.name for option in registry.plugins.options if option.name != "config"]
        config.check_keys(names, registry.commands)
        # The command is not known yet when the config file and the plugins are chosen.
        too_early = {option.name for option in core_options.LOADING}
        for name in config.sections:
            accepted = {option.name for option in registry.accepted(registry.commands[name])}
            config.check_section(name, accepted - too_early)


@contextmanager
def load(
    layers: Sequence[Layer], *, console: Console | None = None, needs_config: bool = True
) -> Iterator[Invocation]:
    """Read the config file and load the plugins.

    A `console` is shown first, so that it receives the messages about broken plugins.
    """
    layers = [*layers, environment_layer()]
    try:
        config = read_config(resolve(core_options.LOADING, layers)["config"])
        early = resolve(core_options.LOADING, [*layers, *config.layers()])
    except UsageError:
        if needs_config:
            raise
        config, early = Config(), resolve(core_options.LOADING, layers)
    if console:
        with suppress(UsageError):  # raised again when all the settings are resolved
            _show_messages(console, resolve(core_options.MESSAGES, [*layers, *config.layers()]))
    with load_plugins(early["plugin"], early["no-plugin"]) as plugins:
        for plugin in plugins.broken:
            logger.warning(
                "plugin %s (%s) is left out: %s", plugin.name, plugin.origin, plugin.problem
            )
        registry = Registry(plugins, core_options.CORE, _commands.CORE)
        tables = [option.name for option in registry.plugins.options if option.is_table]
        yield Invocation(registry, config.with_sections(registry.commands, tables), console)


def _show_messages(console: Console, settings: Settings) -> None:
    level = logging.ERROR if settings["quiet"] else logging.INFO
    as_json = settings["log-format"] == "json"
    console.show(logging.DEBUG if settings["verbose"] else level, as_json=as_json)


@contextmanager
def running(command: Command, context: Context) -> Iterator[Report]:
    """Run a command. Read its report inside the block, since its iterators can fail too."""
    guard, what = Guard(command.owner), f"the command {command.name}"
    try:
        with guard.calling(what, name_errors=False), ExitStack() as stack:
            report = guard.expect(_call(command, context), Report, what)
            stack.callback(report.close)
            if not (isinstance(report.data, Mapping) or is_dataclass(report.data)):
                raise guard.wrong_result(
                    f"`data` from {what}", report.data, "a dict or a dataclass"
                )
            if isinstance(report.lines, str | None):
                report = replace(report, lines=(report.lines or "").splitlines())
            yield report
    except (BaseExceptionGroup, OSError) as caught:  # groups are from trio's nurseries
        if error := expected_error(caught):
            raise error from error.__cause__
        for each in flatten_group(caught):
            if isinstance(each, OSError) and each.errno in _EXHAUSTED:
                cause = f"{command.name} cannot continue: {each.strerror}"
                raise Error(cause, remedy=remedy_for(each)) from caught
        raise


def _call(command: Command, context: Context) -> object:
    if isinstance(command.run, str):
        module, _, name = command.run.partition(":")
        function = getattr(import_module(module), name or "run")
    else:
        function = command.run
    call = partial(function, context, **_arguments_of(function, context.settings))
    if not inspect.iscoroutinefunction(function):
        return call()
    import trio

    return trio.run(call)


def _arguments_of(function: Callable[..., object], settings: Settings) -> dict[str, object]:
    """The value of an option for each keyword-only parameter that has no default."""
    values, arguments = {python_name(name): value for name, value in settings.items()}, {}
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
            if name not in values:
                cause = f"the command's function has the parameter {name}, which is not an option"
                raise FatalError(cause, remedy="add the option, or give the parameter a default")
            arguments[name] = values[name]
    return arguments
