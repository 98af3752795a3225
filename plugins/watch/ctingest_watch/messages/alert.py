"""An alert, and the shorter forms in which channels send it."""

import hashlib
import re
import ssl
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from ctingest import counted

Body = dict[str, Any]
"""A mapping in JSON's types."""

SHORT_ID = 12
"""The digits of an id that a list and a link show."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SHOWN, _LONGEST_QUOTE, _LINES_IN_A_DIGEST = 3, 120, 20
# These could end the quotation, or be markup within it.
_UNSAFE = "`<>&@"
# Chat programs link a domain or a URL even within backticks. Browsers take all four dots as one.
_MAKES_A_LINK = re.compile(r"[.\u3002\uff0e\uff61](?=\w|[^ -~])|:(?=//)")
_ABRIDGED_ITEMS, _ABRIDGED_CHARACTERS = 10, 256


class Alert(Body):
    """The documented mapping."""

    def __init__(self, body: Mapping[str, Any], as_der: bytes = b"") -> None:
        super().__init__(body)
        self.as_der = as_der
        """The certificate, if the alert is about one and the table has it."""

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def pem(self) -> str:
        return ssl.DER_cert_to_PEM_cert(self.as_der) if self.as_der else ""

    def with_keys(self, **values: object) -> "Alert":
        return Alert(self | values, self.as_der)

    def linked(self, server: str | None, *, to_all: bool = False) -> "Alert":
        """With the address of its page, or of the page of all alerts, if the server's is known."""
        if not server:
            return self
        url = f"{server}/alerts" if to_all else f"{server}/alerts?id={self.id[:SHORT_ID]}"
        return self.with_keys(url=url, text=f"{self['text']} {url}")


def notice(reason: str, text: str, source_url: str) -> Alert:
    """An alert that is not about a certificate."""
    return Alert({"id": uuid.uuid4().hex, "text": text, "reason": reason, "source_url": source_url})


def digest(alerts: Sequence[Alert]) -> Alert:
    identity = hashlib.sha256(" ".join(alert.id for alert in alerts).encode()).hexdigest()
    bodies = list(map(dict, alerts))
    text = _digest_text(bodies, _LINES_IN_A_DIGEST)
    return Alert({"id": identity, "text": text, "reason": "digest", "alerts": bodies})


def _digest_text(bodies: Sequence[Body], shown: int) -> str:
    lines = [f"{counted(len(bodies), 'alert')} from ctingest:"]
    lines += [body["text"] for body in bodies[:shown]]
    if len(bodies) > shown:
        lines.append(f"and {len(bodies) - shown} more; see `ctingest watch --list`")
    return "\n".join(lines)


def text_within(alert: Body, limit: int) -> str:
    """The alert's text in at most that many characters. A digest lists fewer of its alerts."""
    text, shown = str(alert["text"]), _LINES_IN_A_DIGEST
    while "alerts" in alert and shown and len(text) > limit:
        text = _digest_text(alert["alerts"], shown := shown - 1)
    if len(text) <= limit:
        return text
    start = text[: limit - len("...`")]
    return f"{start}..." + "`" * (start.count("`") % 2)


def abridged(alert: Body) -> Body:
    """For a receiver that refuses a large body: a certificate can have megabytes of names."""

    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: short(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(short, value[:_ABRIDGED_ITEMS]))
        return value[:_ABRIDGED_CHARACTERS] if isinstance(value, str) else value

    body: Body = short(alert) | {"text": alert["text"]}
    return body if body == alert else body | {"is_abridged": True}


def quoted(text: str, longest: int = _LONGEST_QUOTE) -> str:
    """Untrusted text on one line, in a form that chat programs neither format nor link."""

    def escaped(c: str) -> str:
        return f"\\x{ord(c):02x}" if c in _UNSAFE else c if c.isprintable() else ascii(c)[1:-1]

    def shortened(text: str) -> str:
        """The end of a name says whose it is."""
        half = longest // 2
        return text if len(text) <= longest else f"{text[:half]} ... {text[-half:]}"

    # It is shortened twice, since an escape has up to ten characters.
    safe = shortened("".join(map(escaped, shortened(text))))
    return "`" + _MAKES_A_LINK.sub(r"[\g<0>]", safe) + "`"


def first_few(phrases: Sequence[str], most: int = _SHOWN) -> str:
    more = [f"and {len(phrases) - most:,} more"] if phrases[most:] else []
    return ", ".join([*phrases[:most], *more])


def time_text(seconds: float | None) -> str:
    """In ISO 8601. It is empty for a time that is not known."""
    with suppress(OverflowError):
        if seconds:
            return (_EPOCH + timedelta(seconds=int(seconds))).isoformat().replace("+00:00", "Z")
    return ""
