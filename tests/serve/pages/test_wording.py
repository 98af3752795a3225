import pytest

from ctingest import Error
from ctingest_serve.pages.wording import Explanation, explain

ASK = "try again later, or tell whoever runs this server"


@pytest.mark.parametrize(
    ("cause", "remedy", "expected"),
    [
        ("it is full", "try later, or raise --max-clients", ("it is full", "try later")),
        ("it is gone, as by --keep", "check --table and --log", ("it is gone", ASK)),
        (
            "it is slow",
            "wait; run `ctingest index`",
            ("it is slow", "wait", "run `ctingest index`"),
        ),
        ("'--a' is no name", "write xn--a.test", ("'--a' is no name", "write xn--a.test")),
    ],
)
def test_a_message_keeps_all_but_its_flags(cause, remedy, expected):
    assert explain(Error(cause, remedy=remedy), str) == Explanation(*expected)
