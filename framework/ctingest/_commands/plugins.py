"""`ctingest plugins`: list the plugins and their roles."""

from dataclasses import asdict

from ctingest._base.console import columns
from ctingest._plugin.command import Context, Report


def run(context: Context) -> Report:
    plugins = context.plugins.listed
    rows = [("NAME", "FROM", "ROLES")] + [
        (p.name, p.origin, "(off)" if p.off else "(broken)" if p.problem else ", ".join(p.roles))
        for p in plugins
    ]
    return Report({"plugins": [asdict(plugin) for plugin in plugins]}, columns(rows))
