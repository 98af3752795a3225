"""The batch parser's first step: finding the parts of thousands of certificates at once.

TBSCertificate  30 { A0 version, 02 serial, 30 algorithm, 30 issuer, 30 validity, 30 subject,
                     30 key, A3 { 30 { extension* } } }
extension       30 { 06 OID, [01 01 critical], 04 value }
"""

from dataclasses import dataclass

import numpy as np

from ctingest_certificates.batch.der_cursor import DerCursor, Ints, Mask, Slices, header_sizes
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.framing import EXTENSIONS, VERSION


@dataclass(frozen=True)
class Tbs:
    """Where the parts of each row's TBSCertificate are."""

    whole: Slices
    serial: Slices
    algorithm: Slices
    issuer: Slices
    validity: Slices
    subject: Slices
    key: Slices
    extension_list: Slices
    extensions: Slices
    extension_ids: Ints
    """The first five bytes of each, which for the two that we read is the whole OID."""


def locate(cursor: DerCursor, whole: Slices) -> Tbs:
    version = cursor.element(whole, tag=VERSION)
    serial = cursor.element(whole, version.stop, der.INTEGER)
    algorithm = cursor.element(whole, serial.stop, der.SEQUENCE)
    issuer = cursor.element(whole, algorithm.stop, der.SEQUENCE)
    validity = cursor.element(whole, issuer.stop, der.SEQUENCE)
    subject = cursor.element(whole, validity.stop, der.SEQUENCE)
    key = cursor.element(whole, subject.stop, der.SEQUENCE)
    listed = cursor.last(cursor.last(whole, key.stop, EXTENSIONS), tag=der.SEQUENCE)
    extensions = cursor.children(listed)
    ids = cursor.number(extensions.start, 5)
    cursor.require(extensions, (ids >> 32 == der.OID) & (ids >> 24 & 0xFF < 0x80))
    return Tbs(whole, serial, algorithm, issuer, validity, subject, key, listed, extensions, ids)


def locate_certificates(cursor: DerCursor, logged: Slices, is_tbs_only: Mask) -> tuple[Tbs, Slices]:
    """The parts and the signature algorithm of each certificate or TBSCertificate."""
    outer = cursor.last(logged, tag=der.SEQUENCE)
    signed = outer[~is_tbs_only]
    inner = cursor.element(signed, tag=der.SEQUENCE)
    tbs = locate(cursor, _replace_rows(outer, inner))
    return tbs, _replace_rows(tbs.algorithm, cursor.element(signed, inner.stop, der.SEQUENCE))


def find_extensions(cursor: DerCursor, tbs: Tbs, oid: bytes) -> Slices:
    """The extensions that begin with an encoded OID, with their headers."""
    found = tbs.extensions[tbs.extension_ids == int.from_bytes(oid[:5])]
    has_oid = (cursor.matrix(found.start, len(oid)) == np.frombuffer(oid, np.uint8)).all(axis=1)
    found = found[has_oid & (found.size >= len(oid))]
    return found.between(found.start - header_sizes(found.size), found.stop)


def _replace_rows(base: Slices, overrides: Slices) -> Slices:
    start, stop = base.start.copy(), base.stop.copy()
    start[overrides.row], stop[overrides.row] = overrides.start, overrides.stop
    return base.between(start, stop)
