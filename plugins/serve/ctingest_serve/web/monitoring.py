"""`/health` and `/metrics`. Neither reads the table."""

from collections.abc import Iterator
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from ctingest import Metric
from ctingest.monitoring import renderer
from ctingest_serve.web.replies import json_reply
from ctingest_serve.web.site import Site, site_of


async def health(request: Request) -> Response:
    """It needs no token, so it gives no details."""
    site = site_of(request)
    state = "unreadable" if not site.feed.is_up else "readable" if site.feed.tail else "absent"
    return json_reply({"healthy": site.feed.is_up, "table": state}, 200 if site.feed.is_up else 503)


async def metrics(request: Request) -> Response:
    kind, body = renderer(partial(_collect, site_of(request)))()
    return Response(body, headers={"Content-Type": kind})


def _collect(site: Site) -> Iterator[Metric]:
    yield Metric("serve_up", "1 if the table can be read", site.feed.is_up)
    if tail := site.feed.tail:
        yield Metric("serve_table_version", "The latest version of the table", tail.latest.version)
    yield Metric("serve_clients", "Clients of the feed", site.feed.clients)
    yield Metric("serve_messages_total", "Messages sent", site.feed.sent)
    yield Metric("serve_queries", "Queries that run or wait", site.pool.admitted)
    for status, count in sorted(site.replies.items()):
        yield Metric("serve_replies_total", "HTTP replies", count, {"status": str(status)})
