"""The command that fills a gap which the current command does not."""

import shlex

from ctingest._base.spans import Span
from ctingest._config import core_options
from ctingest._plugin.command import Context


def fill_command(context: Context, span: Span) -> str:
    """A `run` for the span, with the flags that chose the current sink."""
    settings, words = context.settings, ["ctingest", "run"]
    loading = {option.name: option for option in core_options.LOADING}
    for name, option in (loading | context.plugins.options_of("storage", "thinning")).items():
        if settings.is_explicit(name) and settings[name] is not False:
            for value in settings[name] if option.repeatable else [settings[name]]:
                words += [f"--{name}", str(value)] if option.metavar else [f"--{name}"]
    words += ["--log", span.source_url, "--from", str(span.start), "--to", str(span.stop)]
    return shlex.join([*words, "--no-state-file"])
