"""`ctingest logs`: list the known logs."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import astuple

from ctingest import Context, Report, columns
from ctingest_ct_source.loglists.load import load_list
from ctingest_ct_source.loglists.parse import choose
from ctingest_ct_source.net.http import Http
from ctingest_ct_source.results import ListedLog, LogsResult


async def run(context: Context, *, logs: Sequence[str], all: bool) -> Report[LogsResult]:
    async with aclosing(Http(context.settings["contact"])) as http:
        listed = await load_list(context.settings["log-list"], http.get)
    if all:
        chosen = [each for each in listed if any(map(each.matches, logs or ["all"]))]
    else:
        chosen = choose(listed, logs) if logs else [each for each in listed if each.active]
    found = [
        ListedLog(
            source_url=each.log.url,
            name=each.log.name,
            operator=each.operator,
            protocol="static" if each.log.tiled else "rfc6962",
            state=each.state,
        )
        for each in chosen
    ]
    rows = [("URL", "NAME", "OPERATOR", "PROTOCOL", "STATE"), *map(astuple, found)]
    return Report(LogsResult(found), columns(rows, fit=True))
