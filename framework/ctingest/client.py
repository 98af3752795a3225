"""The Python interface to every command. The command line is built on it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from ctingest._base.console import Console
from ctingest._base.errors import Error, UsageError
from ctingest._base.redaction import redacting_errors
from ctingest._base.stop_request import StopRequest
from ctingest._base.text import suggest
from ctingest._commands.invocation import load, running
from ctingest._config.layers import argument_layer, python_name
from ctingest._config.settings import CLIENT_RANK, FLAG_RANK, Layer
from ctingest._contracts.merger import Merged
from ctingest._plugin.command import Command
from ctingest._plugin.registry import Registry
from ctingest.results import (
    DoctorResult,
    ExportResult,
    FollowResult,
    GapsResult,
    OptimizeResult,
    PluginsResult,
    RunResult,
    StatusResult,
)

__all__ = ["Client"]


class Client:
    """Runs commands from Python: `Client(table="ct").run(log=url, last=1000).written`.

    The constructor and the methods take any setting by its flag's name, with underscores, and
    `from_` for `--from`. A method's own settings come first, then the client's, then variables and
    the config file. With `progress=True`, messages and progress are written to standard error.

    Plugins' commands are methods too, such as `search`, `verify` and `catalog_status`. A method
    blocks, and raises `UsageError` or `Error` where the command would exit with 2 or 1.
    """

    def __init__(self, *, progress: bool = False, **settings: object) -> None:
        self._progress, self._settings = progress, settings
        self._running: set[StopRequest] = set()
        self._found: dict[str, Command] = {}
        """The command for each method of a plugin's, since finding them is slow."""

    def run(self, **settings: object) -> RunResult:
        """Fetch the missing entries."""
        return cast(RunResult, self.call("run", **settings))

    def gaps(self, **settings: object) -> GapsResult:
        """List the entries that `run` would fetch."""
        return cast(GapsResult, self.call("gaps", **settings))

    def merge(self, **settings: object) -> Merged:
        """Move staged rows into the main table."""
        return cast(Merged, self.call("merge", **settings))

    def follow(self, **settings: object) -> FollowResult:
        """Fetch new entries continuously, until `interrupt` is called."""
        return cast(FollowResult, self.call("follow", **settings))

    def doctor(self, **settings: object) -> DoctorResult:
        """Check the settings of `follow` and its work. If a check fails, see `Error.result`."""
        return cast(DoctorResult, self.call("doctor", **settings))

    def status(self, **settings: object) -> StatusResult:
        """Report each log's size, stored rows, gaps and lag."""
        return cast(StatusResult, self.call("status", **settings))

    def optimize(self, **settings: object) -> OptimizeResult:
        """Compact small files, and delete the rows that are older than `keep`."""
        return cast(OptimizeResult, self.call("optimize", **settings))

    def export(self, **settings: object) -> ExportResult:
        """Copy to a sink the rows of the table that it lacks."""
        return cast(ExportResult, self.call("export", **settings))

    def plugins(self, **settings: object) -> PluginsResult:
        """List the plugins and their roles."""
        return cast(PluginsResult, self.call("plugins", **settings))

    def call(self, command: str | Command, /, *arguments: object, **settings: object) -> Any:
        """Run any command, such as "catalog status" or a `Command` of your own, for its result."""
        self._running.add(request := StopRequest())
        try:
            return request.run(partial(self._call, command, arguments, settings))
        finally:
            self._running.remove(request)

    def interrupt(self) -> None:
        """Stop the calls that are running on other threads, as Ctrl-C stops a command."""
        for request in list(self._running):
            request.send()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # Notebooks and `pickle` probe for many special names.
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._found:
            self._found = self._methods()
        if name not in self._found:
            raise AttributeError(f"there is no command {name!r}; {suggest(name, self._found)}")
        command = self._found[name]

        def method(*arguments: object, **settings: object) -> Any:
            return self.call(command.name, *arguments, **settings)

        method.__name__, method.__doc__ = name, command.help
        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._methods()})

    def _methods(self) -> dict[str, Command]:
        with Console().attached(), load(self._layers({}), needs_config=False) as invocation:
            commands = invocation.registry.commands
        return {python_name(name): each for name, each in commands.items() if not each.cli_only}

    def _layers(self, settings: Mapping[str, object]) -> list[Layer]:
        return [
            argument_layer(settings, FLAG_RANK),
            argument_layer(self._settings, CLIENT_RANK),
        ]

    def _call(
        self, command: str | Command, arguments: Sequence[object], settings: dict[str, object]
    ) -> object:
        console = Console()
        shown = console if settings.get("progress", self._progress) is True else None
        layers = self._layers(settings)
        with console.attached(), redacting_errors(), load(layers, console=shown) as invocation:
            if isinstance(command, str):
                command = invocation.registry.command(command)
            layers = self._layers(self._bind(invocation.registry, command, arguments, settings))
            with running(command, invocation.context(command, layers)) as report:
                result = report.result()
                report.on_output()
            if report.failure:
                raise _as_error(report.failure, result)
        return result

    def _bind(
        self,
        registry: Registry,
        command: Command,
        arguments: Sequence[object],
        settings: Mapping[str, object],
    ) -> dict[str, object]:
        """A call's settings with its positional arguments added. Unknown names are refused."""
        method, accepted = f"{python_name(command.name)}()", registry.accepted(command)
        if command.cli_only:
            cause = f"{command.name} is not a method"
            raise UsageError(cause, remedy=f"run `ctingest {command.name}` in a terminal")
        every = registry.plugins.options
        _check_names("Client()", self._settings, [python_name(o.name) for o in every])
        _check_names(method, settings, ["progress", *(python_name(o.name) for o in accepted)])
        options = {python_name(option.name): option for option in registry.arguments(command)}
        names = list(options)
        if names and options[names[-1]].separator and len(arguments) > len(names):
            arguments = [*arguments[: len(names) - 1], arguments[len(names) - 1 :]]
        bound = dict(zip(names, arguments, strict=False))
        given = {**self._settings, **settings, **bound}
        is_complete = all(given.get(n) is not None for n in names if options[n].is_required)
        if len(arguments) > len(names) or bound.keys() & settings.keys() or not is_complete:
            usage = f"{python_name(command.name)}({', '.join([*names, '**settings'])})"
            raise UsageError(f"{method} got the wrong arguments", remedy=f"call it as {usage}")
        return {**settings, **bound}


def _check_names(caller: str, settings: Mapping[str, object], known: Sequence[str]) -> None:
    for name in settings:
        if name not in known:
            remedy = suggest(name, known, "`ctingest COMMAND --help` lists a command's settings")
            raise UsageError(f"{caller} does not take {name}", remedy=remedy)


def _as_error(failure: Error | str, result: object) -> Error:
    """A report's failure means exit code 1, so it is never a `UsageError`."""
    error = failure if isinstance(failure, Error) else Error(failure)
    if isinstance(error, UsageError):
        error = Error(error.cause, remedy=error.remedy)
    error.result = result
    return error
