"""Rendering a page. Its style and script are inline, so that it needs no other request."""

import base64
import hashlib
import re
import time
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse

from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import name_parts, short_name, time_text
from ctingest_certificates.patterns.keys import network_of
from ctingest_certificates.patterns.names import to_unicode
from ctingest_certificates.x509.certificate import UNPARSED
from ctingest_serve.pages import wording
from ctingest_serve.web.access.policy import policy_of
from ctingest_serve.web.query_string import lists_of, texts_of
from ctingest_serve.web.site import site_of

_STYLE, _SCRIPT = (
    "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)
    for names in (["site.css"], ["site.js", "live.js", "logs.js"])
)
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_source(_STYLE)}; script-src {_source(_SCRIPT)}; "
    "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def page(
    connection: HTTPConnection, name: str, status: int = 200, **values: object
) -> HTMLResponse:
    lists = lists_of(connection)

    def changed(path: str, **changes: object) -> str:
        """A link with this page's parameters, from the first page on."""
        return link(path, **{**lists, "cursor": None, **changes})

    policy = policy_of(connection)
    common = {
        "given": texts_of(connection),
        "lists": lists,
        "changed": changed,
        "status": status,
        "error": None,
        "now": time.time(),
        "public_text": site_of(connection).public_text,
        "has_watch": site_of(connection).watch is not None,
        "can_sign_out": policy.needs_token,
    }
    reply = HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(common | values), status)
    # The page's links do not repeat a token that its address has.
    if connection.scope.get("method") == "GET":
        policy.sign_in(connection, connection.query_params.get("token", ""), reply)
    return reply


def link(path: str, /, **parameters: object) -> str:
    query = urlencode(
        {k: v for k, v in parameters.items() if v is not None}, doseq=True, safe="*:/"
    )
    return f"{path}?{query}" if query else path


def _visible(value: object) -> object:
    """A character that would be invisible, or would reorder the text, is shown as its escape."""
    if type(value) is str and not value.isprintable():
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)
    return "" if value is None else value


def _utc(seconds: float | None) -> str:
    return (time_text(seconds or None, "seconds") or "")[:19].replace("T", " ")


def _duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{int(seconds // size):,} {unit}"
    return f"{max(int(seconds), 0)} s"


def _in_unicode(name: str) -> str:
    return to_unicode(name) if "xn--" in name.lower() else ""


def _short_log(url: str) -> str:
    host, _, path = url.partition("://")[2].partition("/")
    return f"{host}/…/{path.rpartition('/')[2]}" if "/" in path else f"{host}/{path}".rstrip("/")


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "link": link}
_TEMPLATES.globals |= {"PRECERT": PRECERT, "UNPARSED": UNPARSED, "wording": wording}
_TEMPLATES.tests |= {"address": network_of, "date": re.compile(r"\d{4}-\d\d-\d\d").fullmatch}
_TEMPLATES.filters |= {
    "number": "{:,}".format,
    "utc": _utc,
    "iso": lambda text: (text or "")[:19].replace("T", " "),
    "hex": lambda text: (text or "").replace(":", "").lower(),
    "duration": _duration,
    "count_in": lambda day, counts: counts.get(day, 0),
    "in_unicode": _in_unicode,
    "short_log": _short_log,
    "short_name": lambda name: short_name(name or ""),
    "common_name": lambda name: name_parts(name or "").get("CN", ""),
}
