"""The channels that `--notify` names. A message never has more of a URL than its scheme."""

import re

from ctingest import Settings, UsageError, mask_secret
from ctingest.disk import short_hash
from ctingest_watch.delivery.channel import Channel, Transport
from ctingest_watch.delivery.script import Script
from ctingest_watch.delivery.stdout import STDOUT, Stdout
from ctingest_watch.delivery.webhook import Webhook

_URL = re.compile(r"([a-z][a-z0-9+]{0,19}):(//.+|(?<=exec:).+)", re.IGNORECASE | re.DOTALL)
_DIGEST = re.compile(r"#digest(?:=(.*))?$", re.IGNORECASE)
_DEFAULT_DIGEST_FROM = 10


def channels_of(settings: Settings) -> list[Channel]:
    mask_secret(settings["notify-secret"] or "")
    found = [_channel(n, url, settings) for n, url in enumerate(settings["notify"], 1)]
    distinct = {channel.id: channel for channel in found}
    return [*distinct.values()] or [Channel(STDOUT, "standard output", Stdout(settings["json"]))]


def _channel(number: int, text: str, settings: Settings) -> Channel:
    url, digest_from, label = text, None, f"--notify number {number}"
    if digest := _DIGEST.search(text):
        url, count = text[: digest.start()], digest[1] or str(_DEFAULT_DIGEST_FROM)
        if not re.fullmatch("[0-9]{1,6}", count) or (digest_from := int(count)) < 2:
            raise UsageError(f"{label} has a bad #digest", remedy="write it as in #digest=10")
    if not (parts := _URL.fullmatch(url)):
        remedy = "give it an https:// URL, exec:PATH, or a URL for Apprise"
        raise UsageError(f"{label} is not a URL", remedy=remedy)
    scheme = parts[1].lower()
    transport = _transport(scheme, url, label, settings)
    identity = transport.path if isinstance(transport, Script) else url
    return Channel(short_hash(identity), f"channel {number} ({scheme})", transport, digest_from)


def _transport(scheme: str, url: str, label: str, settings: Settings) -> Transport:
    remedy = "check its form"
    try:
        if scheme == "exec":
            remedy = "write exec:PATH, with no arguments, for a file that is executable"
            return Script(url.partition(":")[2])
        mask_secret(url)
        if scheme in ("http", "https"):
            return Webhook(url, settings["notify-secret"])
        remedy = "check its form in Apprise's manual"
        from ctingest_watch.delivery.apprise_service import AppriseService

        return AppriseService(url)
    except ImportError:
        cause = f"{label} ({scheme}) needs Apprise"
        raise UsageError(cause, remedy="install the `apprise` extra") from None
    except ValueError:
        raise UsageError(f"{label} ({scheme}) is not usable", remedy=remedy) from None
