"""What other certificate readers make of a certificate, in the record's terms."""

import re
import subprocess
import warnings
from datetime import UTC, datetime

from cryptography import x509

from tests.support.commands import program

KEYS = ("C", "CN", "L", "O", "OU", "ST")


def escaped(text):
    return re.sub("[\x00-\x1f\x7f-\x9f]", lambda control: f"\\x{ord(control[0]):02x}", text)


def aggregated(pairs):
    last = dict(pairs)
    return "".join(f"/{key}={escaped(last[key])}" for key in KEYS if key in last)


def domains(subject, dns_names, is_ca):
    common_names = [] if is_ca else [value for key, value in subject if key == "CN" and value]
    return list(dict.fromkeys(map(escaped, common_names + dns_names)))


def serial(number):
    size = (number if number >= 0 else ~number).bit_length() // 8 + 1
    return number.to_bytes(size, signed=True).lstrip(b"\0").hex().upper() or "00"


def by_cryptography(data):
    """The fields, or None if cryptography refuses any part."""
    try:
        with warnings.catch_warnings(action="ignore"):
            certificate = x509.load_der_x509_certificate(data)
            subject, issuer = (
                [(a.rfc4514_attribute_name, a.value) for a in name]
                for name in (certificate.subject, certificate.issuer)
            )
            values = {
                type(extension.value): extension.value for extension in certificate.extensions
            }
            times = certificate.not_valid_before_utc, certificate.not_valid_after_utc
            number = certificate.serial_number
    except Exception:
        return None
    is_ca = x509.BasicConstraints in values and values[x509.BasicConstraints].ca
    names = values.get(x509.SubjectAlternativeName, ())
    return {
        "serial_number": serial(number),
        "not_before": int(times[0].timestamp()),
        "not_after": int(times[1].timestamp()),
        "is_ca": is_ca,
        "subject_aggregated": aggregated(subject),
        "issuer_aggregated": aggregated(issuer),
        "all_domains": domains(
            subject, [n.value for n in names if isinstance(n, x509.DNSName)], is_ca
        ),
    }


def by_openssl(data):
    """The fields, or None if OpenSSL cannot read the file."""
    flags = "-noout -serial -dates -subject -issuer -nameopt sep_multiline,sname,utf8"
    command = [program("openssl"), "x509", "-inform", "der", *flags.split()]
    command += ["-ext", "subjectAltName,basicConstraints"]
    result = subprocess.run(command, input=data, capture_output=True)
    if result.returncode:
        return None
    text = result.stdout.decode(errors="backslashreplace")

    def name(label):
        block = re.search(rf"^{label}=.*\n((?:    .*\n)*)", text, re.M)[1]
        return re.findall(r"^    (\S+?)=(.*)$", block, re.M)

    def time(label):
        value = re.search(rf"^{label}=(.*)", text, re.M)[1]
        if value.startswith("Bad time"):
            return 0
        return int(
            datetime.strptime(value, "%b %d %H:%M:%S %Y GMT").replace(tzinfo=UTC).timestamp()
        )

    is_ca = "CA:TRUE" in text
    return {
        "serial_number": serial(int(re.search(r"^serial=(.*)", text, re.M)[1], 16)),
        "not_before": time("notBefore"),
        "not_after": time("notAfter"),
        "is_ca": is_ca,
        "subject_aggregated": aggregated(name("subject")),
        "issuer_aggregated": aggregated(name("issuer")),
        "all_domains": domains(name("subject"), re.findall(r"DNS:([^,\n]*)", text), is_ca),
    }
