"""Installing as a new user would, outside the checkout. pip may reach its package index."""

import os
import re
import shutil
import subprocess

import pytest

from tests.project.test_docs import commands_in
from tests.support.commands import ROOT, program

# The user's own settings, which pip may need to reach its index.
NETWORK_SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_")
}


def shell(command, **options):
    isolating = ("NETWORK_GUARD_LOG", "SSL_CERT_FILE")
    environment = {k: v for k, v in os.environ.items() if k not in isolating} | NETWORK_SETTINGS
    environment["PIP_NO_COMPILE"] = "1"  # most of what is installed is never imported
    result = subprocess.run(
        command, shell=True, env=environment, capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.timeout(900)
def test_a_clone_a_wheel_and_a_git_url_each_install(tmp_path):
    git = f"{program('git')} -c user.name=test -c user.email=test@example.invalid"
    for name in ("framework", "libraries", "plugins"):
        shutil.copytree(ROOT / name, f"clone/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "clone")
    shell(f"{git} init -q && {git} add . && {git} commit -qm copy", cwd="clone")

    (install,) = (
        line
        for line in commands_in(ROOT / "README.md")
        if line.endswith("ctingest demo") and "pip" in line
    )
    assert rows_of_demo(shell(install, cwd="clone")) == 5000

    pip, ctingest = (tmp_path / "clone/.venv/bin" / name for name in ("pip", "ctingest"))
    shell(f"{pip} uninstall -qy ctingest && {pip} install -q --no-deps git+file://{tmp_path}/clone")
    assert "delta-merge" in shell(f"{ctingest} plugins")

    shell(f"{pip} wheel -q --no-deps -w dist ./clone && {pip} uninstall -qy ctingest")
    for name in ("framework", "libraries", "plugins"):
        shutil.rmtree(f"clone/{name}")
    shell(f"{pip} install -q dist/ctingest-*.whl")
    demo = subprocess.run([ctingest, "demo"], capture_output=True, text=True, check=True)
    assert rows_of_demo(demo.stdout) == 5000


def rows_of_demo(output):
    counts = re.findall(r": ([\d,]+) rows, \1 distinct entries", output)
    return sum(int(count.replace(",", "")) for count in counts)
