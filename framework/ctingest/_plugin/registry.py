"""Which command takes which option, and clashes between the names of options or of commands.

An owner is an outside plugin, or None for ctingest itself. If two owners use one name, that stops
only a command which meets both. In any other command, each owner sees its own option.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ctingest._base.errors import UsageError
from ctingest._base.text import suggest
from ctingest._config.settings import Layer, Option, Settings, resolve
from ctingest._plugin.command import Command, Context
from ctingest._plugin.guard import Guard
from ctingest._plugin.manager import Plugins

Item = TypeVar("Item", Option, Command)


class Registry:
    def __init__(
        self, plugins: Plugins, options: Sequence[Option], commands: Sequence[Command]
    ) -> None:
        """`options` and `commands` are the framework's own. Those of the plugins join them."""
        options = [*options, *map(_guarded, _collect(plugins, "options"))]
        commands = [*commands, *_collect(plugins, "commands")]
        commands = [_with_shared_topics(command, commands) for command in commands]
        self.plugins = replace(plugins, options=options)
        self._commands, self._options = _by_name(commands), _by_name(options)
        self.commands = {name: self._preferred(each)[0] for name, each in self._commands.items()}
        """One for each name. If there is a clash, `command` reports it."""
        topics = {"", *(topic for each in commands for topic in (*each.topics, *each.hidden))}
        named = {(each.owner, topic) for each in commands for topic in each.topics}
        self._unclaimed = [
            option
            for option in options
            if option.owner and option.topic not in topics and not option.is_argument
            if (option.owner, f"--{option.name}") not in named
        ]
        """The outside options that no command asks for, and that all commands therefore take."""

    def command(self, name: str) -> Command:
        if name not in self.commands:
            raise UsageError(f"there is no command {name!r}", remedy=suggest(name, self.commands))
        if len(rivals := self._preferred(self._commands[name])) > 1:
            raise _clash(rivals, "commands")
        return self.commands[name]

    def accepted(self, command: Command) -> list[Option]:
        """The options that a command takes. A name may occur more than once."""
        topics = {"", *command.topics, *command.hidden}
        chosen = [o for o in self.plugins.options if self._is_among(o, topics, command.owner)]
        outside = {option.name for option in (*chosen, *self._unclaimed) if option.owner}
        chosen = [
            option
            for option in chosen
            if option.owner or option.topic not in command.yielding or option.name not in outside
        ]
        names = {option.name for option in chosen}
        return chosen + [option for option in self._unclaimed if option.name not in names]

    def listed(self, command: Command) -> list[Option]:
        """The options that a command's help shows, in the order of its topics."""
        topics = {"", *command.topics}

        def is_listed(option: Option) -> bool:
            if self._is_among(option, command.hidden, command.owner):
                return False
            if option in self._unclaimed:
                return "storage" in topics or option.owner == command.owner
            return option.help_topic in (None, *topics) or f"--{option.name}" in topics

        order = {topic: number for number, topic in enumerate(command.topics)}

        def position(option: Option) -> tuple[bool, int]:
            topic = option.help_topic or option.topic
            return not topic, order.get(topic, len(order))

        return sorted(filter(is_listed, self.accepted(command)), key=position)

    def arguments(self, command: Command) -> list[Option]:
        """A command's positional arguments, in order."""
        options = [*self.listed(command), *self.accepted(command)]
        return list({option.name: option for option in options if option.is_argument}.values())

    def context(self, command: Command, layers: Sequence[Layer]) -> Context:
        """Resolve the settings of a command."""
        receivers = self._receivers(command, layers)
        defaults = resolve(self.plugins.options, [])
        shared = defaults.overlaid(resolve(list(receivers.values()), layers))
        own_settings: dict[str | None, Settings] = {}
        for rivals in self._options.values():
            for option in rivals if len(_owners(rivals)) > 1 else ():
                receiver = receivers.get(option.name)
                is_its_own = receiver and receiver.owner == option.owner
                own = shared.select([option.name]) if is_its_own else resolve([option], [])
                own_settings[option.owner] = own_settings.get(option.owner, own).overlaid(own)
        plugins = replace(self.plugins, own_settings=own_settings)
        settings = plugins.settings_for(command.owner, shared)
        return Context(settings, plugins, has_projection="thinning" in command.topics)

    def _receivers(self, command: Command, layers: Sequence[Layer]) -> dict[str, Option]:
        """For each name, the option that receives the value. The others keep their defaults."""
        receivers = {name: each[0] for name, each in self._options.items() if len(each) == 1}
        for name, accepted in _by_name(self.accepted(command)).items():
            rivals = self._preferred(accepted)
            is_given = (layer.value_of(option) is not None for layer in layers for option in rivals)
            if len(owners := _owners(rivals)) == 1:
                receivers[name] = rivals[0]
            elif None in owners or any(is_given):
                raise _clash(rivals, "options")
        return receivers

    def _is_among(self, option: Option, topics: Collection[str], owner: str | None) -> bool:
        if f"--{option.name}" not in topics or option.topic in topics:
            return option.topic in topics
        # A command that names one option means its owner's, if that has one.
        return option.owner == owner or owner not in _owners(self._options[option.name])

    def _preferred(self, rivals: list[Item]) -> list[Item]:
        """`--plugin` chooses between outside plugins."""
        named = [each for each in rivals if each.owner in self.plugins.preferred]
        return named if named and None not in _owners(rivals) else rivals


def _collect(plugins: Plugins, role: str) -> Iterator[Any]:
    for offer in plugins.collect(role):
        owner = plugins.owner(offer.plugin)
        yield replace(offer.value, owner=owner) if owner else offer.value


def _with_shared_topics(command: Command, commands: Sequence[Command]) -> Command:
    if not (other := next((each for each in commands if each.name == command.like), None)):
        return command
    topics, hidden = (*other.topics, *command.topics), (*other.hidden, *command.hidden)
    return replace(command, topics=topics, hidden=hidden, yielding=other.yielding)


def _guarded(option: Option) -> Option:
    """An exception from an outside parser names its plugin, but a `ValueError` is the user's."""

    def parse(text: str) -> object:
        with Guard(option.owner).calling(f"parsing --{option.name}", name_errors=False):
            try:
                return option.parse(text)
            except ValueError as error:
                expected = error
        raise expected

    return replace(option, parse=parse) if option.owner else option


def _by_name(items: Sequence[Item]) -> dict[str, list[Item]]:
    found = defaultdict(list)
    for item in items:
        found[item.name].append(item)
    return found


def _owners(items: Sequence[Item]) -> list[str | None]:
    return list(dict.fromkeys(item.owner for item in items))


def _clash(rivals: Sequence[Item], role: str) -> UsageError:
    *others, last = sorted(_owners(rivals), key=bool)
    rival = " and ".join(f"plugin {owner}" if owner else "ctingest" for owner in others or [last])
    remedy = f"pass --no-plugin {last}"
    if others and None not in others:
        remedy = f"choose one with --plugin, or {remedy}"
    return UsageError(
        f"plugin {last} adds {rivals[0].name} to the {role}, as {rival} does", remedy=remedy
    )
