"""The channels that `--notify` names. A message never has more of a URL than its scheme."""

import re
from importlib.util import find_spec

from ctingest import Context, UsageError, mask_secret
from ctingest.disk import short_hash
from ctingest_watch.delivery.channel import Channel
from ctingest_watch.delivery.stdout import STDOUT, Stdout

_URL = re.compile(r"([a-z][a-z0-9+-]{0,19}):(.+)", re.IGNORECASE | re.DOTALL)
_DIGEST = re.compile(r"#digest(?:=(.*))?$", re.IGNORECASE)
_DEFAULT_DIGEST_FROM = 10


def channels_of(context: Context) -> list[Channel]:
    settings = context.settings
    mask_secret(settings["notify-secret"] or "")
    found = [_channel(n, url, context) for n, url in enumerate(settings["notify"], 1)]
    distinct = {channel.id: channel for channel in found}
    printed = Channel(STDOUT, "standard output", Stdout(settings["json"]), takes_each=True)
    return [*distinct.values()] or [printed]


def _channel(number: int, text: str, context: Context) -> Channel:
    url, digest_from, label = text, None, f"--notify number {number}"
    if digest := _DIGEST.search(text):
        url, count = text[: digest.start()], digest[1] or str(_DEFAULT_DIGEST_FROM)
        if not re.fullmatch("[0-9]{1,6}", count) or (digest_from := int(count)) < 2:
            raise UsageError(f"{label} has a bad #digest", remedy="write it as in #digest=10")
    if not (parts := _URL.fullmatch(url)):
        remedy = "give it an https:// URL, exec:PATH, or a URL for Apprise"
        raise UsageError(f"{label} is not a URL", remedy=remedy)
    scheme = parts[1].lower()
    if parts[2].startswith("//"):
        mask_secret(url)
    try:
        url_asked = f"{scheme}:{parts[2]}"
        offer = context.plugins.offer("channel", url=url_asked, settings=context.settings)
    except UsageError as error:
        raise UsageError(f"{label} ({scheme}): {error.cause}", remedy=error.remedy) from None
    if not offer:
        if find_spec("apprise"):
            remedy = "check its form in Apprise's manual, or add the plugin that sends to it"
            raise UsageError(f"{label} ({scheme}) is not usable", remedy=remedy)
        cause = f"{label} ({scheme}) needs Apprise, or another plugin"
        raise UsageError(cause, remedy="install the `apprise` extra")
    # One script may be named in several ways, and has one outbox.
    is_script = offer.plugin == "exec"
    identity = short_hash(offer.value.path if is_script else url)
    name = f"channel {number} ({scheme})"
    takes_each = is_script and not digest_from  # as certspotter runs it for each certificate
    return Channel(identity, name, offer.value, digest_from, takes_each, offer.guard.plugin)
