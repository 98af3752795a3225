import json
from pathlib import Path

import pytest

SOURCE = """
    import json, pathlib

    def decorated(function):
        return lambda *arguments: function(*arguments)

    class Pager:
        def __init__(self):
            self.failures = [{failure}]

        {kind} send(self, alert):
            if self.failures and (failure := self.failures.pop()):
                raise failure
            pathlib.Path("sent").write_text(json.dumps(alert))
            alert.clear()

    @ctingest.hookimpl
    def ctingest_channel(url):
        return Pager() if url.startswith("pager:") else None
"""
URL = "pager://team/secret-token"


@pytest.fixture
def pager(install, store):
    store("corp.test")
    return lambda failure=None, kind="def": install(
        "pager", SOURCE.format(failure=failure, kind=kind)
    )


@pytest.mark.parametrize("kind", ["def", "async def", "@decorated\n        async def"])
def test_a_plugin_gets_the_documented_mapping_once(pager, watch, kind):
    pager("ctingest.Retryable('busy')", kind)
    result = watch("--notify", URL, "--json")
    assert [json.loads(Path("sent").read_text())] == result.json["alerts"]
    assert "did not reach channel 1 (pager): busy" in result.err
    Path("sent").unlink()
    watch("--notify", URL)
    assert not Path("sent").exists()


@pytest.mark.parametrize("failure", [f"OSError('{URL}')", f"ctingest.Retryable('{URL} is down')"])
def test_a_failure_keeps_the_alert_and_hides_the_url(pager, watch, failure):
    pager(f"{failure}, " * 50)
    result = watch("--notify", URL, "--retry-for", 0, "--json", code=1)
    assert (result.json["undelivered"], "secret-token" in result.err) == (1, False)


def test_an_offer_that_cannot_send_is_refused(install, store, watch):
    store("corp.test")
    install("bad", "@ctingest.hookimpl\ndef ctingest_channel(url):\n    return url")
    assert "make it give a ctingest.Channel" in watch("--notify", URL, code=1).line


def test_the_built_in_channels_are_plugins(store, watch, hook):
    store("corp.test")
    assert "(http)" in watch("--notify", hook.url, "--no-plugin", "webhook", code=2).line
