"""The built-in derived columns agree with `cryptography`."""

import hashlib
import warnings
from datetime import UTC, datetime
from ipaddress import ip_address

import pyarrow as pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed25519, rsa

from ctingest_certificates.batch import derived
from ctingest_certificates.columns import DERIVED, PRECERT
from ctingest_ct_source.leaf import hints_for
from ctingest_ct_source.model.entries import read_entry
from ctingest_demo.certificates import LogEntry, leaf_of, make_entries
from tests.support import captured, oracles
from tests.support.replicas import received
from tests.support.tables import rows

# cryptography deprecates DSA, but logs still hold certificates that use it.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "DSA is deprecated")
    KINDS = {
        rsa.RSAPublicKey: "rsa",
        ec.EllipticCurvePublicKey: "ecdsa",
        dsa.DSAPublicKey: "dsa",
        ed25519.Ed25519PublicKey: "ed25519",
    }


def ours(*certificates):
    batch = pa.table({"as_der": pa.array(certificates, pa.binary())})
    return pa.table({column.name: column.compute(batch) for column in derived.COLUMNS}).to_pylist()


def theirs(data):
    """The values that it can read."""

    def extension(kind):
        return next((e.value for e in found.extensions if isinstance(e.value, kind)), None)

    def addresses():
        names = extension(x509.SubjectAlternativeName) or ()
        return {"ip_addresses": [str(n.value) for n in names if isinstance(n, x509.IPAddress)]}

    def key():
        public = found.public_key()
        form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        return {
            "key_algorithm": next(name for kind, name in KINDS.items() if isinstance(public, kind)),
            "key_bits": getattr(public, "key_size", 256),
            "spki_sha256": hashlib.sha256(public.public_bytes(*form)).hexdigest(),
        }

    def organization():
        values = found.issuer.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)
        return {"issuer_organization": oracles.escaped(values[-1].value) if values else ""}

    def tbs():
        if extension(x509.PrecertPoison):
            return {}
        has_scts = extension(x509.PrecertificateSignedCertificateTimestamps) is not None
        data = found.tbs_precertificate_bytes if has_scts else found.tbs_certificate_bytes
        return {"tbs_sha256": hashlib.sha256(data).hexdigest()}

    values = {}
    for read in (addresses, key, organization, tbs):
        with warnings.catch_warnings(action="ignore"):
            try:
                found = x509.load_der_x509_certificate(data)
                values |= read()
            except Exception:
                continue
    return values


def signed(key, *addresses):
    name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Ünï/OU=x")])
    time = datetime(2026, 1, 1, tzinfo=UTC)
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(each)) for each in addresses])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, time, time)
    signer = ec.generate_private_key(ec.SECP256R1())
    certificate = builder.add_extension(names, False).sign(signer, hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.DER)


def test_captured_certificates(real):
    entries = [*captured.page_entries(real)]
    entries += captured.tile_entries(
        *(p for p in real.glob("static/*/tile/data/**/*") if p.is_file())
    )
    read = [read_entry(entry.leaf, entry.precertificate or b"") for entry in entries]
    issuers = {issuer for entry in entries for issuer in entry.chain}
    certificates = [*(entry.as_der for entry in read), *issuers, *captured.certificates(real)]
    found, expected = ours(*certificates), list(map(theirs, certificates))
    for entry, values in zip(read, expected, strict=False):
        # Unless the log swapped the issuer, which only `chain` could say.
        if entry.update_type == PRECERT and "issuer" not in hints_for(entry, 0, None, tiled=False):
            values["tbs_sha256"] = hashlib.sha256(entry.logged).hexdigest()
    assert [
        {k: row[k] for k in each} for row, each in zip(found, expected, strict=True)
    ] == expected
    counts = {name: sum(name in each for each in expected) for name in DERIVED}
    assert min(counts.values()) > 300, counts
    assert any(each.get("ip_addresses") for each in expected)


@pytest.mark.parametrize(
    "make_key",
    [
        lambda: rsa.generate_private_key(65537, 1031),
        lambda: ec.generate_private_key(ec.SECP521R1()),
        lambda: dsa.generate_private_key(1024),
        ed25519.Ed25519PrivateKey.generate,
    ],
    ids=["rsa", "ecdsa", "dsa", "ed25519"],
)
@pytest.mark.filterwarnings("ignore:DSA is deprecated")
def test_each_kind_of_key_and_address(make_key):
    data = signed(make_key(), "192.0.2.1", "2001:db8:0:0:0:0:0:1", "192.0.2.1")
    assert ours(data) == [theirs(data)]


def test_an_odd_certificate_costs_only_the_value_that_is_odd():
    data = signed(ec.generate_private_key(ec.SECP256R1()), "192.0.2.1", "192.0.2.2")
    address = data.replace(b"\x87\4\xc0\0\2\1", b"\x87\2\0\0\x87\0")
    curve = data.replace(bytes.fromhex("2a8648ce3d030107"), bytes.fromhex("2a8648ce3d030163"))
    good, *odd, junk, absent = ours(data, address, curve, b"junk", None)
    changed = [{name: row[name] for name in row if row[name] != good[name]} for row in odd]
    assert [sorted(each) for each in changed] == [
        ["ip_addresses", "tbs_sha256"],
        ["key_bits", "spki_sha256", "tbs_sha256"],
    ]
    assert (changed[0]["ip_addresses"], changed[1]["key_bits"]) == (["192.0.2.2"], 0)
    assert junk == absent
    assert {name: value for name, value in junk.items() if value} == {"key_algorithm": "unknown"}


def test_copies_are_parsed_once_and_get_the_values_of_their_own_certificate():
    """Two differ only before their signatures."""
    data = signed(ec.generate_private_key(ec.SECP256R1()), "192.0.2.1")
    other = data.replace(b"\x87\4\xc0\0\2\1", b"\x87\4\xc0\0\2\2")
    copies = [data, data, b"junk", other, None, data, b"", other, b"junk"] * 3
    assert ours(*copies) == [ours(each)[0] for each in copies]
    certificates, _ = derived._parse(pa.table({"as_der": copies}))
    assert len(certificates.read(["key_bits"])["key_bits"]) == 4


def test_a_precertificates_values_are_those_of_the_tbs_that_the_log_has(cli, serve):
    entries = make_entries(60)
    one, other = [entry for entry in entries if entry.precertificate][:2]
    entries.append(LogEntry(one.leaf[:9] + b"\0" + one.leaf[10:], other.precertificate, one.chain))
    entries.append(LogEntry(leaf_of(0, b"junk"), None, ()))
    log, choice = serve(entries), ("--columns", ",".join(DERIVED))
    cli("run", "--log", log.url, "--from", 0, "--table", "stored", *choice)
    cli("run", "--log", log.url, "--from", 0)
    cli("export", "--sink", "jsonl:out", *choice)
    assert sorted(received("out"), key=lambda row: row["cert_index"]) == rows("stored")
    for row, entry in zip(rows("stored"), entries, strict=True):
        if (read := read_entry(entry.leaf, b"")).update_type == PRECERT:
            assert row["tbs_sha256"] == hashlib.sha256(read.logged).hexdigest()
