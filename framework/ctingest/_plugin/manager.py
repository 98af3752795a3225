"""Calling hooks, and choosing one offer for each role."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pluggy

from ctingest._base.errors import UsageError
from ctingest._config.settings import Option, Settings
from ctingest._contracts.optional import SupportsClose, supports
from ctingest._plugin.guard import Guard

# Members without which an offer is certainly of the wrong kind.
_ESSENTIAL_MEMBERS = {
    "route": ("main", "staging"),
    "source": ("schema",),
    "planner": ("plan",),
    "filter": ("column", "__call__"),
    "merger": ("pair",),
    "channel": ("send",),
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
    options: Sequence[Option] = ()
    """The framework's options, and those of every plugin."""

    @property
    def broken(self) -> list[Plugin]:
        """Those that could not be loaded."""
        return [plugin for plugin in self.listed if plugin.problem]

    def collect(self, role: str, **arguments: object) -> Iterator[Offer]:
        """Every item from a hook that all plugins answer with a list, such as "options"."""
        for hook in self._implementations(role):
            items = call_list_hook(hook, role, self._arguments_for(hook, arguments))
            yield from (Offer(hook.plugin_name, item) for item in items)

    def options_of(self, *topics: str) -> dict[str, Option]:
        """The options that have one of these topics, by name."""
        return {option.name: option for option in self.options if option.topic in topics}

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
        own = self.own_settings.get(owner)
        return settings.overlaid(own) if own else settings

    def _implementations(self, role: str) -> list[pluggy.HookImpl]:
        hook: pluggy.HookCaller = getattr(self.manager.hook, f"ctingest_{role}")
        return hook.get_hookimpls()

    def _arguments_for(
        self, hook: pluggy.HookImpl, arguments: Mapping[str, object]
    ) -> Mapping[str, object]:
        available = {"plugins": self, **arguments}
        if isinstance(settings := arguments.get("settings"), Settings):
            available["settings"] = self.settings_for(self.owner(hook.plugin_name), settings)
        return available

    def _ask(
        self, hook: pluggy.HookImpl, role: str, arguments: Mapping[str, object]
    ) -> Offer | None:
        guard, owner, what = (
            Guard(hook.plugin_name),
            self.owner(hook.plugin_name),
            f"ctingest_{role}",
        )
        with guard.calling(what, name_errors=owner is not None or role == "sink"):
            if (value := _call(hook, self._arguments_for(hook, arguments))) is None:
                return None
            if not all(hasattr(value, member) for member in _ESSENTIAL_MEMBERS.get(role, ())):
                raise guard.wrong_result(what, value, f"a ctingest.{role.title()} or None")
        return Offer(hook.plugin_name, value, Guard(owner))


def call_list_hook(hook: pluggy.HookImpl, role: str, available: Mapping[str, object]) -> list[Any]:
    guard, what = Guard(hook.plugin_name), f"ctingest_{role}"
    with guard.calling(what):
        items = _call(hook, available)
        if isinstance(items, str) or not isinstance(items, Iterable | None):
            raise guard.wrong_result(what, items, "a list")
        return list(items or ())


def _call(hook: pluggy.HookImpl, available: Mapping[str, object]) -> object:
    """pluggy's call would not say whose result it is, or pass a parameter that has a default."""
    wanted = [*hook.argnames, *(name for name in hook.kwargnames if name in available)]
    return hook.function(**{name: available[name] for name in wanted})
