import pytest

from ctingest import UsageError
from ctingest_certificates.formatting import distinguished_name, short_name
from ctingest_certificates.patterns.issuer_names import IssuerName
from ctingest_watch.messages.alert import quoted

R1, R11, INC, CURLY, ACCENTED, FORGED = ISSUERS = [
    "/C=US/CN=R1/O=Let's Encrypt",
    "/C=US/CN=R11/O=Let's Encrypt",
    "/C=US/CN=Trust.example A&B (G2)/O=Example Trust, Inc./OU=Two",
    "/CN=E5/O=Bob\u2019s CA",
    "/CN=Raíz/O=Autoridad",
    "/CN=Evil CA/O=Evil/CN=R11",
]


def found(text):
    return list(filter(IssuerName(text).matches, ISSUERS))


@pytest.mark.parametrize("issuer", ISSUERS[:-1])
def test_each_form_that_is_printed_finds_its_issuer_alone(issuer):
    for text in (
        issuer,
        short_name(issuer),
        quoted(short_name(issuer)),
        distinguished_name(issuer),
    ):
        assert found(text) == [issuer]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("let\u2019s encrypt", [R1, R11]),
        ('"Let\'s Encrypt"', [R1, R11]),
        ("bob's ca (e5)", [CURLY]),
        ("CN=R11,O=Let's Encrypt,C=US", [R11]),
        ("issuer=C = US, O = Let's Encrypt, CN = R1", [R1]),
        ("issuer= /C=US/O=Let's Encrypt/CN=R1", [R1]),
        ("Issuer: O=Let's Encrypt + CN=R1", [R1]),
        ("issuer=\n  organizationName = Let's Encrypt\n  commonName       = R1", [R1]),
        ("CN=R1", [R1]),
        ("/C=US/CN=R1", [R1]),
        ("O=Example", [INC]),
        ("R1", [R1, R11, FORGED]),
        ("O=Let's Encrypt, C=US", [R1, R11]),
        ('C=US, O="Example Trust, Inc."', [INC]),
        ("C=US, O=\u201cExample Trust, Inc.\u201d", [INC]),
        (r"O=Example Trust\, Inc.,C=US", [INC]),
        ("O=Example Trust, Inc., OU=One, OU=Two, emailAddress=ca@trust.example", [INC]),
        (r"CN=Ra\C3\ADz,O=Autoridad", [ACCENTED]),
        (r"/O=Autoridad/CN=Ra\xC3\xADz", [ACCENTED]),
        (r"CN=Ra\EDz, O=\U0041utoridad", [ACCENTED]),
        ("Let ... (R1)", []),
        ('O="Evil/CN=R11", CN="Evil CA"', [FORGED]),
        ("O=Evil, CN=R11", []),
        ("C=GB, O=Let's Encrypt, CN=R11", []),
        ("C=US, O=Example Trust", []),
        ("Other, Inc.", []),
        ("Encrypt (R11)", []),
        ("Issuer:", []),
    ],
)
def test_other_tools_forms_find_what_they_name_and_no_more(text, expected):
    assert found(text) == expected


@pytest.mark.parametrize("shift", range(6))
def test_a_long_name_is_found_as_an_alert_shortens_it(shift):
    issuer = f"/CN=A&{'n' * (53 + shift)}/O={'o' * (55 + shift)}& Company"
    name = IssuerName(quoted(short_name(issuer)))
    assert " ... " in name.text
    assert (name.matches(issuer), name.matches(issuer.replace("nn/", "n2/"))) == (True, False)


@pytest.mark.parametrize("text", ["DC=example, DC=corp", "x" * 3000], ids=["not stored", "long"])
def test_what_cannot_be_found_is_refused(text):
    with pytest.raises(UsageError):
        IssuerName(text)
