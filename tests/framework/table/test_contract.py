"""Two tables that share no code pass the conformance kit."""

import pytest

from ctingest.testing import TableContract
from tests.support.tables import rows


class TestMemory(TableContract):
    @pytest.fixture
    def sink_url(self, memory_table):
        return "memory:kit"


class TestDelta(TableContract):
    def url(self, folder):
        return f"delta:{folder}/ct"

    def read(self, url):
        return rows(url)
