"""The alerts and the inventory, in a real Chromium."""

from pathlib import Path

from playwright.sync_api import expect

from ctingest import Client
from tests.serve.pages.test_pages import HOSTILE, PHONE, caddy, fits, results
from tests.support.named import dated, entry


def card(page, name):
    return page.locator(".alert", has=page.get_by_role("heading", name=name))


def test_each_alert_says_why_and_leads_to_its_certificate(page, start, watch):
    watch(dated("a.corp.test", age=60, by="Usual"), dated("b.corp.test", age=60, by="Usual"))
    Client().watch(ack="all")
    later = dated("a.corp.test", by="Usual"), dated("b.corp.test", by="Stranger")
    watch(*later, dated("new.corp.test"), dated("xn--crp-sed.test"), expect_renewals=True)
    page.goto(start(watchlist="list").url)
    page.get_by_role("link", name="Alerts").click()
    page.get_by_role("link", name="Open 3").click()
    expect(card(page, "new.corp")).to_contain_text("No earlier certificate had this name.")
    expect(card(page, "b.corp")).to_contain_text("came from Usual, and none from this CA")
    for text in ("(c\u043erp.test)", "looks like corp.test: confusable", "U+043E CYRILLIC"):
        expect(card(page, "xn--")).to_contain_text(text)
    card(page, "b.corp").get_by_role("link", name="Others with its key").click()
    expect(results(page).filter(has_text="b.corp.test").first).to_be_visible()
    page.go_back()
    page.get_by_role("link", name="Silenced 1").click()
    expect(card(page, "a.corp")).to_contain_text("Silenced as a renewal, by --expect-renewals")
    page.get_by_role("link", name="What it renews").click()
    expect(card(page, "a.corp")).to_contain_text("Acknowledged at")
    page.get_by_role("link", name="Certificate").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("a.corp.test")


def test_acknowledging_by_keyboard_behind_a_proxy(page, start, watch):
    watch(*(dated(f"{n}.corp.test", age=n) for n in range(3)))
    with caddy(start(watchlist="list", token="correct-horse")) as (url, _):
        page.goto(f"{url}/alerts?status=open&token=correct-horse")
        page.keyboard.type("jaIt is ours\n")
        expect(page.get_by_role("status")).to_have_text("Acknowledged 1 alert.")
        expect(results(page)).to_have_text(["1.corp.test", "2.corp.test"])
        page.wait_for_load_state()
        page.keyboard.type("jjx")
        page.get_by_label("Note for several").press("Enter")
        expect(results(page)).to_have_text(["1.corp.test"])
        page.get_by_role("link", name="Acknowledged 2").click()
        page.wait_for_url("**/alerts?status=acknowledged")
        page.keyboard.type("/ours\n")
        expect(results(page)).to_have_text(["0.corp.test"])


def test_without_scripts_only_what_was_shown_is_acknowledged(browser, start, watch):
    watch(*(dated(f"{n}.corp.test", age=n + 1) for n in range(3)))
    server = start(watchlist="list")
    with browser.new_context(java_script_enabled=False, viewport=PHONE) as tabs:
        (page := tabs.new_page()).goto(f"{server.url}/alerts?limit=2")
        page.get_by_label("Note for several").fill("Known")
        page.get_by_role("button", name="Acknowledge selected").click()
        expect(page.get_by_role("alert")).to_contain_text("No alert is selected")
        watch(dated("late.corp.test"))
        page.get_by_role("button", name="Acknowledge all 2 shown").click()
        expect(results(page)).to_have_text(["late.corp.test", "2.corp.test"])
        card(page, "late").get_by_text("Acknowledge…").click()
        card(page, "late").get_by_role("button").click()
        expect(results(page)).to_have_text(["2.corp.test", "late.corp.test"])
        page.get_by_role("link", name="Next page").click()
        expect(page.locator(".note bdi")).to_have_text(["Known", "Known"])


def test_the_inventory_has_the_next_expiry_first(page, start, add):
    Path("list").write_text(".corp.test\nunseen.test")
    ages = {"gone": 99, "due": 80, "fine": 2}
    add(*(dated(f"{name}.corp.test", age=age, by=f"CA {name}") for name, age in ages.items()))
    page.goto(f"{start(watchlist='list').url}/inventory")
    listed = ["due.corp.test", "fine.corp.test", "gone.corp.test", "unseen.test"]
    expect(results(page)).to_have_text(listed)
    expect(page.locator(".totals dd")).to_have_text(["4", "1", "1", "1"])
    expect(page.locator(".weeks svg + span")).to_have_text(list("0100000000001"))
    expect(page.locator(".issuers a")).to_have_text(["CA due", "CA fine"])
    expect(page.get_by_text("what was issued, not what is installed")).to_be_visible()
    page.get_by_label("Expires within").select_option("14d")
    page.get_by_role("button", name="Filter").click()
    expect(results(page)).to_have_text(["due.corp.test"])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(Path(download.value.path()).read_text().splitlines()) == 2
    page.keyboard.type("j\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("due.corp.test")


def test_hostile_text_stays_text_and_fits_a_phone(page, start, watch):
    many = [f"{'x' * 60}.{n}.corp.test" for n in range(99)]
    watch(entry(HOSTILE), entry(*many, serial=2), dated("a.corp.test", by="<img src=x>" + "y" * 50))
    server = start(watchlist="list", token="correct-horse")
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/alerts?token=correct-horse&text=onerror")
    results(page).click()
    page.get_by_label("Note").fill(f"</bdi>{HOSTILE}")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator(".note")).to_contain_text("</bdi><img src=x onerror=alert(1)>\\u202e")
    assert fits(page)
    for path in ("/alerts", "/inventory", f"/alerts?item={HOSTILE}", f"/inventory?text={HOSTILE}"):
        page.goto(server.url + path)
        assert fits(page), path
        assert page.locator("img").count() == 0
        assert "\u202e" not in page.inner_text("main")
