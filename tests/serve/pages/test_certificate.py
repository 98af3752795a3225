"""What the page of a certificate says."""

import html
import re

from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from ctingest_demo.server import Reply
from tests.support.named import entry, misleading


def text_of(reply):
    return html.unescape(re.sub(r"<[^>]+>", "", re.search("<main.*</main>", reply.text, re.S)[0]))


def test_an_issuer_cannot_pass_for_another_and_a_bad_date_is_not_expired(start, add):
    log = add(LogEntry(leaf_of(MIDNIGHT, misleading()), None, ()))
    server = start()
    text = text_of(server.get("/cert", log=log.url, index=0))
    assert 'IssuerO="Evil/CN=R11", CN=Evil CA ' in text
    assert "to an unknown date" in text
    assert "-01 (negative" in text
    assert not re.search(r"expired \d", text)
    assert 'O="Evil/CN=R11", CN=Evil CA' in text_of(server.get("/", q="a.test"))


def test_the_stored_columns_are_shown_if_no_log_answers(start, add):
    log = add(entry("a.test", addresses=["192.0.2.1"]), columns="names")
    log.fault = lambda request, reply: Reply(b"", 404)
    server, position = start(), {"log": log.url, "index": 0}
    text = text_of(server.get("/cert", **position))
    assert all(each in text for each in ("Only what the table stores", "192.0.2.1", "CN=CA"))
    assert "Download: JSON" in text
    assert "404" in server.json("/api/cert", **position)["fetch_error"]
    assert "no log served" in server.error("/api/cert", 503, format="pem", **position)
