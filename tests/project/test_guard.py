"""The guard is tried with audit events alone, so that nothing is contacted even if it is broken."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EVENT = ("socket.connect", None, ("192.0.2.1", 443))


def test_a_connection_beyond_loopback_is_refused_and_recorded_here_and_in_children():
    with pytest.raises(PermissionError):
        sys.audit(*EVENT)
    child = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.audit(*{EVENT})"], capture_output=True
    )
    assert b"loopback alone" in child.stderr
    record = Path(os.environ["NETWORK_GUARD_LOG"])
    assert record.read_text().split() == ["192.0.2.1"] * 2
    record.unlink()
