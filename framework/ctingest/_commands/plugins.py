"""`plugins`: list the plugins and their roles."""

from ctingest._base.text import columns
from ctingest._plugin.command import Context, Report
from ctingest._plugin.manager import Plugin
from ctingest.results import PluginsResult


def run(context: Context) -> Report[PluginsResult]:
    plugins = context.plugins.listed
    rows = [("NAME", "FROM", "ROLES"), *((p.name, p.origin, _roles(p)) for p in plugins)]
    return Report(PluginsResult(plugins), columns(rows, fit=True))


def _roles(plugin: Plugin) -> str:
    if plugin.off:
        return "(off)"
    return "(broken)" if plugin.problem else ", ".join(plugin.roles)
