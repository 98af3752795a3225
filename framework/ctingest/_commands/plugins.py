"""`ctingest plugins`: list the plugins and their roles."""

from dataclasses import asdict

from ctingest._command import Context, Report


def run(context: Context) -> Report:
    plugins = context.plugins.listed
    rows = [("NAME", "FROM", "ROLES")] + [
        (p.name, p.origin, "(off)" if p.off else "(broken)" if p.problem else ", ".join(p.roles))
        for p in plugins
    ]
    names, origins = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = (f"{name:{names}}  {origin:{origins}}  {roles}" for name, origin, roles in rows)
    return Report({"plugins": [asdict(plugin) for plugin in plugins]}, lines)
