"""Writes `interface.json`, `examples.json` and `stored-VERSION.tar.xz` from a release.

Run it once for a release, from the root of the checkout, with an empty folder to work in, and
a checkout of the release:

    RELEASED_VENV/bin/python -m tests.released.record /srv/ct RELEASED_CHECKOUT

The tables name that folder, so choose a neutral one.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from importlib.metadata import distribution
from pathlib import Path

import ctingest
from tests.released import api, probe, scenario
from tests.support.examples import blocks

HERE = Path(__file__).resolve().parent
PROBE = ("--plugin", "probe")


def command_line(*words, variables=None):
    environment = os.environ | {"PYTHONPATH": str(HERE), "COLUMNS": "200"} | (variables or {})
    command = [sys.executable, "-m", "ctingest", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def flags_of(command):
    """Each flag in the command's help, and whether it takes a value."""
    text = command_line(*command.split(), *PROBE, "--help").stdout
    found = re.findall(r"^  (?:(-\w), )?(--[\w-]+)( \S)?", text, re.M)
    return {
        flag: bool(value)
        for *flags, value in found
        for flag in flags
        if flag not in ("", "-h", "--help")
    }


def record_interface(entries_file):
    overview = command_line("--help").stdout.partition("commands:")[2]
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", overview, re.M)
    commands += [f"probe {topic}" for topic in probe.TOPICS]
    with scenario.serve_logs(entries_file) as (*_, variables):
        results = [
            (words, command_line(*words.split(), "--json", variables=variables))
            for words in scenario.REPORTING
        ]
        words = scenario.FOLLOWING_WITH_EVERYTHING
        report, metrics, health = scenario.follow_until(words, variables, 2 * (scenario.SIZE - 5))
        served = scenario.ask_server(variables)
    captured = []
    capture = ctingest.Command("capture", "", lambda c: captured.append(c) or ctingest.Report({}))
    sys.modules["capture"] = type(sys)("capture")
    sys.modules["capture"].ctingest_commands = ctingest.hookimpl(lambda: [capture])
    ctingest.main(["capture", "--plugin", "capture"])
    plugins = captured[0].plugins
    return {
        "names": {path: api.describe(value) for path, value in api.public_objects().items()},
        "context.plugins": api.describe(type(plugins))["members"],
        "hooks": {
            name: list(inspect.signature(hook.spec.function).parameters)
            for name, hook in vars(plugins.manager.hook).items()
        },
        "entry points": sorted(
            [e.group, e.name, e.value] for e in distribution("ctingest").entry_points
        ),
        "flags": {command: flags_of(command) for command in commands},
        "defaults": json.loads(command_line("probe", "settings", *PROBE, "--json").stdout),
        "plugins": json.loads(command_line("plugins", "--json").stdout)["plugins"],
        "reports": [[words, r.returncode, scenario.comparable(r.stdout)] for words, r in results],
        "follow": {"keys": sorted(report), "metrics": metrics, "health": health},
        "serve": served,
    }


def record_stored():
    scenario.save_entries()
    with scenario.serve_logs("entries.json") as (*logs, variables):
        for words in scenario.STORING:
            command_line(*words.split(), variables=variables).check_returncode()
        for log in logs:
            log.size = 20
        scenario.follow_until(scenario.FOLLOWING, variables, 2 * 15)
        scenario.leave_work_undone(
            logs, lambda words: command_line(*words.split(), variables=variables), variables
        )
    Path("folder.txt").write_text(os.getcwd())
    with tarfile.open(
        HERE / f"stored-{ctingest.__version__.rpartition('.')[0]}.tar.xz", "w:xz"
    ) as archive:
        archive.add(".", filter=lambda member: member.replace(uname="", gname="", deep=False))


def record_examples(checkout):
    pages = [checkout / "README.md", *sorted((checkout / "docs").rglob("*.md"))]
    found = {page.name: blocks(page.read_text()) for page in pages}
    examples = {name: each for name, each in found.items() if each}
    (HERE / "examples.json").write_text(json.dumps(examples, indent=1) + "\n")


def main(folder, checkout):
    record_examples(Path(checkout))
    with chdir(folder):
        record_stored()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        interface = record_interface(Path(folder, "entries.json"))
    # One line for each item, so that the file can be read and compared.
    sections = []
    for name, section in interface.items():
        if isinstance(section, dict):
            lines = [f"{json.dumps(key)}: {json.dumps(item)}" for key, item in section.items()]
            sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
        else:
            sections.append(f'"{name}": [\n' + ",\n".join(map(json.dumps, section)) + "\n]")
    (HERE / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
