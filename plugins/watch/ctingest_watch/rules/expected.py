"""The certificates, keys and issuers that the owner expects."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_pem_public_key,
)
from pybase64 import b64decode

from ctingest import Plugins, UsageError, read_text
from ctingest_certificates.patterns.issuer_names import IssuerName
from ctingest_watch.certificate import Certificate

_SUFFIXES = (".pem", ".crt", ".cer", ".pub", ".csr")
_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_REMEDY = "give it a certificate, a public key or a signing request, in PEM and not DER"


class Silence(NamedTuple):
    """Why a certificate gives no alert."""

    kind: str
    rule: str
    """As the user wrote it."""


@dataclass(frozen=True)
class Expected:
    tbs_hashes: Mapping[str, Path]
    key_hashes: Mapping[str, Path]
    issuers: Sequence[IssuerName]

    @classmethod
    def read(cls, paths: Sequence[Path], issuers: Sequence[str], plugins: Plugins) -> Self:
        tbs_hashes: dict[str, Path] = {}
        key_hashes: dict[str, Path] = {}
        columns = (offer.value for offer in plugins.collect("columns") if paths)
        # By the code that computes the table's column, so that the two agree.
        tbs_column = next((each for each in columns if each.name == "tbs_sha256"), None)
        for path in paths:
            for file in files_in(path):
                certificates, keys = _read_file(file)
                if not (certificates or keys or os.path.isdir(path)):
                    raise UsageError(f"--expect {path} has no certificate or key", remedy=_REMEDY)
                if certificates and tbs_column:
                    hashes = pa.array(tbs_column.compute(pa.table({"as_der": certificates})))
                    tbs_hashes |= dict.fromkeys(hashes.to_pylist(), file)
                if "" in tbs_hashes:
                    raise UsageError(f"{file} has a damaged certificate", remedy=_REMEDY)
                key_hashes |= {hashlib.sha256(key).hexdigest(): file for key in keys}
        names = [IssuerName(text, is_strict=True) for text in issuers]
        return cls(tbs_hashes, key_hashes, names)

    @property
    def columns(self) -> dict[str, list[str]]:
        """Those that each flag needs."""
        hashes = {"tbs_sha256": self.tbs_hashes, "spki_sha256": self.key_hashes}
        return {
            "--expect": [column for column, values in hashes.items() if values],
            "--expect-issuer": ["issuer_aggregated"] if self.issuers else [],
        }

    def by_hash(self, certificate: Certificate) -> Silence | None:
        if file := self.tbs_hashes.get(certificate.tbs_sha256):
            return Silence("certificate", f"--expect {file}")
        file = self.key_hashes.get(certificate.spki_sha256)
        return Silence("key", f"--expect {file}") if file else None

    def by_issuer(self, certificate: Certificate) -> Silence | None:
        found = (each for each in self.issuers if each.matches(certificate.issuer_aggregated))
        return next((Silence("issuer", f'--expect-issuer "{each.text}"') for each in found), None)


def files_in(path: Path) -> Iterator[Path]:
    """A file itself, or those of a folder and its subfolders that are named like PEM files."""
    if not os.path.isdir(path):
        yield path
        return
    for file in sorted(path.rglob("*")):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith("priv") and file.is_file():
            yield file


def _read_file(path: Path) -> tuple[list[bytes], list[bytes]]:
    """Its certificates and its public keys, in DER."""
    certificates, keys = [], []
    try:
        text = read_text(path, "PEM file")
    except UsageError as error:
        raise UsageError(error.cause, remedy=_REMEDY) from None
    for block in _BLOCK.finditer(text):
        kind = block[1]
        pem = "\n".join(line.strip() for line in block[0].splitlines()).encode()
        encoding = Encoding.DER, PublicFormat.SubjectPublicKeyInfo
        try:
            if kind == "CERTIFICATE":
                certificates.append(b64decode("".join(block[2].split()), validate=True))
            elif kind.endswith("PUBLIC KEY"):
                keys.append(load_pem_public_key(pem).public_bytes(*encoding))
            elif kind.endswith("CERTIFICATE REQUEST"):
                keys.append(x509.load_pem_x509_csr(pem).public_key().public_bytes(*encoding))
        except (ValueError, UnsupportedAlgorithm):
            raise UsageError(f"{path} has a damaged {kind.lower()}", remedy=_REMEDY) from None
    return certificates, keys
