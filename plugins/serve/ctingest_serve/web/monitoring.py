"""`/health` and `/metrics`. Neither reads the table."""

from collections.abc import Iterator, Mapping

from starlette.requests import Request
from starlette.responses import Response

from ctingest import Metric
from ctingest.monitoring import renderer
from ctingest_serve.web.access.policy import policy_of
from ctingest_serve.web.replies import json_reply
from ctingest_serve.web.site import Site, site_of


async def health(request: Request) -> Response:
    """It needs no token, so only those who may see more get the follower's details."""
    site = site_of(request)
    state = "unreadable" if not site.feed.is_up else "readable" if site.feed.tail else "absent"
    report: dict[str, object] = {"healthy": site.feed.is_up, "table": state}
    if site.follower:
        theirs = await site.follower.ask("health")
        if theirs and _may_see_details(request):
            report = theirs | report
        report |= _summary(theirs)
        report["healthy"] = site.feed.is_up and report["follower"] == "working"
    return json_reply(report, 200 if report["healthy"] else 503)


def _summary(follower: Mapping[str, object] | None) -> dict[str, str]:
    if not follower:
        return {"follower": "silent", "consumers": "unknown"}
    return {
        "follower": "working" if follower["healthy"] else "failing",
        "consumers": "failing" if follower["replicas"] else "working",
    }


def _may_see_details(request: Request) -> bool:
    """They name paths, replicas and channels."""
    return not site_of(request).job.context.settings["public"] and policy_of(request).knows(request)


async def metrics(request: Request) -> Response:
    found = list(_collect(site := site_of(request)))
    if site.follower:
        theirs = await site.follower.ask("metrics")
        found += [Metric("follower_up", "1 if the follower answers", bool(theirs)), *(theirs or ())]
    kind, body = renderer(lambda: found)()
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
