"""Calling hooks, and choosing one offer for each role."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pluggy

from ctingest._base.errors import UsageError
from ctingest._config.settings import Settings, overlay
from ctingest._contracts.optional import SupportsClose, supports
from ctingest._plugin.guard import Guard

# Members without which an offer is certainly of the wrong kind.
_ESSENTIAL_MEMBERS = {
    "route": ("main", "staging"),
    "source": ("schema",),
    "planner": ("plan",),
    "filter": ("column", "__call__"),
    "merger": ("pair",),
    "executor": ("workers_for", "start"),
}


@dataclass(frozen=True)
class Plugin:
    """An installed or named plugin."""

    name: str
    """The name of its entry point, or what was given to `--plugin`."""
    origin: str
    """Its distribution and version, or "module"."""
    roles: tuple[str, ...] = ()
    """The hooks that it implements, without `ctingest_`."""
    off: bool = False
    """Whether `--no-plugin` turned it off."""
    problem: str | None = None
    """Why it could not be loaded."""

    @property
    def is_built_in(self) -> bool:
        """Whether it comes with ctingest."""
        return self.origin.startswith("ctingest ")


class NoOffer(UsageError):
    """No plugin offers a role."""


@dataclass(frozen=True)
class Offer:
    """What a hook returned."""

    plugin: str
    value: Any
    guard: Guard = field(default_factory=Guard)


@dataclass(frozen=True)
class Plugins:
    """The plugins of one command: those installed, plus those named, minus those turned off."""

    manager: pluggy.PluginManager
    """pluggy's manager, with the usable plugins registered."""
    listed: list[Plugin]
    """Every plugin, including those that are off or broken."""
    preferred: frozenset[str]
    """Those that `--plugin` names."""
    own_settings: Mapping[str | None, Settings] = field(default_factory=dict)
    """For names that several plugins use for an option, the value that each plugin sees."""

    @property
    def broken(self) -> list[Plugin]:
        """Those that could not be loaded."""
        return [plugin for plugin in self.listed if plugin.problem]

    def collect(self, role: str, **arguments: object) -> Iterator[Offer]:
        """Every item from a hook that all plugins answer with a list, such as "options"."""
        for implementation in self._implementations(role):
            name = implementation.plugin_name
            own = self._own_arguments(name, arguments)
            yield from (Offer(name, item) for item in call_hook_of(self.manager, name, role, **own))

    def offer(self, role: str, **arguments: object) -> Offer | None:
        """The one offer for a role, such as "planner", or None. Preferred plugins come first."""
        implementations = self._implementations(role)
        for candidates in (
            [each for each in implementations if each.plugin_name in self.preferred],
            [each for each in implementations if each.plugin_name not in self.preferred],
        ):
            offers = [offer for each in candidates if (offer := self._ask(each, role, arguments))]
            if len(offers) > 1:
                for offer in offers:
                    if supports(offer.value, SupportsClose):
                        offer.value.close()
                names = " and ".join(offer.plugin for offer in offers)
                remedy = "choose one with --plugin"
                raise UsageError(f"plugins {names} each offer a {role}", remedy=remedy)
            if offers:
                return offers[0]
        return None

    def require(self, role: str, purpose: str = "", /, **arguments: object) -> Offer:
        """Like `offer`, but raises `UsageError` if there is none. `purpose` extends its message."""
        if offer := self.offer(role, **arguments):
            return offer
        asked = ", ".join(each.plugin_name for each in self._implementations(role)) or "none"
        details = f"plugins with a {role}: {asked}"
        if absent := [plugin.name for plugin in self.listed if plugin.off or plugin.problem]:
            details += f"; off or broken: {', '.join(absent)}"
        raise NoOffer(
            f"no plugin offers a {role}{purpose} ({details})",
            remedy="install one, or see `ctingest plugins`",
        )

    def flag_for(self, role: str) -> str | None:
        """The first option of a plugin with this role, as a user would type it, for a remedy."""
        names = {plugin.name for plugin in self.listed if role in plugin.roles}
        options = (offer.value for offer in self.collect("options") if offer.plugin in names)
        return next((f"--{option.name} {option.metavar or ''}".strip() for option in options), None)

    def owner(self, plugin: str) -> str | None:
        """The plugin's name, or None if it is built in. The built-in plugins count as one owner."""
        is_built_in = any(each.name == plugin and each.is_built_in for each in self.listed)
        return None if is_built_in else plugin

    def settings_for(self, owner: str | None, settings: Settings) -> Settings:
        """The settings as an owner sees them."""
        return overlay(settings, self.own_settings.get(owner, Settings({})))

    def _implementations(self, role: str) -> list[pluggy.HookImpl]:
        hook: pluggy.HookCaller = getattr(self.manager.hook, f"ctingest_{role}")
        return hook.get_hookimpls()

    def _own_arguments(self, plugin: str, arguments: Mapping[str, object]) -> Mapping[str, object]:
        if isinstance(settings := arguments.get("settings"), Settings):
            return {**arguments, "settings": self.settings_for(self.owner(plugin), settings)}
        return arguments

    def _ask(
        self, hook: pluggy.HookImpl, role: str, arguments: Mapping[str, object]
    ) -> Offer | None:
        # Called directly, because pluggy passes nothing for a parameter that has a default.
        name, owner = hook.plugin_name, self.owner(hook.plugin_name)
        available = {"plugins": self, **self._own_arguments(name, arguments)}
        wanted = [*hook.argnames, *(each for each in hook.kwargnames if each in available)]
        guard, what = Guard(name), f"ctingest_{role}"
        with guard.calling(what, name_errors=owner is not None or role == "sink"):
            value = hook.function(**{each: available[each] for each in wanted})
            if value is None:
                return None
            for member in _ESSENTIAL_MEMBERS.get(role, ()):
                if not hasattr(value, member):
                    raise guard.wrong_result(what, value, f"a ctingest.{role.title()} or None")
        return Offer(name, value, Guard(owner))


def call_hook_of(
    manager: pluggy.PluginManager, plugin: str, role: str, **arguments: object
) -> Sequence[object]:
    """One plugin's list from a hook. pluggy's call for all would not say whose each list is."""
    others = [each for name, each in manager.list_name_plugin() if name != plugin]
    guard, what = Guard(plugin), f"ctingest_{role}"
    with guard.calling(what):
        results = manager.subset_hook_caller(what, remove_plugins=others)(**arguments)
        for result in results:
            if isinstance(result, str) or not hasattr(result, "__iter__"):
                raise guard.wrong_result(what, result, "a list")
        return [item for result in results for item in result]
