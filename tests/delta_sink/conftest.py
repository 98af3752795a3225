import os

import pytest

from tests.delta_sink.storage.s3_proxy import S3Proxy


@pytest.fixture
def proxy(s3, monkeypatch):
    with S3Proxy(os.environ["AWS_ENDPOINT_URL"]) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def small_pages(monkeypatch):
    """A table of a few files then has pages in its summary."""
    monkeypatch.setattr("ctingest_delta_sink.summary.file_set._RECENT_FILES", 1)
    monkeypatch.setattr("ctingest_delta_sink.summary.file_set._PAGE_FILES", 2)
