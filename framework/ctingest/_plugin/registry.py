"""All options and commands, which command takes which option, and clashes between their names.

An owner is an outside plugin, or None for ctingest itself. If two owners use one name, that stops
only a command which meets both. In any other command, each owner sees its own option.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from ctingest._base.errors import UsageError
from ctingest._base.text import suggest
from ctingest._config.settings import Layer, Option, Settings, resolve
from ctingest._plugin.command import Command, Context
from ctingest._plugin.guard import Guard
from ctingest._plugin.manager import Plugins

Item = TypeVar("Item", Option, Command)


@dataclass(frozen=True, eq=False)
class Entry(Generic[Item]):
    """An option or a command, with its owner."""

    item: Item
    owner: str | None

    @property
    def name(self) -> str:
        return self.item.name


class Registry:
    def __init__(
        self, plugins: Plugins, options: Sequence[Option], commands: Sequence[Command]
    ) -> None:
        self.plugins = plugins
        self.options = _entries(plugins, "options", options)
        self.commands = _entries(plugins, "commands", commands)
        self._topics = {t for e in self.commands for t in ("", *e.item.topics, *e.item.hidden)}
        self._accepted: dict[Entry[Command], list[Entry[Option]]] = {}
        self._by_name: dict[str, list[Entry[Option]]] = defaultdict(list)
        for entry in self.options:
            self._by_name[entry.name].append(entry)

    def command(self, name: str) -> Entry[Command]:
        found = self._commands_called(name)
        if not found:
            known = [entry.name for entry in self.commands]
            raise UsageError(f"there is no command {name!r}", remedy=suggest(name, known))
        if len(found) > 1:
            raise _clash(found, "commands")
        return found[0]

    def distinct_commands(self) -> list[Entry[Command]]:
        """One command for each name. If there is a clash, `command` reports it."""
        names = dict.fromkeys(entry.name for entry in self.commands)
        return [self._commands_called(name)[0] for name in names]

    def accepted(self, command: Entry[Command]) -> list[Entry[Option]]:
        """The options that a command takes. A name may occur more than once."""
        if command not in self._accepted:
            topics = {"", *command.item.topics, *command.item.hidden}
            chosen = [e for e in self.options if self._is_among(e, topics, command.owner)]
            names = {entry.name for entry in chosen}
            others = [e for e in self.options if self._has_own_topic(e) and e.name not in names]
            self._accepted[command] = chosen + others
        return self._accepted[command]

    def listed(self, command: Entry[Command]) -> list[Entry[Option]]:
        """The options that bear on a command, in the order of its topics."""
        topics, hidden = {"", *command.item.topics}, set(command.item.hidden)

        def is_listed(entry: Entry[Option]) -> bool:
            if self._is_among(entry, hidden, command.owner):
                return False
            if self._has_own_topic(entry):
                return "storage" in topics or entry.owner == command.owner
            return entry.item.help_topic in (None, *topics) or f"--{entry.item.name}" in topics

        order = {topic: number for number, topic in enumerate(command.item.topics)}

        def position(entry: Entry[Option]) -> tuple[bool, int]:
            topic = entry.item.help_topic or entry.item.topic
            return not topic, order.get(topic, len(order))

        return sorted(filter(is_listed, self.accepted(command)), key=position)

    def arguments(self, command: Entry[Command]) -> list[Entry[Option]]:
        """A command's positional arguments, in order."""
        entries = dict.fromkeys([*self.listed(command), *self.accepted(command)])
        return [entry for entry in entries if entry.item.is_argument]

    def context(self, command: Entry[Command], layers: Sequence[Layer]) -> Context:
        """Resolve the settings of a command."""
        accepted = self.accepted(command)
        winners = {n: self._winner(each, accepted, layers) for n, each in self._by_name.items()}
        shared = resolve([_guarded(entry) for entry in winners.values() if entry], layers)
        contested = {
            name: winners[name]
            for name, rivals in self._by_name.items()
            if len(_owners(rivals)) > 1 or not winners[name]
        }
        owners = {None, *(self.plugins.owner(plugin.name) for plugin in self.plugins.listed)}
        own_settings = {o: self._view(o, contested, shared) for o in owners}
        plugins = replace(self.plugins, own_settings=own_settings)
        settings = plugins.settings_for(command.owner, shared)
        return Context(settings, plugins, has_projection="thinning" in command.item.topics)

    def _commands_called(self, name: str) -> list[Entry[Command]]:
        return self._prefer_named([entry for entry in self.commands if entry.name == name])

    def _winner(
        self, rivals: list[Entry[Option]], accepted: list[Entry[Option]], layers: Sequence[Layer]
    ) -> Entry[Option] | None:
        """Which of the options with one name receives the value, if any does."""
        if len(rivals) == 1:
            return rivals[0]
        candidates = self._prefer_named([entry for entry in rivals if entry in accepted])
        owners = _owners(candidates)
        if len(owners) <= 1:
            return next(iter(candidates), None)
        is_given = any(layer.value_of(e.item) is not None for layer in layers for e in candidates)
        if is_given or None in owners:
            raise _clash(candidates, "options")
        return None

    def _view(
        self, owner: str | None, winners: Mapping[str, Entry[Option] | None], shared: Settings
    ) -> Settings:
        """For each name, the value of the owner's own option, or else of the one that has it."""
        values, given = {}, {}
        for name, winner in winners.items():
            rivals = self._by_name[name]
            visible = [entry for entry in rivals if entry.owner == owner] or rivals
            values[name] = (
                shared[name] if winner in visible else resolve([visible[-1].item], [])[name]
            )
            if winner in visible and name in shared.given:
                given[name] = shared.given[name]
        return Settings(values, given)

    def _is_among(self, entry: Entry[Option], topics: set[str], owner: str | None) -> bool:
        if entry.item.topic in topics:
            return True
        if f"--{entry.item.name}" not in topics:
            return False
        # A command that names one option means its owner's, if that has one.
        owners = _owners(self._by_name[entry.name])
        return entry.owner == owner or owner not in owners

    def _has_own_topic(self, entry: Entry[Option]) -> bool:
        option = entry.item
        if not entry.owner or option.topic in self._topics or option.is_argument:
            return False
        return not any(
            f"--{option.name}" in command.item.topics and command.owner == entry.owner
            for command in self.commands
        )

    def _prefer_named(self, entries: list[Entry[Item]]) -> list[Entry[Item]]:
        """`--plugin` chooses between outside plugins."""
        named = [entry for entry in entries if entry.owner in self.plugins.preferred]
        return named if named and None not in _owners(entries) else entries


def _entries(plugins: Plugins, role: str, core: Sequence[Item]) -> list[Entry[Item]]:
    entries = [Entry(item, None) for item in core]
    for offer in plugins.collect(role):
        entries.append(Entry(offer.value, plugins.owner(offer.plugin)))
    return entries


def _guarded(entry: Entry[Option]) -> Option:
    return replace(entry.item, parse=partial(_parse_guarded, entry)) if entry.owner else entry.item


def _parse_guarded(entry: Entry[Option], text: str) -> object:
    with Guard(entry.owner).calling(f"parsing --{entry.name}", name_errors=False):
        try:
            return entry.item.parse(text)
        except ValueError as error:
            expected = error
    raise expected


def _owners(entries: Sequence[Entry[Item]]) -> list[str | None]:
    return list(dict.fromkeys(entry.owner for entry in entries))


def _clash(entries: Sequence[Entry[Item]], role: str) -> UsageError:
    *others, last = sorted(_owners(entries), key=bool)
    rival = " and ".join(f"plugin {owner}" if owner else "ctingest" for owner in others or [last])
    remedy = f"pass --no-plugin {last}"
    if others and None not in others:
        remedy = f"choose one with --plugin, or {remedy}"
    return UsageError(
        f"plugin {last} adds {entries[0].name} to the {role}, as {rival} does", remedy=remedy
    )
