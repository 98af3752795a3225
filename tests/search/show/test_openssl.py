"""What `show` says of a certificate, against what OpenSSL says."""

import base64
import re
import subprocess
from datetime import UTC, datetime
from ipaddress import ip_network

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import AuthorityInformationAccessOID as Access
from cryptography.x509.oid import NameOID

from ctingest_demo.certificates import tlv
from ctingest_search.show.details import describe
from tests.ct_source.decode.test_certificate import attribute, certificate
from tests.support.commands import program

# OpenSSL's one-line form, with UTF-8 as it is and no spaces around `=`.
NAME_OPTIONS = "esc_2253,use_quote,utf8,dump_nostr,dump_der,sep_comma_plus_space,sname"


def by_openssl(data):
    """Its text, or None if OpenSSL refuses the certificate."""
    command = [program("openssl"), "x509", "-inform", "der", "-noout", "-text", "-serial"]
    result = subprocess.run([*command, "-nameopt", NAME_OPTIONS], input=data, capture_output=True)
    return None if result.returncode else result.stdout.decode(errors="replace")


def lines_under(heading, text):
    found = re.search(rf"^ {{12}}{heading}:.*\n((?: {{16}}.*\n)+)", text, re.M)
    return [line.strip() for line in found[1].splitlines()] if found else []


def without_needless_quotes(name):
    """OpenSSL does not quote a value for its `=`, and `show` does."""
    return re.sub(r'="([^",+;<>]*=[^",+;<>]*)"', r"=\1", name)


def assert_agrees(data, text):
    shown = describe({"as_der": data})
    values = {each.name: each.value for each in shown.extensions}

    def field(label):
        found = re.search(rf"^ *{label}(.*)", text, re.M)
        return found and found[1].strip()

    assert without_needless_quotes(shown.subject) == field("Subject:")
    assert without_needless_quotes(shown.issuer) == field("Issuer:")
    assert (shown.negative_serial_number or shown.serial_number) == field("serial=")
    assert shown.key_curve == (field("NIST CURVE:") or field("ASN1 OID:"))
    for name, label in (("not_before", "Not Before:"), ("not_after", "Not After :")):
        assert (name in shown.unreadable_dates) == (field(label) == "Bad time value")
        if name not in shown.unreadable_dates:
            time = datetime.strptime(field(label), "%b %d %H:%M:%S %Y GMT").replace(tzinfo=UTC)
            assert getattr(shown, name) == time.timestamp()
    for name, heading in (
        ("basicConstraints", "X509v3 Basic Constraints"),
        ("authorityInfoAccess", "Authority Information Access"),
    ):
        assert values.get(name, "") == ", ".join(lines_under(heading, text))
    constraints = ", ".join(map(with_prefix, lines_under("X509v3 Name Constraints", text)))
    expected = constraints.replace(":, ", ": ").replace(", Excluded", "; Excluded")
    assert values.get("nameConstraints", "") == expected


def with_prefix(line):
    """OpenSSL writes a range of addresses with its mask."""
    if not line.startswith("IP:"):
        return line
    address, mask = line.removeprefix("IP:").split("/")
    return f"IP:{ip_network((address, int(ip_network(mask).network_address).bit_count()))}"


def test_real_certificates(real):
    found = []
    for path in sorted((real / "certs").iterdir()):
        blocks = re.findall(rb"BEGIN CERTIFICATE-----(.*?)-----", data := path.read_bytes(), re.S)
        found += list(map(base64.b64decode, blocks)) or [data]
    texts = {data: text for data in found if (text := by_openssl(data))}
    for data, text in texts.items():
        assert_agrees(data, text)
    for wanted in ("serial=-", "pathlen:", "OCSP - ", "NIST CURVE", "Bad time value"):
        assert any(wanted in text for text in texts.values())


def authority(curve, path_length):
    key = ec.generate_private_key(curve)
    attributes = [
        (NameOID.JURISDICTION_COUNTRY_NAME, "CH"),
        (NameOID.ORGANIZATION_NAME, "Bücher, Inc."),
        (NameOID.ORGANIZATIONAL_UNIT_NAME, "One"),
        (NameOID.ORGANIZATIONAL_UNIT_NAME, 'Two, "three"'),
        (NameOID.SERIAL_NUMBER, "7"),
        (NameOID.EMAIL_ADDRESS, "ca@a.test"),
    ]
    name = x509.Name([x509.NameAttribute(*each) for each in attributes])
    places = {Access.OCSP: "http://ocsp.a.test", Access.CA_ISSUERS: "http://a.test/ca.der"}
    access = (
        x509.AccessDescription(method, x509.UniformResourceIdentifier(url))
        for method, url in places.items()
    )
    ranges = [x509.IPAddress(ip_network(each)) for each in ("192.0.2.0/24", "2001:db8::/32")]
    extensions = [
        x509.BasicConstraints(True, path_length),
        x509.AuthorityInformationAccess(access),
        x509.NameConstraints([x509.DNSName(".a.test"), x509.RFC822Name("a.test")], ranges),
    ]
    start, end = datetime(1970, 1, 1, tzinfo=UTC), datetime(2060, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 0x80, start, end)
    for each in extensions:
        builder = builder.add_extension(each, critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(Encoding.DER)


TWO_IN_ONE = tlv(0x31, attribute(3, b"a")[2:], attribute(11, b"b")[2:])
MADE_UP = {
    "P-256": lambda: authority(ec.SECP256R1(), 0),
    "P-384": lambda: authority(ec.SECP384R1(), 300),
    "secp256k1": lambda: authority(ec.SECP256K1(), None),
    "negative serial": lambda: certificate(serial=b"\xa6\xf6\x38"),
    "serial of -1": lambda: certificate(serial=b"\xff"),
    "serial of -128": lambda: certificate(serial=b"\x80"),
    "bad date": lambda: certificate(before=tlv(0x17, b"701301000000Z")),
    "imitation": lambda: certificate(subject=attribute(10, b"Evil/CN=R11") + attribute(3, b"CA")),
    "two in one": lambda: certificate(subject=TWO_IN_ONE),
    "no string": lambda: certificate(subject=attribute(45, b"\0\7", 0x03)),
}


@pytest.mark.parametrize("case", MADE_UP)
def test_made_up_certificates(case):
    data = MADE_UP[case]()
    assert_agrees(data, by_openssl(data))
