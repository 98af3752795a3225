"""What chat services are sent, and alerts that are too large for their receiver."""

import json
import re

import httpx
import pytest
from apprise.plugins.custom_json import NotifyJSON

from ctingest_watch.messages.alert import notice, quoted, text_within
from tests.support.named import entry

FLOW = "workflows/1a/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Frun&sig=s"
POWER_AUTOMATE = "powerautomate/automations/direct"
MANY_NAMES = [f"{number}.{'x' * 50}.corp.test" for number in range(1000)]


@pytest.fixture
def post(watch, store, past_first_day, monkeypatch):
    """The request for a digest of long alerts. A transport takes it, and opens no connection."""
    requests = []

    async def take(self, request):
        requests.append(request)
        return httpx.Response(204)

    def run(url):
        monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", take)
        watch("--notify", f"{url}#digest")
        (request,) = requests
        return request, json.loads(request.content)

    store(*(entry(*MANY_NAMES[start : start + 5]) for start in range(20)))
    return run


def assert_is_digest_within(text, limit):
    first, *listed, last = text.splitlines()
    assert len(text) <= limit
    assert first == "20 alerts from ctingest:"
    assert listed
    assert last.startswith(f"and {20 - len(listed)} more")


@pytest.mark.parametrize(
    "place", ["discord.com/api", "discordapp.com/api", "canary.Discord.com:443/api/v10"]
)
def test_discord_gets_content_that_fits_and_mentions_nobody(post, place):
    request, body = post(f"https://{place}/webhooks/1/token?thread_id=2")
    assert_is_digest_within(body.pop("content"), 2000)
    assert body == {"allowed_mentions": {"parse": []}}
    assert dict(request.url.params) == {"thread_id": "2", "wait": "true"}


@pytest.mark.parametrize(
    ("place", "limit", "rest"),
    [
        ("hooks.slack.com/services/T/B/x", 4000, {"parse": "none"}),
        ("hooks.slack-gov.com/services/T/B/x", 4000, {"parse": "none"}),
        ("discord.com/api/webhooks/1/token/slack", 2000, {}),
        ("chat.googleapis.com/v1/spaces/A/messages?key=k&token=t", 4000, {}),
    ],
)
def test_other_chats_get_only_text_that_fits(post, place, limit, rest):
    _, body = post(f"https://{place}")
    assert_is_digest_within(body.pop("text"), limit)
    assert body == rest


def test_a_slack_workflow_gets_flat_variables(post):
    _, body = post("https://hooks.slack.com/triggers/T/1/x")
    assert_is_digest_within(body["text"], 4000)
    assert (body["reason"], "alerts" in body) == ("digest", False)


@pytest.mark.parametrize(
    "place",
    [
        "corp.webhook.office.com/webhookb2/a@b/IncomingWebhook/c/d",
        "outlook.office.com/webhook/a@b/IncomingWebhook/c/d",
        f"prod-1.westus.logic.azure.com:443/{FLOW}",
        f"prod-1.usgovtexas.logic.azure.us/{FLOW}",
        f"a.1b.environment.api.powerplatform.com:443/{POWER_AUTOMATE}/cu/12/{FLOW}",
        f"a.environment.api.high.powerplatform.microsoft.us/{POWER_AUTOMATE}/{FLOW}",
    ],
)
def test_teams_gets_an_adaptive_card(post, place):
    request, body = post(f"https://{place}")
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["content"]["type"]) == ("message", "AdaptiveCard")
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    lines = [block["inlines"][0]["text"] for block in attachment["content"]["body"]]
    assert_is_digest_within("\n".join(lines), 4000)
    assert ("alerts" in body) == ("workflows" in place)
    assert str(request.url) == f"https://{place}".replace(":443", "")


def test_a_host_that_only_resembles_a_chats_gets_the_alert_itself(post):
    _, body = post("https://discord.com.corp.test/discord.com/api/webhooks/1/token")
    assert len(body["alerts"]) == 20


def test_a_lookalike_is_no_link(store, watchlist, alerts):
    watchlist("~paypal.com")
    store("xn--pypal-4ve.com")
    (alert,) = alerts()
    assert alert["matched"] == ["xn--pypal-4ve.com"]
    assert "`xn--pypal-4ve[.]com` = `p\u0430ypal[.]com`" in alert["text"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://evil.example/a", "https[:]//evil[.]example/a"),
        ("evil\u3002example", "evil[\u3002]example"),
        ("192.0.2.1", "192[.]0[.]2[.]1"),
        ("Example, Inc. @everyone", "Example, Inc. \\x40everyone"),
    ],
)
def test_a_certificates_text_is_defanged(text, shown):
    assert quoted(text) == f"`{shown}`"


def test_escapes_do_not_make_a_quotation_long():
    assert len(quoted("\U000e0001" * 500)) < 130


def test_a_text_that_is_cut_ends_its_quotation():
    assert text_within(notice("test", f"a {quoted('b' * 50)}", ""), 10) == "a `bbb...`"


@pytest.mark.parametrize("status", [400, 413])
def test_an_alert_that_is_too_large_is_abridged(watch, store, hook, status):
    store(entry(*MANY_NAMES))
    hook.answer = lambda alert: (status if len(json.dumps(alert)) > 8000 else 200, {})
    (whole,) = watch("--notify", hook.url, "--json").json["alerts"]
    (short,) = hook.alerts
    assert (short["id"], short["text"], short["is_abridged"]) == (whole["id"], whole["text"], True)
    assert short["dns_names"] == whole["dns_names"][:10]


@pytest.fixture
def small_service(hook, monkeypatch):
    """An Apprise URL for a service that refuses messages of over 160 characters."""
    monkeypatch.setattr(NotifyJSON, "body_maxlen", 160)
    hook.answer = lambda sent: (400 if len(sent["message"]) > 160 else 200, {})
    return hook.url.replace("http", "json")


def test_apprise_splits_a_long_alert(watch, store, hook, small_service):
    store(entry(*MANY_NAMES[:3]))
    (alert,) = watch("--notify", small_service, "--retry-for", 0, "--json").json["alerts"]
    sent = "".join(part["message"] for part in hook.alerts)
    assert re.sub(r"\s", "", sent) == re.sub(r"\s", "", alert["text"])


def test_a_digest_fits_an_apprise_service(watch, store, past_first_day, hook, small_service):
    store(*MANY_NAMES[:20])
    watch("--notify", f"{small_service}#digest", "--retry-for", 0)
    (sent,) = hook.alerts
    assert sent["message"].startswith("20 alerts from ctingest:")
