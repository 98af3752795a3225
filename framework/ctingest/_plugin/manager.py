"""Loading plugins, and choosing one offer for each role."""

import importlib
import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import pluggy

from ctingest._base.errors import Error, UsageError, describe, naming
from ctingest._config.settings import suggest
from ctingest._plugin import hookspecs

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("ctingest_"))


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: str
    roles: tuple[str, ...] = ()
    off: bool = False
    problem: str | None = None

    @property
    def is_built_in(self) -> bool:
        return self.origin.startswith("ctingest ")


@dataclass(frozen=True)
class Offer:
    plugin: str
    value: Any


class Plugins:
    """The plugins of one command: those installed, plus those named, minus those turned off."""

    def __init__(self, named: Sequence[str] = (), off: Sequence[str] = ()) -> None:
        self._manager = pluggy.PluginManager("ctingest")
        self._manager.add_hookspecs(hookspecs)
        self.listed: list[Plugin] = []
        installed = sorted(entry_points(group="ctingest"), key=lambda e: (e.name, e.value))
        uses = Counter(entry.name for entry in installed)
        aliases = {entry.value: entry.name for entry in installed} | {name: name for name in uses}
        self._named = {aliases.get(name, name) for name in named}
        turned_off = {aliases.get(name, name) for name in off}
        for name in sorted(turned_off - set(uses) - self._named):
            raise UsageError(f"--no-plugin: no plugin is called {name}; {suggest(name, uses)}")
        # Each look at a distribution's name parses its metadata again.
        origins = {d: f"{d.name} {d.version}" for d in {entry.dist for entry in installed} if d}
        for entry in installed:
            origin = origins[entry.dist] if entry.dist else entry.value
            if entry.name in turned_off:
                self.listed.append(Plugin(entry.name, origin, off=True))
            elif uses[entry.name] > 1:
                problem = "another installed plugin has the same name; uninstall one of them"
                self.listed.append(Plugin(entry.name, origin, problem=problem))
            else:
                self.listed.append(self._load(entry.name, origin, entry.load))
        for name in sorted(self._named - set(uses) - turned_off):
            self.listed.append(self._load(name, "module", _importer(name, list(uses))))
        for plugin in self.broken:
            if plugin.name in self._named:
                raise UsageError(f"plugin {plugin.name} cannot be used: {plugin.problem}")

    @property
    def broken(self) -> list[Plugin]:
        return [plugin for plugin in self.listed if plugin.problem]

    def collect(self, role: str) -> Iterator[Offer]:
        """Each item of each plugin's answer to a hook that adds things."""
        for offer in self._offers(self._implementations(role), role, {}):
            yield from (Offer(offer.plugin, item) for item in offer.value)

    def offer(self, role: str, **arguments: object) -> Offer | None:
        """The one offer for a role, if there is any."""
        for named in (True, False):
            asked = [
                i for i in self._implementations(role) if (i.plugin_name in self._named) == named
            ]
            offers = list(self._offers(asked, role, arguments))
            if len(offers) > 1:
                for offer in offers:
                    getattr(offer.value, "close", lambda: None)()
                names = " and ".join(offer.plugin for offer in offers)
                raise UsageError(f"plugins {names} each offer a {role}; choose one with --plugin")
            if offers:
                return offers[0]
        return None

    def require(self, role: str, purpose: str = "", /, **arguments: object) -> Offer:
        """The one offer for a role that the command cannot do without."""
        if offer := self.offer(role, **arguments):
            return offer
        asked = ", ".join(i.plugin_name for i in self._implementations(role)) or "none"
        absent = ", ".join(p.name for p in self.listed if p.off or p.problem)
        raise UsageError(
            f"no plugin offers a {role}{purpose} (plugins with a {role}: {asked}"
            f"{absent and '; off or broken: ' + absent}); install one, or see `ctingest plugins`"
        )

    def _implementations(self, role: str) -> list[pluggy.HookImpl]:
        hook: pluggy.HookCaller = getattr(self._manager.hook, f"ctingest_{role}")
        return hook.get_hookimpls()

    def _offers(
        self, implementations: Sequence[pluggy.HookImpl], role: str, arguments: dict[str, object]
    ) -> Iterator[Offer]:
        # One call for each plugin, since pluggy's own call forgets who gave which answer.
        for each in implementations:
            wanted = (*each.argnames, *(name for name in each.kwargnames if name in arguments))
            try:
                value = each.function(**{name: arguments[name] for name in wanted})
            except Error as error:
                raise naming(each.plugin_name, error) if role == "sink" else error from None
            except Exception as error:
                raise Error(
                    f"plugin {each.plugin_name} failed in ctingest_{role}: {describe(error)}; "
                    f"mend that, or pass --no-plugin {each.plugin_name}"
                ) from error
            if value is not None:
                yield Offer(each.plugin_name, value)

    def _load(self, name: str, origin: str, load: Callable[[], object]) -> Plugin:
        try:
            module = load()
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            problem = f"it fails to import ({describe(error)}); mend or uninstall it"
            return Plugin(name, origin, problem=problem)
        if flaw := next(self._flaws(module), None):
            return Plugin(name, origin, problem=flaw)
        try:
            self._manager.register(module, name)
        except (pluggy.PluginValidationError, ValueError) as error:
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)
            return Plugin(name, origin, problem=" ".join(str(error).split()))
        hooks = {caller.name for caller in self._manager.get_hookcallers(module) or ()}
        return Plugin(name, origin, tuple(h.removeprefix("ctingest_") for h in HOOKS if h in hooks))

    def _flaws(self, module: object) -> Iterator[str]:
        """What pluggy would let through, only for the hook to do nothing."""
        for name, function in inspect.getmembers(module, inspect.isroutine):
            marks = self._manager.parse_hookimpl_opts(module, name)
            if marks is None:
                if name in HOOKS:
                    yield f"{name} is not marked as a hook; put @ctingest.hookimpl above it"
            elif (marks.get("specname") or name) not in HOOKS:
                if not marks.get("optionalhook"):
                    yield f"there is no hook {name}; {suggest(name, HOOKS)}"
            elif inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
                yield f"{name} is `async def`; hooks only hand out objects, so use a plain `def`"
            elif marks.get("wrapper") or marks.get("hookwrapper"):
                yield f"{name} is a wrapper; make an offer instead, and name it with --plugin"


def _importer(name: str, installed: Sequence[str]) -> Callable[[], object]:
    def load() -> object:
        # A console script does not look in the working folder, where a first plugin usually is.
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise UsageError(
                f"--plugin: no plugin or module is called {name}; {suggest(name, installed)}"
            ) from None

    return load
