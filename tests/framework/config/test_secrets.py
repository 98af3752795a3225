"""A secret that is given wrongly is not repeated in the error."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "words",
    [
        "serve --token first sesame",
        "watch --notify-secret open sesame",
        "watch http://127.0.0.1:1/sesame",
    ],
)
def test_a_secret_without_its_flag_is_not_shown(cli, words):
    assert "sesame" not in cli(*words.split(), code=2).line


@pytest.mark.parametrize(
    "line", ['token = [["sesame"]]', 'notify-secret = ["sesame"]', '[[kafka]]\npassword = "sesame"']
)
def test_a_secret_of_the_wrong_type_is_not_shown(cli, line):
    Path("ctingest.toml").write_text(line)
    assert "sesame" not in cli("watch", "--test", code=2).line


@pytest.mark.parametrize(
    ("command", "variable"),
    [("serve", "TOKEN"), ("watch", "NOTIFY"), ("watch", "NOTIFY_SECRET")],
)
def test_the_help_names_the_variable_for_a_secret(cli, command, variable):
    assert f"$CTINGEST_{variable}" in cli(command, "--help").out.split()
