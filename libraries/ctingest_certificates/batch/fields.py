"""The batch parser: the subject, SANs and other fields of thousands of certificates at once.

It handles the one layout that nearly every certificate has. It marks the others as needing the
fallback, `x509.columns`, with which it must always agree.

    validity        17 time, 17 time
    subject         ( 31 { 30 { 06 55 04 xx, printable ASCII } } )*
    value           of 55 1D 11, subjectAltName: 30 { (82 dNSName | 87 iPAddress)* }
                    of 55 1D 13, basicConstraints: 30 00, which is no CA
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property
from ipaddress import ip_address
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.batch.der_cursor import (
    DerCursor,
    Ints,
    Mask,
    Slices,
    contents,
    headers,
    join,
    sizes_of,
)
from ctingest_certificates.batch.layout import find_extensions, locate_certificates
from ctingest_certificates.x509 import der, keys
from ctingest_certificates.x509.alt_names import DNS_NAME, IP_ADDRESS, IP_ADDRESS_SIZES
from ctingest_certificates.x509.certificate import POISON, SCT_LIST, Certificate, algorithm_name
from ctingest_certificates.x509.columns import VALUES
from ctingest_certificates.x509.framing import EXTENSIONS, OID_PADDING
from ctingest_certificates.x509.names import ATTRIBUTE_OIDS, WIDE_ENCODINGS, read_issuer

HEX = np.frombuffer(b"".join(b"%02X" % byte for byte in range(256)), np.uint16)
_ATTRIBUTE, _SAN_EXTENSION, _CONSTRAINTS = 0x06035504, 0x0603551D11, 0x0603551D13
_BIT_LENGTHS = np.array([byte.bit_length() for byte in range(256)])


class Certificates:
    """A batch of certificates. Each column of `VALUES` has a method, which `read` calls."""

    def __init__(
        self,
        cursor: DerCursor,
        logged: Slices,
        is_tbs_only: Mask,
        parse_one: Callable[[int], Certificate],
    ) -> None:
        """`parse_one` reads a row with the tolerant parser."""
        self._cursor, self._parse_one = cursor, parse_one
        self.tbs, self._algorithm = locate_certificates(cursor, logged, is_tbs_only)
        self.unusual: dict[int, Certificate] = {}
        """The rows that have needed the fallback."""

    def read(self, names: Iterable[str]) -> dict[str, pa.Array]:
        usual = {name: getattr(self, f"_{name}")() for name in names}
        rows = np.flatnonzero(self._cursor.needs_fallback).tolist()
        self.unusual = {row: self.unusual.get(row) or self._parse_one(row) for row in rows}
        return {
            name: self._cursor.with_fallback(column, map(VALUES[name], self.unusual.values()))
            for name, column in usual.items()
        }

    def with_doubtful_names(self) -> dict[int, Certificate]:
        """The rows that need the fallback for their names. The others' names are all read."""
        self._require_sound_framing()
        self._require_printable_names()
        self.read([])
        return self.unusual

    def _serial_number(self) -> pa.Array:
        offsets, data = contents(self._cursor.gather(_digits(self._cursor, self.tbs.serial)))
        buffers = pa.py_buffer(offsets * 2), pa.py_buffer(HEX.take(data))
        return pa.StringArray.from_buffers(len(offsets) - 1, *buffers)

    def _not_before(self) -> pa.Array:
        return pa.array(_times(self._cursor, self._first_time))

    def _not_after(self) -> pa.Array:
        after = self._cursor.element(self.tbs.validity, self._first_time.stop, der.UTC_TIME)
        return pa.array(_times(self._cursor, after))

    def _is_ca(self) -> pa.Array:
        self._require_no_ca()
        return pa.repeat(False, len(self._cursor))

    def _signature_algorithm(self) -> pa.Array:
        return each_distinct(self._cursor.gather(self._algorithm), algorithm_name)

    def _subject_aggregated(self) -> pa.Array:
        parts = [pa.repeat("", len(self._cursor))]
        for key in ATTRIBUTE_OIDS:
            if len((found := self._subject_values(key)).row):
                labelled = pc.binary_join_element_wise(f"/{key}=", self._cursor.text(found), "")
                parts.append(self._last_in_each_row(found.row, labelled).fill_null(""))
        return pc.binary_join_element_wise(*parts, "")

    def _issuer_aggregated(self) -> pa.Array:
        issuers = self._cursor.gather(self.tbs.issuer)
        return each_distinct(issuers, lambda name: read_issuer(name).aggregated)

    def _issuer_organization(self) -> pa.Array:
        issuers = self._cursor.gather(self.tbs.issuer)
        return each_distinct(issuers, lambda name: read_issuer(name).attributes.get("O", ""))

    def _all_domains(self) -> pa.Array:
        self._require_no_ca()
        self._require_sound_framing()
        cursor, common, sans = self._cursor, self._subject_values("CN"), self._sans
        names = cursor.in_order(common[common.size > 0], sans[sans.tag == DNS_NAME])
        texts = cursor.text(names)
        codes = np.asarray(texts.dictionary_encode().indices)
        firsts = np.sort(np.unique(names.row * len(codes) + codes, return_index=True)[1])
        return _lists(cursor, names.row[firsts], texts.take(firsts))

    def _ip_addresses(self) -> pa.Array:
        self._require_printable_names()
        cursor = self._cursor
        found = cursor.in_order(self._sans[self._sans.tag == IP_ADDRESS])
        texts = each_distinct(cursor.gather(found), lambda value: str(ip_address(value)))
        return _lists(cursor, found.row, texts)

    def _spki_sha256(self) -> pa.Array:
        key = self.tbs.key
        self._cursor.require(key, key.size > 0)
        return _sha256_hex(self._cursor.gather(key.between(self.tbs.subject.stop, key.stop)))

    def _tbs_sha256(self) -> pa.Array:
        """| version ... key | A3 30 | ... poison or SCTs ... |, with the lengths made to fit."""
        cursor, tbs, listed = self._cursor, self.tbs, self.tbs.extension_list
        dropped = cursor.in_order(*(find_extensions(cursor, tbs, o) for o in (POISON, SCT_LIST)))
        at_most_one(cursor, dropped)
        hole = np.stack([listed.stop, listed.stop], axis=1)
        hole[dropped.row] = np.stack([dropped.start, dropped.stop], axis=1)
        kept = cursor.splice(listed.row, np.column_stack([listed.start, hole, listed.stop]))
        cursor.require(listed, sizes_of(kept) > 0)
        inner = headers(der.SEQUENCE, sizes_of(kept))
        outer = headers(EXTENSIONS, sizes_of(inner) + sizes_of(kept))
        parts = cursor.gather(listed.between(tbs.whole.start, tbs.key.stop)), outer, inner, kept
        return _sha256_hex(join(headers(der.SEQUENCE, np.sum([*map(sizes_of, parts)], 0)), *parts))

    def _key_algorithm(self) -> pa.Array:
        algorithms = self._cursor.gather(self._key_identifier)
        return each_distinct(algorithms, lambda value: keys.read_algorithm(value)[0])

    def _key_bits(self) -> pa.Array:
        cursor, identifier = self._cursor, self._key_identifier
        encoded = cursor.gather(identifier).dictionary_encode()
        distinct = [keys.read_algorithm(value) for value in encoded.dictionary.to_pylist()]
        bits = np.array([bits for _, bits in distinct], np.int64)[encoded.indices]
        is_rsa = np.array([name == keys.RSA for name, _ in distinct], bool)[encoded.indices]
        key = cursor.element(self.tbs.key[is_rsa], identifier.stop[is_rsa])
        numbers = cursor.element(key, key.start + 1, der.SEQUENCE)
        modulus = _digits(cursor, cursor.element(numbers, tag=der.INTEGER))
        bits[is_rsa] = 8 * (modulus.size - 1) + _BIT_LENGTHS[cursor.number(modulus.start, 1)]
        return pa.array(bits)

    @cached_property
    def _first_time(self) -> Slices:
        return self._cursor.element(self.tbs.validity, tag=der.UTC_TIME)

    @cached_property
    def _key_identifier(self) -> Slices:
        return self._cursor.element(self.tbs.key, tag=der.SEQUENCE)

    @cached_property
    def _sans(self) -> Slices:
        names = self._cursor.children(self._extension_value(_SAN_EXTENSION))
        others = names[names.tag != DNS_NAME]
        is_address = (others.tag == IP_ADDRESS) & np.isin(others.size, IP_ADDRESS_SIZES)
        self._cursor.require(others, is_address)
        return names

    @cached_property
    def _subject(self) -> tuple[Ints, Slices]:
        """For each attribute, the start of its encoded OID, and its value."""
        cursor = self._cursor
        groups = cursor.children(self.tbs.subject)
        cursor.require(groups, groups.tag == der.SET)
        attributes = cursor.last(groups, tag=der.SEQUENCE)
        values = cursor.last(attributes, cursor.element(attributes, tag=der.OID).stop)
        cursor.require(values, ~np.isin(values.tag, list(WIDE_ENCODINGS)))
        cursor.require(values, values.tag & der.CONSTRUCTED == 0)
        return cursor.number(attributes.start, 5), values

    def _subject_values(self, key: str) -> Slices:
        ids, values = self._subject
        return values[ids == _ATTRIBUTE << 8 | ATTRIBUTE_OIDS[key]]

    def _last_in_each_row(self, rows: Ints, values: pa.Array) -> pa.Array:
        """`rows` has the row of each value. A row with no value gets a null."""
        position = np.full(len(self._cursor), -1)
        np.maximum.at(position, rows, np.arange(len(rows)))
        return values.take(pa.array(position, mask=position < 0))

    def _require_sound_framing(self) -> None:
        """What `x509.framing` checks, beyond what finding the names does."""
        cursor, extensions, ids = self._cursor, self.tbs.extensions, self.tbs.extension_ids
        attribute_ids, values = self._subject
        cursor.require(values, _is_unpadded(attribute_ids))
        cursor.require(extensions, (extensions.tag == der.SEQUENCE) & _is_unpadded(ids))
        at = extensions.start + 2 + (ids >> 24 & 0xFF)
        cursor.last(extensions, at + 3 * (cursor.number(at, 2) == 0x0101), der.OCTET_STRING)

    def _require_printable_names(self) -> None:
        """A DNS name that is not may have swallowed the next name."""
        self._cursor.text(self._sans[self._sans.tag == DNS_NAME])

    def _require_no_ca(self) -> None:
        constraints = self._extension_value(_CONSTRAINTS)
        self._cursor.require(constraints, constraints.size == 0)

    def _extension_value(self, oid: int) -> Slices:
        """The SEQUENCE inside extensions of one kind, of which a row may have one."""
        cursor, extensions = self._cursor, self.tbs.extensions[self.tbs.extension_ids == oid]
        at_most_one(cursor, extensions)
        at = extensions.start + 5
        at += 3 * (cursor.number(at, 2) == 0x0101)
        return cursor.last(cursor.last(extensions, at, der.OCTET_STRING), tag=der.SEQUENCE)


def _is_unpadded(ids: Ints) -> Mask:
    """Of the first five bytes of encoded OIDs."""
    first, second, third = (ids >> shift & 0xFF != ord(OID_PADDING) for shift in (16, 8, 0))
    return np.asarray(first & second & third)


def at_most_one(cursor: DerCursor, slices: Slices) -> None:
    cursor.needs_fallback[slices.row[1:][slices.row[1:] == slices.row[:-1]]] = True


def each_distinct(values: pa.Array, read: Callable[[bytes], str]) -> pa.Array:
    encoded = values.dictionary_encode()
    texts = [read(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def _digits(cursor: DerCursor, integer: Slices) -> Slices:
    """An INTEGER that is not 0, without its leading zero byte."""
    digits = integer.between(integer.start + (cursor.number(integer.start, 1) == 0), integer.stop)
    cursor.require(digits, (digits.size > 0) & (cursor.number(digits.start, 1) != 0))
    return digits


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


def _lists(cursor: DerCursor, rows: Ints, values: pa.Array) -> pa.Array:
    """A list for each row, from values that are sorted by their row."""
    offsets = np.searchsorted(rows, np.arange(len(cursor) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def _sha256_hex(values: pa.BinaryArray) -> pa.Array:
    offsets, data = contents(values)
    view, ends = data.data, pairwise(offsets.tolist())
    return pa.array([hashlib.sha256(view[a:b]).hexdigest() for a, b in ends], pa.string())
