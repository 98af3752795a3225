"""All options and commands, which command takes which option, and clashes between their names.

An owner is an outside plugin, or None for ctingest itself. If two owners use one name:

- A built-in that was added after 0.1 gives way, and keeps its second spelling, `ctingest-NAME`.
- A built-in topic that was added after 0.1 is always named `ctingest-NAME`.
- Two options clash only in a command that takes both. Each owner sees only its own option.
- A clash stops only the command that it affects.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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

SECOND_SPELLING_PREFIX = "ctingest-"


@dataclass(frozen=True, eq=False)
class Entry(Generic[Item]):
    """An option or a command under one spelling."""

    item: Item
    owner: str | None
    name: str
    is_alias: bool = False
    """Whether it is a second spelling of an item that still has its first."""


class Registry:
    def __init__(
        self, plugins: Plugins, options: Sequence[Option], commands: Sequence[Command]
    ) -> None:
        self.plugins = plugins
        self.options = _entries(plugins, "options", options)
        self.commands = _entries(plugins, "commands", commands)
        self._topics = {t for e in self.commands for t in ("", *e.item.topics, *e.item.hidden)}
        self._accepted: dict[Entry[Command], list[Entry[Option]]] = {}
        self._by_own_name: dict[str, list[Entry[Option]]] = defaultdict(list)
        for entry in self.options:
            self._by_own_name[entry.item.name].append(entry)

    def command(self, name: str) -> Entry[Command]:
        found = self._commands_called(name)
        if not found:
            known = [entry.name for entry in self.commands if not entry.is_alias]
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
            if entry.is_alias or self._is_among(entry, hidden, command.owner):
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
        return [entry for entry in entries if entry.item.is_argument and not entry.is_alias]

    def context(self, command: Entry[Command], layers: Sequence[Layer]) -> Context:
        """Resolve the settings of a command."""
        by_name: dict[str, list[Entry[Option]]] = defaultdict(list)
        for entry in self.options:
            by_name[entry.name].append(entry)
        accepted = self.accepted(command)
        winners = {n: self._winner(each, accepted, layers) for n, each in by_name.items()}
        shared = resolve([_as_spelled(entry) for entry in winners.values() if entry], layers)
        contested = {e.item.name for e in self.options if e.name != e.item.name}
        contested |= {name for name, each in by_name.items() if len(_owners(each)) > 1}
        owners = {None, *(self.plugins.owner(plugin.name) for plugin in self.plugins.listed)}
        own_settings = {o: self._view(o, contested, winners.values(), shared) for o in owners}
        plugins = replace(self.plugins, own_settings=own_settings)
        settings = plugins.settings_for(command.owner, shared)
        return Context(settings, plugins, thins="thinning" in command.item.topics)

    def _commands_called(self, name: str) -> list[Entry[Command]]:
        return self._prefer_named([entry for entry in self.commands if entry.name == name])

    def _winner(
        self, rivals: list[Entry[Option]], accepted: list[Entry[Option]], layers: Sequence[Layer]
    ) -> Entry[Option] | None:
        """Which of the options with one name receives the value, if any does."""
        if len(_owners(rivals)) == 1:
            # If the command takes none of them, a value means what it always has.
            oldest = min(rivals, key=lambda e: e.item.topic.startswith(SECOND_SPELLING_PREFIX))
            return next((entry for entry in rivals if entry in accepted), oldest)
        candidates = self._prefer_named([entry for entry in rivals if entry in accepted])
        owners = _owners(candidates)
        if len(owners) <= 1:
            return next(iter(candidates), None)
        is_given = any(layer.value_of(e.item) is not None for layer in layers for e in candidates)
        if is_given or None in owners:
            raise _clash(candidates, "options")
        return None

    def _view(
        self,
        owner: str | None,
        names: Iterable[str],
        winners: Iterable[Entry[Option] | None],
        shared: Settings,
    ) -> Settings:
        """For each name, the value of the owner's own option, or else of the one that has it."""
        values, given = {}, {}
        winning = {(entry.owner, entry.name) for entry in winners if entry}
        for name in names:
            entries = self._by_own_name[name]
            own = [entry for entry in entries if entry.owner == owner]
            visible = own or [entry for entry in entries if entry.name == name or entry.is_alias]
            values[name] = resolve([visible[0].item], [])[name]
            for entry in visible:
                if (entry.owner, entry.name) in winning and entry.name in shared.given:
                    values[name], given[name] = shared[entry.name], shared.given[entry.name]
        return Settings(values, given)

    def _is_among(self, entry: Entry[Option], topics: set[str], owner: str | None) -> bool:
        if entry.item.topic in topics:
            return True
        if f"--{entry.item.name}" not in topics:
            return False
        # A command that names one option means its owner's, if that has one.
        owners = _owners(self._by_own_name[entry.item.name])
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
    owned: list[tuple[Item, str | None]] = [(item, None) for item in core]
    owned += [(offer.value, plugins.owner(offer.plugin)) for offer in plugins.collect(role)]
    # By first word, since a command also hides a group of the same name.
    taken = {item.name.partition(" ")[0] for item, owner in owned if owner}

    def spellings(item: Item, owner: str | None) -> Iterator[Entry[Item]]:
        is_later = owner is None and item.added_in is not None
        keeps_name = not (is_later and item.name.partition(" ")[0] in taken)
        if keeps_name:
            yield Entry(item, owner, item.name)
        if is_later:
            yield Entry(item, owner, SECOND_SPELLING_PREFIX + item.name, is_alias=keeps_name)

    return [entry for item, owner in owned for entry in spellings(item, owner)]


def _as_spelled(entry: Entry[Option]) -> Option:
    option = entry.item
    if entry.owner:
        option = replace(option, parse=partial(_parse_guarded, entry))
    if entry.name == option.name:
        return option
    group = option.group or (option.name if entry.is_alias else None)
    return replace(option, name=entry.name, group=group)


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
