import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import program

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    """It fails on a script's error, a breach of the security policy, or a request elsewhere."""
    faults, tabs = [], browser.new_context(has_touch=True)
    tabs.set_default_timeout(60_000)
    tabs.on("weberror", lambda each: faults.append(each.error))
    tabs.on("dialog", faults.append)
    tabs.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tabs.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield tabs.new_page()
    tabs.close()
    assert faults == []
