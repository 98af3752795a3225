"""Issuer chains. A log has few distinct ones, so each is read once."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ctingest_certificates.x509 import issuers
from ctingest_certificates.x509.logged_tbs import Hints
from ctingest_ct_source.model.entries import certificates_in, fingerprints_in

UNFETCHED_ISSUER = r'^\{"sha256":"[0-9A-F:]+"(\}$|,"leaf":)'
"""A regular expression for the JSON object of an issuer that could not be fetched."""
OTHER_PRECERTIFICATE = r'"leaf":\{[^{}]*"tbs":'
"""The same, for a row whose precertificate is not the one that the tree covers."""

_CACHE_BYTES = 32 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Chain:
    objects: tuple[str, ...]
    """One JSON object for each issuer, nearest first."""
    issuer_key_hash: bytes | None
    is_complete: bool = True
    """False if an issuer could not be fetched."""

    def with_hints(self, hints: Hints) -> tuple[str, ...]:
        addition = f'"leaf":{_json(hints)}}}'
        if not self.objects:
            return ("{" + addition,)
        return (f"{self.objects[0][:-1]},{addition}", *self.objects[1:])


class Chains:
    """Turns the issuers of an entry, as its log frames them, into a `Chain`."""

    def __init__(self, *, with_der: bool) -> None:
        self._with_der = with_der
        self._known: dict[tuple[bool, bytes], Chain] = {}
        self._bytes = 0

    def include_der(self) -> None:
        self._with_der, self._known, self._bytes = True, {}, 0

    def of_certificates(self, framed: bytes) -> Chain:
        key = (False, framed)
        return self._known.get(key) or self._cache(
            key, _chain(map(self._read, certificates_in(framed)))
        )

    def of_fingerprints(self, framed: bytes, fetched: Mapping[bytes, bytes | None]) -> Chain:
        """An issuer that could not be fetched is listed with only its fingerprint."""
        key = (True, framed)
        if known := self._known.get(key):
            return known
        found = [(fingerprint, fetched[fingerprint]) for fingerprint in fingerprints_in(framed)]
        chain = _chain(
            {"sha256": issuers.colon_hex(fingerprint)} if data is None else self._read(data)
            for fingerprint, data in found
        )
        if any(data is None for _, data in found):
            return replace(chain, is_complete=False)
        return self._cache(key, chain)

    def _read(self, data: bytes) -> dict[str, object]:
        return issuers.describe(data, with_der=self._with_der)

    def _cache(self, key: tuple[bool, bytes], chain: Chain) -> Chain:
        if self._bytes > _CACHE_BYTES:
            self._known, self._bytes = {}, 0
        self._known[key] = chain
        self._bytes += len(key[1]) + sum(map(len, chain.objects))
        return chain


def _chain(described: Iterable[dict[str, object]]) -> Chain:
    objects = list(described)
    key_hash = objects[0].get("spki_sha256") if objects else None
    return Chain(tuple(map(_json, objects)), bytes.fromhex(str(key_hash)) if key_hash else None)


def _json(value: Mapping[str, object]) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
