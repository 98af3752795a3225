from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def memory_table(install):
    return install("memory", Path(__file__).with_name("memory_table.py").read_text())
