import tarfile
from pathlib import Path

import pytest

from tests.released import scenario


@pytest.fixture
def release():
    return "0.2"


@pytest.fixture
def unpack(release):
    """Extracts what a release stored into a folder."""

    def extract(folder):
        with tarfile.open(Path(__file__).with_name(f"stored-{release}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")

    return extract


@pytest.fixture
def logs(unpack, tmp_path_factory, monkeypatch):
    """The two logs that the release read."""
    unpack(folder := tmp_path_factory.mktemp("released"))
    with scenario.serve_logs(folder / "entries.json") as (*served, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield served
