"""A parameter means the same on every route, or is refused."""

import csv
import json
import re
import socket
import time
from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import quote

from tests.support.aged import DAY
from tests.support.named import entry, issued

CERTS = "/api/query/certs"


def first_names(server, query):
    """The first name of each result, on which all the routes that search have to agree."""

    def of_json(path):
        return sorted(row["all_domains"][0] for row in server.json(f"{path}?{query}")["results"])

    rows = csv.DictReader(server.get(f"/export.csv?{query}").text.splitlines())
    found = of_json(CERTS)
    assert found == of_json("/export.json") == sorted(r["all_domains"].split()[0] for r in rows)
    assert found == sorted(row["name_value"] for row in server.json(f"/?output=json&{query}"))
    assert len(found) == len(re.findall("<a data-result", server.get(f"/?{query}").text))
    return [name.removesuffix(".test") for name in found]


def test_an_unknown_parameter_is_refused_on_every_route(start, add):
    add("a.test")
    server = start()
    paths = server.json("/openapi.json")["paths"].keys() - {"/health", "/metrics", "/openapi.json"}
    for path in paths - {"/", "/full-stream", "/domains-only"}:
        reply = server.get(path.format(sha256="0" * 64), 400, colour="red").json()
        error = reply["message" if path.startswith("/v1/") else "error"]
        assert error.startswith("this route has no parameter 'colour'; it takes ")
    assert server.refusal_of_stream("/?colour=red") == 400
    assert "no parameter" in server.get("/", 400, q="a.test", colour="red").text
    for route, remedy in {
        f"{CERTS}?q=a.test&sinse=7d": "did you mean since?",
        f"{CERTS}?q=a.test&unexpierd": "did you mean unexpired?",
        "/?output=json&q=a.test&exclud=expired": "did you mean exclude?",
        "/export.csv?q=a.test&limit=1": "'limit'",
        "/sse?since=7d": "only a search takes times",
        f"/api/cert/{'0' * 64}?index=1": "'index'",
    }.items():
        assert remedy in server.error(route, 400)
    assert server.json(CERTS, q="a.test", token="unused", _="1")["results"]


def test_filters_choose_the_same_from_a_search_and_from_the_feed(start, add, serve):
    add("first.test")
    other = add("second.test", log=serve([]))
    cases = {
        "q=corp.test&exact=true": ["corp"],
        "q=corp.test&exact=false": ["*.corp", "corp", "www.corp"],
        "q=www.corp.test&q=b.corp.test&exact": ["*.corp", "www.corp"],
        "domain=corp.test&exact=false": ["*.corp", "corp", "www.corp"],
        "domain=www.corp.test&domain=corp.test&exact=true": ["corp", "www.corp"],
        "domain=*.corp.test": ["*.corp", "www.corp"],
        "domain=tcor": ["notcorp"],
        "name=*.CORP.test": ["*.corp"],
        "name=odd,name": ["odd,name"],
        "q=*corp*&issuer=nobody&issuer=CN%3DCA": ["ca.corp-x"],
        f"q=*corp*&log={other.url.removeprefix('http://')}/ct/v1/": ["ca.corp-x"],
        "q=*.corp.test&unexpired=1&deduplicate=Y": ["*.corp", "www.corp"],
    }
    server = start(feed_window="9999d")
    clients = {query: server.stream(f"/?{query}") for query in cases}
    growing = add("corp.test", "*.corp.test", "www.corp.test", "notcorp.test", entry("odd,name"))
    add(entry("ca.corp-x.test"), log=other)
    for query, expected in cases.items():
        assert first_names(server, query) == expected, query
        sent = clients[query].names(len(expected))
        assert sorted(name.removesuffix(".test") for name in sent) == expected, query
    assert len(first_names(server, f"q=*corp*&log={other.url}&log={growing.url}")) == 5
    assert server.refusal_of_stream("/?log=https://absent.test") == 404


def test_each_listed_name_finds_its_own_certificates(start, add):
    names = ["*.a.test", "www.a.test", " b.test", "~c.test", "intranet", "xn--bcher-kva.test"]
    add(*map(entry, names), entry(addresses=["192.0.2.1"]), entry(addresses=["2001:db8::1"]))
    server = start()
    listed = server.json("/api/query/names", q="*.test,intranet,192.0.2.0/24,2001:db8::/32")
    assert sorted(listed["results"]) == sorted([*names, "192.0.2.1", "2001:db8::1"])
    for name in listed["results"]:
        (row,) = server.json(CERTS, name=name)["results"]
        assert (row["all_domains"] or row["ip_addresses"]) == [name]
        assert name in server.get("/export.csv", name=name).text
    assert len(server.json(CERTS, name=["intranet", "192.0.2.1"])["results"]) == 2


def test_a_top_level_domain_filters_the_feed_by_whole_labels(start, add):
    add("first.test")
    client = start().stream("/?domain=com")
    add("welcome.test", "example.com")
    assert client.names(1) == ["example.com"]


def test_a_bare_domain_includes_its_subdomains_only_at_the_root(start, add):
    add("corp.test", "www.corp.test")
    server = start()
    assert len(server.json(CERTS, q="corp.test")["results"]) == 1
    assert len(server.json("/", q="corp.test", output="json")) == 2
    assert server.get("/", q="corp.test").text.count("<a data-result") == 2


def test_times_take_the_forms_of_the_command_line(start, add):
    add(issued("old.test", age=20 * DAY), issued("new.test", age=2 * DAY))
    server = start()
    seen = datetime.fromisoformat(server.json(CERTS, q="old.test")["results"][0]["seen"])
    later = (seen + timedelta(minutes=1)).astimezone(timezone(timedelta(hours=2))).isoformat()
    for query, expected in {
        "since=7d": ["new"],
        "from=1w": ["new"],
        "until=7d": ["old"],
        "to=168h": ["old"],
        f"until={later}": ["old"],
        f"since={quote(later)}": ["new"],
        f"until={seen.date()}": [],
        f"to={seen.date()}": ["old"],
        f"since=30d&from=7d&to={datetime.now(UTC).date()}": ["new"],
    }.items():
        assert first_names(server, query) == expected, query


def test_parameters_that_conflict_or_are_too_many_are_refused(start, add):
    add("a.test")
    server = start()
    for query, cause in {
        "q=a.test&limit=1&limit=2": "limit is given several values",
        "q=a.test&unique=1&deduplicate=N": "unique is given several values",
        "q=a.test&serial=01": "q and serial cannot be used together",
        "q=a.test&name=a.test": "q and name cannot be used together",
        "q=a.test&match==&exact=false": "cannot be used together",
        "domain=a.test,*.b.test": "both exact names and other patterns",
        f"q={'a,' * 10_001}": "over 10,000 words",
        "&".join(f"issuer={n}" for n in range(101)): "issuer has over 100 values",
        "since=1d&until=7d": "ends before it begins",
        "q=a.test&exclude=revoked": "exclude is 'revoked'; give it expired",
    }.items():
        assert cause in server.error(f"{CERTS}?{query}", 400)


def test_every_route_says_which_words_it_skipped(start, add):
    add("a.test")
    server, row = start(), quote("a.test;Łódź")
    note = "skipped what is no name, address or hash: 'Łódź'"
    for path in (CERTS, "/api/query/names", "/export.json"):
        assert server.json(f"{path}?q={row}")["note"] == note
        assert "note" not in server.json(path, q="a.test")
        assert server.json(path, q="fabrikam")["note"].endswith("write *fabrikam*")
    escaped = note.replace("Łódź", r"\u0141\xf3d\u017a")
    for route in ("/export.csv?q=", "/?output=json&q=", "/sse?domain="):
        with server.http.stream("GET", route + row) as reply:
            assert reply.headers["x-ctingest-note"] == escaped
    assert server.stream(f"/?q={row}").socket.getheaders()["x-ctingest-note"] == escaped


def test_the_most_patterns_arrive_in_many_segments(start, add):
    add("a.test")
    server = start()
    longest = ".".join(["x" * 60] * 4)
    patterns = quote(",".join([*(f"*.{n}{longest}.test" for n in range(999)), "a.test"]))

    def ask(route, headers):
        request = f"GET {route}?q={patterns} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode()
        client = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=60)
        server.resources.enter_context(client).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(request), 1400):
            client.sendall(request[at : at + 1400])
            time.sleep(0.001)
        return server.resources.enter_context(client.makefile("rb"))

    head, _, body = ask("/api/query/names", "Connection: close\r\n").read().partition(b"\r\n\r\n")
    assert (head.split()[1], json.loads(body)["results"]) == (b"200", ["a.test"])
    upgrade = (
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    )
    assert ask("/", upgrade).readline().split()[1] == b"101"
