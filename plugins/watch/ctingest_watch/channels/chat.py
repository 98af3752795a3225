"""The bodies that chat services need, and the webhook URLs by which each is recognised."""

import re
from collections.abc import Callable

import httpx

from ctingest_watch.messages.alert import Body, abridged, text_within

Format = Callable[[Body], Body]

# Each service's limit on a message, in characters. Teams's is 28 kB for the whole card.
_DISCORD, _SLACK, _GOOGLE_CHAT, _TEAMS = 2000, 4000, 4000, 4000


def _discord(alert: Body) -> Body:
    return {"content": text_within(alert, _DISCORD), "allowed_mentions": {"parse": []}}


def _discord_as_slack(alert: Body) -> Body:
    return {"text": text_within(alert, _DISCORD)}


def _slack(alert: Body) -> Body:
    return {"text": text_within(alert, _SLACK), "parse": "none"}


def _slack_workflow(alert: Body) -> Body:
    """A workflow's variables may be any of the alert's keys, but cannot be lists."""
    values = {key: value for key, value in abridged(alert).items() if not isinstance(value, list)}
    return values | {"text": text_within(alert, _SLACK)}


def _google_chat(alert: Body) -> Body:
    return {"text": text_within(alert, _GOOGLE_CHAT)}


def _teams(alert: Body) -> Body:
    # Unlike a TextBlock, a TextRun is not read as Markdown.
    lines = text_within(alert, _TEAMS).splitlines()
    blocks = [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": s}]} for s in lines]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _teams_workflow(alert: Body) -> Body:
    """Any Logic App or Power Automate flow has such a URL, and may read the alert's own keys."""
    return alert | _teams(alert)


_DISCORD_URL = r"(\w+\.)?discord(app)?\.com/api(/v\d+)?/webhooks/"
# The first pattern that matches the start of a URL's host and path applies.
_FORMATS: dict[str, Format] = {
    _DISCORD_URL + r"[^/]+/[^/]+/slack/?$": _discord_as_slack,
    _DISCORD_URL: _discord,
    r"hooks\.slack(-gov)?\.com/(workflows|triggers)/": _slack_workflow,
    r"hooks\.slack(-gov)?\.com/": _slack,
    r"chat\.googleapis\.com/": _google_chat,
    r"([\w-]+\.)*(webhook|outlook)\.office(365)?\.(com|us)/webhook": _teams,
    r"([\w-]+\.)+logic\.azure\.[a-z]+/workflows/": _teams_workflow,
    r"([\w-]+\.)+(power|apps)platform(\.[\w-]+)+/(powerautomate|workflows)/": _teams_workflow,
}


def format_for(url: httpx.URL) -> Format:
    """Any other receiver gets the alert as it is."""
    place = url.host.removesuffix(".") + url.path
    found = (each for pattern, each in _FORMATS.items() if re.match(pattern, place, re.IGNORECASE))
    return next(found, dict)


def with_confirmation(url: httpx.URL) -> httpx.URL:
    """Without `wait`, Discord reports success before it has saved the message."""
    return url.copy_set_param("wait", "true") if format_for(url) is _discord else url
