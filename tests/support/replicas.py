"""A sink whose behaviour a test sets with files, from another process too."""

import json
from pathlib import Path

FLAKY = """
    import json, pathlib, time

    class Flaky:
        def __init__(self, name):
            self.name = name

        def write(self, batch):
            while pathlib.Path(f"{self.name}.hangs").exists():
                time.sleep(0.02)
            if pathlib.Path(f"{self.name}.down").exists():
                raise ctingest.Retryable("it is down")
            with open(self.name, "a") as file:
                for index in batch["cert_index"].to_pylist():
                    print(json.dumps({"cert_index": index}), file=file)

    @ctingest.hookimpl
    def ctingest_sink(url):
        return Flaky(url[6:]) if url.startswith("flaky:") else None
"""


def received(path):
    """The whole lines of a JSON Lines file, which may be being written."""
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def received_indexes(path):
    return sorted(row["cert_index"] for row in received(path))
