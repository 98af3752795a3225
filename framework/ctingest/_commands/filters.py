"""Stating the settings that narrow what a sink receives."""

from collections.abc import Iterable

from ctingest._config.filters import state_filters
from ctingest._plugin.command import Context


def state_sink_filters(context: Context, others: Iterable[str] = ()) -> dict[str, object]:
    """`--columns`, the options of filter plugins, and `others`."""
    options = (offer.value for offer in context.plugins.collect("options"))
    of_plugins = [option.name for option in options if option.topic == "thinning"]
    return state_filters(context.settings, [*others, "columns", *of_plugins])
