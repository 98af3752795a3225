"""Stating the settings that narrow what a sink receives."""

from collections.abc import Iterable

from ctingest._config.filters import state_filters
from ctingest._plugin.command import Context


def state_sink_filters(context: Context, others: Iterable[str] = ()) -> dict[str, object]:
    """`--columns`, the options of filter plugins, and `others`."""
    return state_filters(context.settings, [*others, *context.plugins.options_of("thinning")])
