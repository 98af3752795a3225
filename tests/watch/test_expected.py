import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from tests.support.named import issued, made, precertificate

PEM = serialization.Encoding.PEM
KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
NAME = x509.Name.from_rfc4514_string("O=Good CA")


def signed(*names, key=KEY, issuer=NAME):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(issuer, NAME, key.public_key(), 1, now, now + timedelta(9))
    listed = x509.SubjectAlternativeName(map(x509.DNSName, names))
    found = builder.add_extension(listed, critical=False).sign(OTHER_KEY, hashes.SHA256())
    return LogEntry(leaf_of(MIDNIGHT, found.public_bytes(serialization.Encoding.DER)), None, ())


def test_a_certificate_silences_its_precertificate_and_no_forgery(store, watch, cli):
    store(precertificate("corp.test"), precertificate("corp.test", "same-serial.test"))
    pem = ssl.DER_cert_to_PEM_cert(made("corp.test"))
    Path("own.pem").write_bytes(f"Subject: x\n{pem}".replace("\n", " \r\n").encode("utf-8-sig"))
    result = watch("--expect", "own.pem", "--json").json
    assert ([alert["cert_index"] for alert in result["alerts"]], result["silenced"]) == ([1], 1)
    (silenced,) = cli("watch", "--silenced", "--json").json["alerts"]
    assert (silenced["cert_index"], silenced["silenced_by"]) == (0, "certificate")


@pytest.mark.parametrize("form", ["key", "request"])
def test_a_key_in_a_folder_silences_its_certificates(store, matched, form):
    store(signed("a.corp.test"), signed("b.corp.test", key=OTHER_KEY))
    Path("own/site").mkdir(parents=True)
    Path("own/notes.txt").write_bytes(b"\xff")
    Path("own/site/own.pem").write_bytes(
        KEY.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        if form == "key"
        else x509.CertificateSigningRequestBuilder(NAME)
        .sign(KEY, hashes.SHA256())
        .public_bytes(PEM)
    )
    assert matched("--expect", "own") == ["b.corp.test"]


def test_an_issuer_silences_matches_and_never_a_lookalike(store, watchlist, matched):
    store(signed("corp.test"), signed("paypa1.com", "a.corp.test"), "b.corp.test")
    watchlist(".corp.test", "~paypal.com")
    assert matched("--expect-issuer", "GOOD ca") == ["b.corp.test", "paypa1.com"]


def test_a_silenced_certificate_alerts_for_a_new_lookalike_item(store, watchlist, matched):
    store(signed("paypa1.com", "corp.test"))
    assert matched("--expect-issuer", "good") == []
    watchlist(".corp.test", "~paypal.com")
    assert matched("--expect-issuer", "good") == ["paypa1.com"]


@pytest.mark.parametrize("flag", [("--expect-issuer", "CA"), ("--expect", "own.pem")])
def test_what_is_no_longer_expected_alerts_unless_it_has_expired(
    store, matched, script, watch, flag
):
    store("a.test")
    matched()
    expired = made("expired.corp.test").replace(b"490101", b"200101")
    store("corp.test", LogEntry(leaf_of(MIDNIGHT, expired), None, ()))
    pems = [ssl.DER_cert_to_PEM_cert(each) for each in (made("corp.test"), expired)]
    Path("own.pem").write_text("".join(pems))
    assert matched(*flag) == matched(*flag) == []
    for _ in range(2):
        watch("--notify", script('cat "$CERT_FILENAME" >> sent'))
    assert Path("sent").read_text() == pems[0]


@pytest.mark.parametrize(
    "text", ["no PEM", "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----", None]
)
def test_a_bad_file_is_refused(store, watch, text):
    store("corp.test")
    if text:
        Path("own.pem").write_text(text)
    assert "own.pem" in watch("--expect", "own.pem", code=2).line


def test_a_comma_in_a_variable_is_part_of_the_issuer_or_the_url(store, watch, hook, monkeypatch):
    store(issued("a.corp.test"))
    monkeypatch.setenv("CTINGEST_EXPECT_ISSUER", "Other, Example")
    monkeypatch.setenv("CTINGEST_NOTIFY", f"{hook.url}?to=a,b, {hook.url}")
    watch()
    assert hook.names() == ["a.corp.test"] * 2
    assert len(watch("--json", "--list").json["alerts"]) == 1


def test_the_issuer_that_a_search_prints_finds_and_silences_it_alone(store, matched, cli):
    def by(common_name):
        issuer = x509.Name.from_rfc4514_string(f"CN={common_name},O=Let's Encrypt,C=US")
        return signed(f"{common_name.lower()}.corp.test", issuer=issuer)

    store(by("R1"), by("R11"))
    assert "Let's Encrypt (R1)" in cli("search", "r1.corp.test").out
    for text in ("Let's Encrypt (R1)", "C=US, O=Let's Encrypt, CN=R1"):
        assert cli("search", "--issuer", text, "--format", "names").out == "r1.corp.test\n"
    assert matched("--expect-issuer", "Let's Encrypt (R1)") == ["r11.corp.test"]
    assert matched("--expect-issuer", "CN=R1", "--alerts", "other") == ["r11.corp.test"]
