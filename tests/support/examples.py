"""Running the examples of a page of the manual, with a loopback log in place of any real one."""

import re
import shlex
from pathlib import Path


def blocks(text):
    """The language, the title and the code of each example."""
    found = re.findall(r"^```(\w+)(?: title=\"(\S*)\")?\n(.*?)^```", text, re.M | re.S)
    return list(map(list, found))


def run_examples(examples, log, cli, capfd):
    """Returns what each example in Python has printed."""
    printed = []
    for kind, title, text in examples:
        code = re.sub(r"https://ct\.[\w./-]+", log.url, text)
        if title:
            Path(title).write_text(code)
        elif kind == "python":
            exec(code, {})
            printed.append(capfd.readouterr().out)
            assert printed[-1]
        elif kind == "sh":
            for words in (shlex.split(line, comments=True) for line in code.splitlines()):
                if words[:1] == ["ctingest"]:
                    cli(*words[1:])
    return printed
