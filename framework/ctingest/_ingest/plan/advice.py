"""Command lines for remedies, such as the one that fills a gap."""

import shlex

from ctingest._base.spans import Span
from ctingest._config import core_options
from ctingest._plugin.command import Context


def fill_command(context: Context, span: Span) -> str:
    """A `run` for the span, with the flags that chose the current sink."""
    flags = _flags_of(context, "storage", "thinning")
    limits = ["--log", span.source_url, "--from", str(span.start), "--to", str(span.stop)]
    return shlex.join(["ctingest", "run", *flags, *limits, "--no-state-file"])


def command_line(context: Context, *words: str) -> str:
    """Another command for the same table, with the flags that chose it, to quote in a remedy."""
    return shlex.join(["ctingest", *words, *_flags_of(context, "storage")])


def _flags_of(context: Context, *topics: str) -> list[str]:
    """Those of the settings that another command would not see by itself."""
    settings, words = context.settings, []
    loading = {option.name: option for option in core_options.LOADING}
    for name, option in (loading | context.plugins.options_of(*topics)).items():
        is_own = settings.is_explicit(name) or settings.is_from_section(name)
        if is_own and settings[name] is not False:
            for value in settings[name] if option.repeatable else [settings[name]]:
                words += [f"--{name}", str(value)] if option.metavar else [f"--{name}"]
    return words
