"""Who is served."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from ctingest_serve.web.access import guesses
from tests.support.commands import Result, free_port, status_of, wait_until

TOKEN = "correct-horse"
PAGES = ["/", "/logs", "/live", "/cert", "/nothing"]
HTML = {"Accept": "text/html"}


def sign_in(server):
    """Returns the headers of a browser of its own."""
    reply = server.http.post("/sign-in", data={"token": TOKEN})
    server.http.cookies.clear()
    return {"Cookie": reply.headers["set-cookie"].partition(";")[0]}


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "server.test"])
def test_another_address_needs_a_token_or_public(cli, host):
    assert "--public" in cli("serve", "--listen", f"{host}:0", code=2).line


def test_so_does_a_name_for_a_proxy(cli):
    assert "--public" in cli("serve", "--allow-host", "ct.corp.test", code=2).line


@pytest.mark.parametrize("exposure", [("--listen", "0.0.0.0:0"), ("--allow-host", "ct.corp.test")])
@pytest.mark.parametrize("short", ["q" * 15, f"q{' ' * 20}"])
def test_beyond_loopback_every_token_needs_16_characters(cli, exposure, short):
    line = cli("serve", *exposure, "--token", "z" * 16, "--token", short, code=2).line
    assert "16 characters" in line


def test_16_characters_are_enough(start):
    start(allow_host="ct.corp.test", token="z" * 16).get("/metrics", token="z" * 16)


def test_wrong_tokens_share_one_queue_which_a_right_one_never_joins(start, add, monkeypatch):
    monkeypatch.setattr(guesses, "_SECONDS_APART", 600)
    monkeypatch.setattr(guesses, "_LONGEST_WAIT", 6000)
    add("a.test")
    server = start(token=TOKEN)
    for method, path, more in (
        ("GET", "/metrics?token=wrong", {}),
        ("GET", "/live?token=wrong", {"headers": HTML}),
        ("GET", "/sse", {"headers": {"Authorization": "Bearer wrong"}}),
        ("POST", "/sign-in", {"data": {"token": "wrong"}}),
    ):
        with pytest.raises(httpx.ReadTimeout):
            server.http.request(method, path, timeout=0.2, **more)
    # The masking of secrets must leave the remedy readable.
    assert "***" not in server.error("/metrics", 401)
    server.get("/metrics", token=TOKEN)
    # A proxy may add a token of its own.
    server.http.headers["Authorization"] = "Bearer foreign"
    assert server.stream("/?token=old", cookie=sign_in(server)["Cookie"]).socket.connected


def test_guessing_in_parallel_is_no_quicker(start, monkeypatch):
    monkeypatch.setattr(guesses, "_SECONDS_APART", 0.4)
    monkeypatch.setattr(guesses, "_LONGEST_WAIT", 1)
    server, began = start(token=TOKEN), time.monotonic()
    with ThreadPoolExecutor(20) as threads:
        replies = threads.map(server.http.get, (f"/metrics?token={n}" for n in range(20)))
        statuses = [reply.status_code for reply in replies]
    assert set(statuses) == {401, 429}
    assert statuses.count(401) <= (time.monotonic() - began) / 0.4


def test_signing_out_ends_that_session_and_its_streams_for_good(start, add):
    add("a.test")
    server = start(token=TOKEN)
    leaving, staying = sign_in(server), sign_in(server)
    ended, other = (server.stream(cookie=each["Cookie"]) for each in (leaving, staying))
    by_token = server.stream(f"/?token={TOKEN}", cookie=leaving["Cookie"])
    assert "set-cookie" not in server.get("/live", headers=leaving, token=TOKEN).headers
    with server.http.stream("GET", "/sse", headers=leaving) as events:
        assert server.http.post("/sign-out", headers=leaving).status_code == 303
        assert b'"status":401' in events.read()
    assert ended.close_code() == 4401
    add("b.test")
    assert other.names(1) == by_token.names(1) == ["b.test"]
    server.get("/metrics", 401, leaving)
    server.stop()
    server = start(token=TOKEN)
    server.get("/metrics", 401, leaving)
    server.get("/metrics", 200, staying)


def test_a_session_ends_with_its_token_or_after_30_days(start):
    session = sign_in(server := start(token=TOKEN))
    start(token="other-token").get("/metrics", 401, session)
    (file,) = Path(os.environ["XDG_CACHE_HOME"]).glob("ctingest/sessions/1/*")
    for days, status in ((29, 200), (31, 401)):
        os.utime(file, (0, time.time() - days * 86_400))
        server.get("/metrics", status, session)
    start(token=TOKEN)
    assert not file.exists()


def test_sessions_work_where_they_cannot_be_saved(start, monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", "file")
    session = sign_in(server := start(token=TOKEN))
    assert "a restart will sign everyone out" in caplog.text
    server.get("/metrics", 200, session)
    server.http.post("/sign-out", headers=session)
    server.get("/metrics", 401, session)


def test_only_a_browser_is_sent_to_the_address_without_the_token(start):
    server = start(token=TOKEN)
    for path, target in {"/live?q=a&": "/live?q=a", "/%2Fevil.test?": "/evil.test"}.items():
        assert server.get(f"{path}token={TOKEN}", 303, HTML).headers["location"] == target
    server.http.cookies.clear()
    assert "set-cookie" not in server.get("/live?token=wrong", 303, HTML).headers
    assert "no table" in server.error("/api/logs", 503, headers=HTML, token=TOKEN)


def test_a_page_with_a_token_in_its_address_signs_in(start):
    server = start(token=TOKEN)
    assert "set-cookie" in server.http.get(f"/live?token={TOKEN}").headers
    server.get("/metrics")


def test_a_port_that_is_taken_is_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = cli("serve", "--listen", taken.getsockname()[1], code=1).line
    assert "already in use; give --listen another" in line


def test_a_token_guards_every_route_but_health(start, add):
    add("a.test")
    server = start(token=["other-token", TOKEN])
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    paths = [*server.json("/openapi.json", headers=bearer)["paths"], *PAGES]
    statuses = {path: server.http.get(path).status_code for path in paths}
    assert statuses == dict.fromkeys(paths, 401) | {"/health": 200}
    for wrong in (TOKEN[:-1], "é", ""):
        server.get("/metrics", 401, token=wrong)
    server.get("/metrics", token=TOKEN)
    for path in ("/", "/full-stream", "/domains-only"):
        assert server.refusal_of_stream(path) == 401
    by_header, by_query = server.stream(header=bearer), server.stream(f"/?token={TOKEN}")
    add("b.test")
    assert by_header.names(1) == by_query.names(1) == ["b.test"]


def test_a_session_works_only_from_our_own_pages(start, add):
    add("a.test")
    server = start(token=TOKEN)
    assert server.http.post("/sign-in", data={"token": "wrong"}).status_code == 401
    for target in ("//evil.test", "/\\evil.test", "https://evil.test", "/\t/evil.test"):
        server.http.cookies.clear()
        reply = server.http.post("/sign-in", data={"token": TOKEN, "next": target})
        assert reply.headers["location"] == "/"
    cookie = reply.headers["set-cookie"]
    assert TOKEN not in cookie
    assert "HttpOnly" in cookie
    server.get("/metrics")
    session = cookie.partition(";")[0]
    assert server.stream(cookie=session).socket.connected
    assert server.refusal_of_stream(cookie=session, origin="http://evil.test") == 403


def test_with_no_token_foreign_hosts_and_origins_are_refused(start, add):
    add("a.test")
    server = start(allow_host="CT.corp.test", public=True)
    for host in ("localhost:1", "[::1]", "ct.corp.test:443"):
        server.get("/metrics", headers={"Host": host})
    for host in ("evil.test", "127.0.0.1.evil.test", "evil.test@localhost", "192.0.2.1", "["):
        assert "--allow-host" in server.error("/metrics", 403, headers={"Host": host})
    for origin in (server.url, "https://ct.corp.test"):
        server.get("/metrics", headers={"Origin": origin})
    for origin in ("http://evil.test", "null", "http://127.0.0.1:1"):
        server.get("/metrics", 403, headers={"Origin": origin})
        assert server.refusal_of_stream(origin=origin) == 403
    for kind, status in {"image": 403, "document": 200}.items():
        server.get("/metrics", status, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind})


def test_every_reply_has_a_strict_policy(start):
    server = start(token=TOKEN)
    for path in ("/health", "/nothing", f"/?token={TOKEN}"):
        policy = server.http.get(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def test_junk_and_a_stuck_client_stop_neither_the_server_nor_its_exit(spawn, add, serve):
    add("a.test")
    url = f"http://127.0.0.1:{(port := free_port())}"
    process = spawn("serve", "--listen", port, "--token", TOKEN, "--feed-window", "9999d", "-v")
    wait_until(lambda: status_of(f"{url}/health") == 200)

    def send(data):
        (client := socket.socket()).settimeout(60)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", port))
        client.sendall(data)
        return client

    upgrade = "Upgrade: h2c\r\nConnection: Upgrade\r\nHTTP2-Settings: !\r\n"
    for junk in (
        "\0\xff" * 99,
        f"GET /\xff?token={TOKEN} HTTP/1.1\r\n",
        f"GET / HTTP/1.1\r\n{upgrade}",
    ):
        with send(f"{junk}Host: x\r\n\r\n".encode("latin-1")) as client:
            client.recv(100)
    with send(f"GET /sse?stream=full&token={TOKEN} HTTP/1.1\r\nHost: x\r\n\r\n".encode()) as stuck:
        assert stuck.recv(12) == b"HTTP/1.1 200"
        add(log=serve(1500))
        while b"data:" not in stuck.recv(4096):
            pass
        process.terminate()
        result = Result.of(process)
    assert result.code == 0
    assert TOKEN not in result.err + result.out
    assert "Traceback" not in result.err
