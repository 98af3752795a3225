"""Every page, in a real Chromium."""

import csv
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from ctingest import Client
from ctingest_demo.server import Reply
from tests.support.aged import DAY
from tests.support.commands import free_port, program, status_of, wait_until
from tests.support.named import entry, issued, precertificate

HOSTILE = "<img src=x onerror=alert(1)>\u202e\"'.corp.test"
CADDYFILE = """
{
    admin off
    auto_https off
}
http://127.0.0.1:%d {
    bind 127.0.0.1
    reverse_proxy 127.0.0.1:%d
}
"""
PHONE = {"width": 320, "height": 700}


@contextmanager
def caddy(server):
    """Gives the proxy's URL and its process."""
    Path("Caddyfile").write_text(CADDYFILE % (port := free_port(), server.http.base_url.port))
    with subprocess.Popen([program("caddy"), "run"], env={"HOME": str(Path.cwd())}) as process:
        try:
            wait_until(lambda: status_of(f"http://127.0.0.1:{port}/health") == 200)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.kill()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def results(page):
    return page.locator("[data-result]")


def test_searching_paging_and_opening_a_result_by_keyboard(page, start, add):
    add(*(issued(f"{n}.corp.test", age=100 - n) for n in range(52)), "other.test")
    page.goto(start().url)
    expect(page.get_by_text("This table has 53 entries")).to_be_visible()
    page.keyboard.type("corp.test\n")
    expect(results(page)).to_have_count(50)
    assert page.url.endswith("/?q=corp.test")
    expect(page.locator("#count")).to_have_text("1 to 50 of 52")
    expect(page.get_by_text("with no gaps")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))) == 52
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("#count")).to_have_text("51 to 52 of 52")
    page.get_by_role("link", name="Previous").click()
    expect(results(page)).to_have_text([f"{n}.corp.test" for n in range(51, 1, -1)])
    page.get_by_role("link", name="Next page").click()
    expect(results(page)).to_have_text(["1.corp.test", "0.corp.test"])
    page.wait_for_load_state()
    for key in ("j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("1.corp.test")


def test_a_certificate_is_listed_once_with_its_logs_and_a_tab_has_its_entries(
    page, start, add, serve
):
    add(precertificate("a.test", addresses=["192.0.2.1"]), entry("b.test", serial=2, time=1))
    add(entry("a.test", addresses=["192.0.2.1"]), log=serve([]))

    def downloaded():
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        return len(Path(download.value.path()).read_text().splitlines()) - 1

    page.goto(f"{start().url}/?q=.test")
    expect(results(page)).to_have_text(["a.test", "b.test"])
    expect(page.locator("td.entry")).to_have_text(["2 logs", "1 log"])
    expect(page.locator(".others")).to_have_text(["192.0.2.1"])
    assert downloaded() == 2
    page.get_by_role("link", name="Entries").click()
    expect(results(page)).to_have_text(["a.test", "a.test", "b.test"])
    assert downloaded() == 3
    page.get_by_label("Unexpired only").click()
    page.wait_for_url("**/*unexpired=1*")
    expect(page.locator("[aria-current=true]")).to_have_text("Entries")
    page.get_by_role("link", name="Certificates").click()
    expect(results(page)).to_have_count(2)


@pytest.mark.parametrize(
    ("columns", "count", "notice"),
    [("all_domains", 3, "once for every log entry"), ("all_domains,sha256", 2, "listed apart")],
)
def test_a_table_without_tbs_hashes_says_what_it_cannot_fold(
    page, start, add, columns, count, notice
):
    add(precertificate("a.test"), entry("a.test"), entry("a.test"), columns=columns)
    page.goto(f"{start().url}/?q=a.test")
    expect(results(page)).to_have_count(count)
    expect(page.get_by_text(notice)).to_be_visible()


def test_filters_names_and_an_empty_answer(page, start, add):
    add("www.corp.test", issued("old.corp.test", age=200 * DAY), "xn--bcher-kva.corp.test")
    page.goto(f"{start().url}/?q=corp.test")
    expect(results(page)).to_have_count(3)
    page.get_by_label("No subdomains").click()
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.get_by_role("link", name="Include them").click()
    page.get_by_role("link", name="Names").click()
    expect(results(page)).to_have_count(3)
    page.get_by_label("Unexpired only").click()
    expect(results(page)).to_have_text(["www.corp.test", re.compile(r"\(bücher.corp.test\)")])
    page.get_by_text("More filters").click()
    page.get_by_label("Issuer contains").fill("nobody")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Search without the filters").click()
    expect(results(page)).to_have_count(3)


def test_back_leaves_no_filter_that_is_not_applied(page, start, add):
    add("www.corp.test", issued("old.corp.test", age=200 * DAY))
    url = start().url
    for query in ("q=corp.test", "issuer=Example", "since=900d&issuer=nobody&issuer=Example"):
        page.goto(f"{url}/?{query}")
        page.get_by_label("Unexpired only").click()
        expect(results(page)).to_have_text(["www.corp.test"])
        assert set(page.url.partition("?")[2].split("&")) == {*query.split("&"), "unexpired=1"}
        page.go_back()
        expect(results(page)).to_have_count(2)
        expect(page.get_by_label("Unexpired only")).not_to_be_checked()


def test_each_of_the_names_opens_its_own_certificates(page, start, add):
    names = ["*.corp.test", "corp.test", "w*.corp.test", "www.corp.test", "a b,c.corp.test"]
    add(*(entry(name) for name in names))
    url = start().url
    for name in names:
        page.goto(f"{url}/?q=corp.test&view=names")
        page.get_by_role("link", name=name, exact=True).click()
        expect(results(page)).to_have_text([name])
    page.goto(f"{url}/?name=*.corp.test")
    page.get_by_label("Unexpired only").click()
    page.wait_for_url("**/*unexpired=1*")
    expect(results(page)).to_have_text(["*.corp.test"])
    page.get_by_role("searchbox").fill("corp.test")
    page.keyboard.press("Enter")
    expect(results(page)).to_have_text(["corp.test"])


def test_a_bare_word_offers_its_glob_and_skipped_words_are_mentioned(page, start, add):
    add("vpn.fabrikam.test")
    page.goto(f"{(url := start().url)}/?q=fabrikam")
    expect(page.get_by_text("Organisations are not searched")).to_be_visible()
    page.get_by_role("link", name="*fabrikam*").click()
    expect(results(page)).to_have_text(["vpn.fabrikam.test"])
    for path in ("/", "/live"):
        page.goto(url + path)
        page.get_by_role("searchbox").fill("fabrikam.test;Fabrikam;Springfield")
        page.keyboard.press("Enter")
        expect(page.locator("#skipped")).to_contain_text("'Fabrikam', 'Springfield'")
    expect(page.locator("#state")).to_have_text("Live")
    add("new.fabrikam.test")
    expect(results(page)).to_have_text(["new.fabrikam.test"])
    page.goto(f"{url}/live?q=fabrikam")
    expect(page.get_by_role("link", name="*fabrikam*")).to_be_visible()


def test_a_thin_table_offers_only_what_it_can_serve_and_names_no_column(page, start, add):
    add("a.test", columns="all_domains")
    url = start().url
    for path, fields in {"/": ["q", "exact", "log"], "/live": ["q", "exact"]}.items():
        page.goto(url + path)
        assert page.locator("form [name]").evaluate_all("all => all.map(e => e.name)") == fields
        assert not re.search("address|hash|fingerprint", page.locator("main").inner_text())
    for path, lacking in {
        "/?q=a.test&issuer=x": "issuers",
        "/?q=a.test&unexpired=1": "expiry dates",
        "/?q=a.test&unique=1": "TBS hashes",
        "/?q=192.0.2.7": "IP addresses",
        f"/?q={'ab' * 32}": "fingerprints",
        f"/cert/{'ab' * 32}": "fingerprints",
        "/live?unique=1": "fingerprints",
    }.items():
        page.goto(url + path)
        text = page.get_by_role("alert").inner_text()
        assert re.match(f"This table does not store .*{lacking}", text)
        assert not re.search("--|_|sha256|ctingest", text)


def test_a_certificate_links_to_its_key_its_names_and_its_pem(page, start, add, serve):
    add(certificate := issued("a.test", "b.test"), "b.test")
    add(certificate, log=serve([]))
    shown = Client().show(Client().search("a.test").results[0]["sha256"])
    page.goto(address := f"{start().url}/cert/{shown.sha256}")
    text = page.locator("main").inner_text()
    wanted = [
        shown.tbs_sha256,
        shown.pem.strip(),
        "Example Trust",
        *(e.name for e in shown.extensions),
    ]
    assert [
        each for each in [*wanted, *(e.source_url for e in shown.entries)] if each not in text
    ] == []
    with page.expect_download() as download:
        page.get_by_role("link", name="PEM").click()
    assert Path(download.value.path()).read_text() == shown.pem
    page.get_by_role("link", name="Certificates with this key").click()
    expect(results(page)).to_have_text(["a.test"])
    page.goto(address)
    page.get_by_role("link", name="b.test").click()
    expect(results(page)).to_have_count(2)


def test_the_logs_show_holes_lag_days_and_a_log_that_is_down(page, start, serve, fill):
    log, gone = serve(1000), serve(10)
    log.head_age = 7300
    fill(log, "ct-table", (0, 301), (302, 600), (700, 900))
    fill(gone, "ct-table", (0, 10))
    gone.fault = lambda request, reply: type(reply)(b"", 404)
    server = start()
    page.goto(f"{server.url}/logs")
    down, row = page.locator(".logs tbody tr").all()
    kinds = row.locator(".coverage rect").evaluate_all("all => all.map(r => r.classList[0])")
    assert kinds == ["stored", "partial", "stored", "missing", "stored", "lag"]
    assert row.locator("td").all_inner_texts()[3:] == ["799", "101", "100", "2 h"]
    bars = page.locator(".daily desc").all_text_contents()
    assert sum(int(bar.split()[1]) for bar in bars) == 809
    expect(down).to_contain_text("404")
    page.locator(".daily .chart").focus()
    for key, bar in (("End", -1), ("ArrowLeft", -2), ("Home", 0), ("ArrowRight", 1)):
        page.keyboard.press(key)
        expect(page.locator(".daily output")).to_have_text(bars[bar])
    page.set_viewport_size(PHONE)
    chart = row.locator(".covered .chart")
    chart.tap(position={"x": 0.65 * chart.bounding_box()["width"], "y": 5})
    expect(chart.locator("output")).to_have_text("600 to 699: missing")
    expect(chart.locator("output")).to_have_css("opacity", "1")
    row.locator("summary").tap()
    expect(row.get_by_text("2 gaps: 301 to 301; 600 to 699")).to_be_visible()
    assert fits(page)
    page.goto(f"{server.url}/?q=*")
    expect(page.get_by_text("the table lacks 101 entries")).to_be_visible()


def test_of_forty_logs_the_top_counts_those_that_are_down_and_they_come_first(page, start, serve):
    logs = [serve([entry("a.test")]) for _ in range(40)]
    Client().run(log=[log.url for log in logs], from_=0, columns="names")
    down, slow = logs[3::8], logs[20]
    for log, status in zip(down, (404, 429, 500, 502, 503), strict=True):
        log.fault = lambda request, reply, status=status: Reply(status=status)
    # It takes longer than the page waits at first.
    slow.fault = lambda request, reply: Reply(reply.body, delay=7) if reply.status == 200 else None
    slow.append(entry("b.test"))
    page.goto(f"{start().url}/logs")
    rows = page.locator(".logs tbody tr")
    expect(rows.nth(5).locator("td").nth(5)).to_have_text("1")
    assert rows.locator(".tag").all_inner_texts() == ["down"] * 5 + ["slow"] + ["up"] * 34
    urls = rows.locator(".whole").all_text_contents()
    assert (set(urls[:5]), urls[5]) == ({log.url for log in down}, slow.url)
    expect(page.get_by_text("5 of 40 logs are down")).to_be_in_viewport()
    expect(page.get_by_text("1 of 40 logs is slow")).to_be_in_viewport()
    assert not re.search("--|not answered", page.locator("main").inner_text())
    assert page.locator(".logs").bounding_box()["height"] < 40 * 40


def test_the_live_page_filters_and_loses_nothing_in_a_pause(page, start, add):
    add("first.test")
    server = start()
    page.goto(f"{server.url}/live")
    expect(results(page)).to_have_text(["first.test"])
    page.keyboard.press("/")
    page.keyboard.type(".corp.test\n")
    expect(page.get_by_text("Waiting for a match")).to_be_visible()
    expect(page.locator("#state")).to_have_text("Live")
    add("a.corp.test", "other.test")
    expect(results(page)).to_have_text(["a.corp.test"])
    page.keyboard.press("p")
    wait_until(lambda: server.metric("clients") == 0)
    add("b.corp.test")
    expect(results(page)).to_have_count(1)
    page.get_by_role("button", name="Resume").click()
    expect(results(page)).to_have_text(["b.corp.test", "a.corp.test"])
    results(page).first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("b.corp.test")
    add("c.corp.test")
    page.go_back()
    expect(results(page)).to_have_text(["c.corp.test", "b.corp.test", "a.corp.test"])


def test_back_keeps_the_pause_and_each_certificate_still_comes_once(page, start, add):
    add("first.test")
    page.goto(f"{start(feed_window='9999d').url}/live")
    page.get_by_label("Each certificate once").click()
    page.wait_for_url("**/live?unique=*")
    expect(page.locator("#state")).to_have_text("Live")
    add(precertificate("a.test"))
    expect(results(page)).to_have_text(["a.test"])
    page.get_by_role("button", name="Pause").click()
    results(page).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("a.test")
    add(entry("a.test"), entry("b.test"))
    page.go_back()
    expect(page.locator("#state")).to_contain_text("Paused")
    expect(results(page)).to_have_text(["a.test"])
    page.get_by_role("button", name="Resume").click()
    expect(results(page)).to_have_text(["b.test", "a.test"])
    expect(page.locator("#received")).to_have_text("2 received")


def test_seven_live_tabs_leave_the_site_usable(page, start, add):
    add("first.test")
    url, tabs = start().url, [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(f"{url}/live?q=new.test")
        expect(tab.locator("#state")).to_have_text("Live")
    page.goto(f"{url}/?q=first.test")
    expect(results(page)).to_have_text(["first.test"])
    add("new.test")
    for tab in tabs:
        expect(results(tab)).to_have_text(["new.test"])


def test_behind_caddy_the_live_page_keeps_its_place_through_every_outage(page, start, add):
    add("first.test")
    server, state = start(token="correct-horse"), page.locator("#state")
    page.clock.install()
    with caddy(server) as (url, proxy):
        page.goto(f"{url}/live?q=.test&token=correct-horse")
        expect(state).to_have_text("Live")
        with page.expect_response(lambda reply: reply.status == 502):
            server.stop()
        add(*(f"{n}.test" for n in range(149)))
        expect(state).to_contain_text("being retried")
        server = start(server.http.base_url.port, token="correct-horse")
        expect(page.locator("#received")).to_have_text("149 received")
        expect(results(page)).to_have_text([f"{n}.test" for n in range(148, 48, -1)])
        expect(page.get_by_text("and not the 49 before")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)

        proxy.send_signal(signal.SIGSTOP)
        add("hung.test")
        page.clock.fast_forward(30_000)
        expect(state).to_contain_text("the server is silent")
        proxy.send_signal(signal.SIGCONT)
        expect(results(page).first).to_have_text("hung.test")
        expect(state).to_have_text("Live")

        server.stop()
        add("signed-out.test")
        start(server.http.base_url.port, token="another-horse")
        page.get_by_role("link", name="Sign in again").click()
        page.get_by_label("Token").fill("another-horse")
        page.keyboard.press("Enter")
        expect(page.locator("#received")).to_have_text("151 received")
        assert results(page).all_inner_texts()[:3] == ["signed-out.test", "hung.test", "148.test"]


def test_the_live_page_says_that_its_cursor_has_expired(page, start, add):
    add(issued("first.test", age=4 * DAY))
    page.goto(f"{start().url}/live")
    expect(page.locator("#state")).to_have_text("Live")
    page.keyboard.press("p")
    add(issued("deleted.test", age=3 * DAY), "kept.test")
    Client().optimize(keep="1d")
    page.keyboard.press("p")
    expect(page.get_by_role("alert")).to_contain_text("the table has deleted them")
    expect(page.locator("#state")).to_have_text("Live")
    add("new.test")
    expect(results(page)).to_have_text(["new.test", "first.test"])
    page.get_by_role("link", name="Search for what was missed").click()
    expect(results(page)).to_have_text(["new.test", "kept.test"])


def test_certificate_text_stays_text_and_fits_a_phone(page, start, add):
    add(entry(HOSTILE, "x" * 200 + ".corp.test"))
    server, sha256 = start(feed_window="9999d"), Client().search("*").results[0]["sha256"]
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/?q=*", "/?q=*&view=names", f"/cert/{sha256}", "/live", "/logs", "/"):
        page.goto(server.url + path)
        if path not in ("/logs", "/"):
            expect(page.get_by_text("<img src=x onerror=alert(1)>\\u202e").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


@pytest.mark.usefixtures("hanging")
def test_slow_and_failed_states_say_what_to_do(page, start, add):
    server = start(plugin="hang.py", query_timeout=3)
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_contain_text("fill one with ctingest follow")
    add("a.test")
    wait_until(lambda: server.json("/health")["table"] == "readable")
    for path, advice in {"/live?q=300.0.0.0/8": "192.0.2.0/24", "/cert/abc": "64 hex"}.items():
        page.goto(server.url + path)
        expect(page.get_by_role("alert")).to_contain_text(advice)
    page.goto(server.url)
    # A page that is being left cannot be inspected, so it leaves a note.
    page.evaluate(
        "setInterval(() => sessionStorage.slow ||= slow.hidden ? '' : slow.innerText, 50)"
    )
    page.keyboard.type("hang\n")
    expect(page.get_by_role("alert")).to_contain_text("narrow it")
    assert "Still searching" in page.evaluate("sessionStorage.slow")
    expect(page.get_by_role("searchbox")).to_have_value("hang")


def test_signing_in_leads_to_the_page_that_was_asked_for(page, start, add):
    add("a.test")
    page.goto(f"{start(token='correct-horse').url}/live?q=.test")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    page.get_by_label("Token").fill("correct-horse")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("Live")
    assert page.url.endswith("/live?q=.test")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_addresses_of_signing_in_and_out_can_be_opened_on_a_phone(page, start, add):
    add("a.test")
    page.set_viewport_size(PHONE)
    page.goto(f"{(url := start(token='correct-horse').url)}/sign-in")
    page.get_by_label("Token").fill("correct-horse")
    page.keyboard.press("Enter")
    expect(page.get_by_role("searchbox")).to_be_visible()
    expect(page.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)
    assert fits(page)
    page.goto(f"{url}/sign-out")
    page.locator("main").get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_after_signing_out_neither_back_nor_another_tab_is_signed_in(page, start, add):
    add("a.test")
    url = start(token="correct-horse").url
    page.goto(f"{url}/live?token=correct-horse&q=.test")
    assert page.url == f"{url}/live?q=.test"
    with page.expect_popup() as opened:
        page.evaluate("() => { open('/live') }")
    expect(opened.value.locator("#state")).to_have_text("Live")
    page.get_by_role("button", name="Sign out").click()
    expect(opened.value.locator("#state")).to_contain_text("signed out")
    page.go_back()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(f"{url}/openapi.json?token=correct-horse")
    assert page.url == f"{url}/openapi.json"
