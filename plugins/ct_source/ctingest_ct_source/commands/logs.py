"""`ctingest logs`: list the known logs."""

from contextlib import aclosing
from dataclasses import astuple

import trio

from ctingest import Context, Report, Settings, columns
from ctingest_ct_source.loglists.load import load_list
from ctingest_ct_source.loglists.parse import LogListEntry, choose
from ctingest_ct_source.net.http import Http
from ctingest_ct_source.results import ListedLog, LogsResult


def run(context: Context) -> Report:
    settings = context.settings
    listed, texts = trio.run(_load, settings), settings["logs"]
    if settings["all"]:
        chosen = [each for each in listed if any(map(each.matches, texts or ["all"]))]
    else:
        chosen = choose(listed, texts) if texts else [each for each in listed if each.active]
    logs = [
        ListedLog(
            source_url=each.log.url,
            name=each.log.name,
            operator=each.operator,
            protocol="static" if each.log.tiled else "rfc6962",
            state=each.state,
        )
        for each in chosen
    ]
    rows = [("URL", "NAME", "OPERATOR", "PROTOCOL", "STATE"), *map(astuple, logs)]
    return Report.of(LogsResult, {"logs": logs}, columns(rows, fit=True))


async def _load(settings: Settings) -> list[LogListEntry]:
    async with aclosing(Http(settings["contact"])) as http:
        return await load_list(settings["log-list"], http.get)
