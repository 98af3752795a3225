"""The batch parser: the subject, SANs and other fields of thousands of certificates at once.

It handles the one layout that nearly every certificate has. It marks the others as needing the
fallback, `x509.certificate`, with which it must always agree.

    TBSCertificate  30 { A0 version, 02 serial, 30 algorithm, 30 issuer, 30 { 17 time, 17 time },
                         30 subject, 30 key, A3 { 30 { extension* } } }
    subject         ( 31 { 30 { 06 55 04 xx, printable ASCII } } )*
    extension       30 { 06 OID, [01 01 critical], 04 value }
    value           of 55 1D 11, subjectAltName: 30 { (82 dNSName | other)* }
                    of 55 1D 13, basicConstraints: 30 00, which is no CA
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_ct_source.decode.der_cursor import DerCursor, Ints, Mask, Slices, contents
from ctingest_ct_source.x509 import der
from ctingest_ct_source.x509.certificate import DNS_NAME, EXTENSIONS, VERSION, algorithm_name
from ctingest_ct_source.x509.names import ATTRIBUTE_OIDS, WIDE_ENCODINGS, read_issuer

HEX = np.frombuffer(b"".join(b"%02X" % byte for byte in range(256)), np.uint16)
_ATTRIBUTE, _SAN_EXTENSION, _CONSTRAINTS = 0x06035504, 0x0603551D11, 0x0603551D13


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


def read_fields(cursor: DerCursor, tbs: Tbs, algorithm: Slices) -> dict[str, pa.Array]:
    """The columns that come from the certificate. They are meaningless in fallback rows."""
    before = cursor.element(tbs.validity, tag=der.UTC_TIME)
    after = cursor.element(tbs.validity, before.stop, der.UTC_TIME)
    subject, common_name = _subject(cursor, tbs.subject)
    constraints = _value(cursor, tbs.extensions[tbs.extension_ids == _CONSTRAINTS])
    cursor.require(constraints, constraints.size == 0)
    sans = cursor.children(_value(cursor, tbs.extensions[tbs.extension_ids == _SAN_EXTENSION]))
    return {
        "serial_number": _serial_numbers(cursor, tbs.serial),
        "not_before": pa.array(_times(cursor, before)),
        "not_after": pa.array(_times(cursor, after)),
        "is_ca": pa.array(np.zeros(len(cursor.needs_fallback), bool)),
        "signature_algorithm": _each_distinct(cursor.gather(algorithm), algorithm_name),
        "subject_aggregated": subject,
        "issuer_aggregated": _each_distinct(cursor.gather(tbs.issuer), _aggregated),
        "all_domains": _domains(cursor, cursor.in_order(common_name, sans[sans.tag == DNS_NAME])),
    }


def _replace_rows(base: Slices, overrides: Slices) -> Slices:
    start, stop = base.start.copy(), base.stop.copy()
    start[overrides.row], stop[overrides.row] = overrides.start, overrides.stop
    return base.between(start, stop)


def _at_most_one(cursor: DerCursor, slices: Slices) -> None:
    cursor.needs_fallback[slices.row[1:][slices.row[1:] == slices.row[:-1]]] = True


def _aggregated(name: bytes) -> str:
    return read_issuer(name).aggregated


def _each_distinct(values: pa.Array, read: Callable[[bytes], str]) -> pa.Array:
    encoded = values.dictionary_encode()
    texts = [read(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def _serial_numbers(cursor: DerCursor, serial: Slices) -> pa.Array:
    digits = serial.between(serial.start + (cursor.number(serial.start, 1) == 0), serial.stop)
    cursor.require(digits, (digits.size > 0) & (cursor.number(digits.start, 1) != 0))
    offsets, data = contents(cursor.gather(digits))
    buffers = pa.py_buffer(offsets * 2), pa.py_buffer(HEX.take(data))
    return pa.StringArray.from_buffers(len(offsets) - 1, *buffers)


def _times(cursor: DerCursor, time: Slices) -> Ints:
    """Unix seconds from `YYMMDDhhmmssZ`."""
    characters = cursor.matrix(time.start, 13)
    digits = characters[:, :12] - np.uint8(ord("0"))
    pairs = digits[:, 0::2].astype(np.int64) * 10 + digits[:, 1::2]
    year, month, day, hour, minute, second = pairs.T
    months = (np.where(year < 50, year + 30, year - 70) * 12 + month - 1).astype("datetime64[M]")
    bounds = months, months + np.timedelta64(1, "M")
    first, following = (each.astype("datetime64[D]").astype(np.int64) for each in bounds)
    in_form = (time.size == 13) & (characters[:, 12] == ord("Z")) & (digits <= 9).all(axis=1)
    real_date = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    cursor.require(time, in_form & real_date & (hour < 24) & (minute < 60) & (second < 60))
    return np.asarray((first + day - 1) * 86_400 + hour * 3600 + minute * 60 + second)


def _subject(cursor: DerCursor, subject: Slices) -> tuple[pa.Array, Slices]:
    """Each subject as `/C=.../CN=...`, and the common names that are not empty."""
    attributes = cursor.last(cursor.children(subject))
    oids = cursor.element(attributes, tag=der.OID)
    values = cursor.last(attributes, oids.stop)
    cursor.require(values, ~np.isin(values.tag, list(WIDE_ENCODINGS)))
    ids, rows = cursor.number(attributes.start, 5), len(cursor.needs_fallback)
    parts = [pa.repeat("", rows)]
    for key, arc in ATTRIBUTE_OIDS.items():
        found = values[ids == _ATTRIBUTE << 8 | arc]
        if len(found.row):
            # Where a row has the attribute twice, the last is the one to keep.
            position = np.full(rows, -1)
            np.maximum.at(position, found.row, np.arange(len(found.row)))
            labelled = pc.binary_join_element_wise(f"/{key}=", cursor.text(found), "")
            parts.append(pc.fill_null(labelled.take(pa.array(position, mask=position < 0)), ""))
    common_name = values[ids == _ATTRIBUTE << 8 | ATTRIBUTE_OIDS["CN"]]
    return pc.binary_join_element_wise(*parts, ""), common_name[common_name.size > 0]


def _value(cursor: DerCursor, extensions: Slices) -> Slices:
    """The SEQUENCE inside extensions of one kind, of which a row may have one."""
    _at_most_one(cursor, extensions)
    at = extensions.start + 5
    at += 3 * (cursor.number(at, 2) == 0x0101)
    return cursor.last(cursor.last(extensions, at, der.OCTET_STRING), tag=der.SEQUENCE)


def _domains(cursor: DerCursor, names: Slices) -> pa.Array:
    """A list for each row, with each of its names once."""
    texts = cursor.text(names)
    codes = np.asarray(texts.dictionary_encode().indices)
    firsts = np.sort(np.unique(names.row * len(codes) + codes, return_index=True)[1])
    offsets = np.searchsorted(names.row[firsts], np.arange(len(cursor.needs_fallback) + 1)).astype(
        np.int32
    )
    return pa.ListArray.from_arrays(offsets, texts.take(firsts))
