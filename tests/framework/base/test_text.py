import pytest

from ctingest import columns, counted
from ctingest._base.text import suggest


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((2, "key"), "2 keys"),
        ((1, "key"), "1 key"),
        ((2000,), "2,000 entries"),
        ((0, "file is", "files are"), "0 files are"),
    ],
)
def test_counted(arguments, text):
    assert counted(*arguments) == text


@pytest.mark.parametrize(
    ("word", "meant"),
    [("mrege", "merge"), ("rnu", "run"), ("Gaps", "gaps"), ("serve", None), ("show", None)],
)
def test_only_a_close_word_is_suggested(word, meant):
    remedy = suggest(word, ["merge", "run", "gaps", "search", "follow"], "none")
    assert remedy == (f"did you mean {meant}?" if meant else "none")


def test_a_table_fits_the_terminal_without_splitting_a_name(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    row = ("https://" + "a" * 60, "An operator's log of 2027", "usable", "many words " * 12)
    lines = list(columns([row], fit=True))
    assert max(map(len, lines)) <= 80
    assert " ".join(lines).split() == " ".join(row).split()
    assert any(row[1] in line for line in lines)
