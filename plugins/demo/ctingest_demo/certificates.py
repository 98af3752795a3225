"""Made-up log entries with the shape, size and entropy of real ones.

Keys and signatures are random bytes of the right form, which is a hundred times faster than
signing and makes no difference to a log's reader. All names are under reserved domains.
"""

import hashlib
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

MIDNIGHT = 1_777_593_600_000  # 2026-05-01, in milliseconds

_DAY = 86_400
_AUTHORITIES = 30
_WORDS = ("alder", "birch", "cedar", "ember", "fjord", "grove", "harbor", "iris", "kelp", "maple")
_HOSTS = ("www", "api", "mail", "shop", "vpn", "login", "*")


@dataclass(frozen=True)
class LogEntry:
    """What a log keeps of one submission."""

    leaf: bytes
    precertificate: bytes | None
    chain: tuple[bytes, ...]

    def logged_at(self, timestamp: int, index: int | None = None) -> "LogEntry":
        """Copy an entry that has no leaf extensions. A static log's leaf has its `index`."""
        extensions = b"" if index is None else index_extension(index)
        leaf = b"\0\0" + timestamp.to_bytes(8) + self.leaf[10:-2] + prefixed(2, extensions)
        return LogEntry(leaf, self.precertificate, self.chain)


@dataclass(frozen=True)
class Terms:
    """Who issues a certificate, and for how long."""

    organization: str | None = None
    """By default, it is one of Example Trust's CAs."""
    days: int = 90
    age: int = 3600
    """The seconds for which it has been valid when it is logged."""


USUAL_TERMS = Terms()


def index_extension(index: int) -> bytes:
    return b"\0" + prefixed(2, index.to_bytes(5))


def leaf_of(timestamp: int, logged: bytes, key_hash: bytes = b"", extensions: bytes = b"") -> bytes:
    """A MerkleTreeLeaf: of a precertificate if it has an issuer's key hash."""
    body = bool(key_hash).to_bytes(2) + key_hash + prefixed(3, logged)
    return b"\0\0" + timestamp.to_bytes(8) + body + prefixed(2, extensions)


def prefixed(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width) + data


def tlv(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    if len(content) < 0x80:
        return bytes([tag]) + prefixed(1, content)
    width = (len(content).bit_length() + 7) // 8
    return bytes([tag, 0x80 | width]) + prefixed(width, content)


def _sequence(*parts: bytes) -> bytes:
    return tlv(0x30, *parts)


@cache
def _oid(dotted: str) -> bytes:
    first, second, *arcs = map(int, dotted.split("."))
    content = bytes([40 * first + second])
    for arc in arcs:
        digits = bytes([arc % 128])
        while arc := arc // 128:
            digits = bytes([128 + arc % 128]) + digits
        content += digits
    return tlv(0x06, content)


def _extension(oid: str, value: bytes, *, critical: bool = False) -> bytes:
    return _sequence(_oid(oid), b"\1\1\xff" * critical, tlv(0x04, value))


def _name(**attributes: str) -> bytes:
    oids = {"C": "2.5.4.6", "O": "2.5.4.10", "CN": "2.5.4.3"}
    return _sequence(
        *(
            tlv(0x31, _sequence(_oid(oids[key]), tlv(0x13 if key == "C" else 0x0C, value.encode())))
            for key, value in attributes.items()
        )
    )


def _validity(start: int, days: int) -> bytes:
    moments = (time.gmtime(start), time.gmtime(start + days * _DAY - 1))
    return _sequence(*(tlv(0x17, time.strftime("%y%m%d%H%M%SZ", m).encode()) for m in moments))


def _integer(rng: random.Random, size: int) -> bytes:
    return tlv(0x02, bytes([rng.randrange(1, 128)]), rng.randbytes(size - 1))


def _public_key(rng: random.Random, *, rsa: bool, bits: int = 2048) -> bytes:
    if rsa:
        modulus = tlv(0x02, b"\0\xc1", rng.randbytes(bits // 8 - 2), b"\1")
        key = _sequence(modulus, b"\2\3\1\0\1")
        return _sequence(_sequence(_oid("1.2.840.113549.1.1.1"), b"\5\0"), tlv(0x03, b"\0", key))
    curve = _sequence(_oid("1.2.840.10045.2.1"), _oid("1.2.840.10045.3.1.7"))
    return _sequence(curve, tlv(0x03, b"\0\4", rng.randbytes(64)))


@dataclass(frozen=True)
class _Authority:
    name: bytes
    key: bytes
    rsa: bool
    chain: tuple[bytes, ...] = ()

    @property
    def algorithm(self) -> bytes:
        if self.rsa:
            return _sequence(_oid("1.2.840.113549.1.1.11"), b"\5\0")
        return _sequence(_oid("1.2.840.10045.4.3.3"))

    def tbs(self, serial: bytes, body: bytes, extensions: list[bytes]) -> bytes:
        """`body` is the validity, the subject and its key."""
        key_id = _extension("2.5.29.35", _sequence(tlv(0x80, hashlib.sha1(self.key).digest())))
        listed = tlv(0xA3, _sequence(*extensions[:3], key_id, *extensions[3:]))
        return _sequence(b"\xa0\3\2\1\2", serial, self.algorithm, self.name, body, listed)

    def sign(self, rng: random.Random, tbs: bytes) -> bytes:
        value = rng.randbytes(256) if self.rsa else _sequence(_integer(rng, 48), _integer(rng, 48))
        return _sequence(tbs, self.algorithm, tlv(0x03, b"\0", value))


def _authority(
    label: str, parent: _Authority | None, rsa: bool, purpose: str, owner: str = "Example Trust"
) -> _Authority:
    rng = random.Random(label)
    own = _Authority(_name(C="US", O=owner, CN=label), _public_key(rng, rsa=rsa), rsa)
    extensions = [
        _extension("2.5.29.15", b"\3\2\1\x86", critical=True),
        _extension("2.5.29.19", _sequence(b"\1\1\xff"), critical=True),
        _extension("2.5.29.37", _sequence(_oid(purpose))),
        _extension("2.5.29.14", tlv(0x04, hashlib.sha1(own.key).digest())),
        *_url_extensions("root"),
    ]
    signer = parent or own
    body = _validity(MIDNIGHT // 1000 - 900 * _DAY, 3650) + own.name + own.key
    certificate = signer.sign(rng, signer.tbs(_integer(rng, 16), body, extensions))
    return _Authority(own.name, own.key, rsa, (certificate, *signer.chain))


@cache
def _url_extensions(host: str) -> list[bytes]:
    def uri(path: str) -> bytes:
        return tlv(0x86, f"http://{host}.trust.example/{path}".encode())

    return [
        _extension(
            "1.3.6.1.5.5.7.1.1", _sequence(_sequence(_oid("1.3.6.1.5.5.7.48.2"), uri("ca.der")))
        ),
        _extension("2.5.29.32", _sequence(_sequence(_oid("2.23.140.1.2.1")))),
        _extension("2.5.29.31", _sequence(_sequence(tlv(0xA0, tlv(0xA0, uri("1.crl")))))),
    ]


_SERVER_AUTH = "1.3.6.1.5.5.7.3.1"
_POISON = _extension("1.3.6.1.4.1.11129.2.4.3", b"\5\0", critical=True)
_USAGES = [
    _extension("2.5.29.15", b"\3\2\7\x80", critical=True),
    _extension("2.5.29.37", _sequence(_oid(_SERVER_AUTH))),
    _extension("2.5.29.19", _sequence(), critical=True),
]


@cache
def _issuers(number: int) -> tuple[_Authority, _Authority]:
    """A CA, and the Precertificate Signing Certificate under it."""
    rsa = number % 3 != 1
    parent = _authority(f"Example Root {number % 4}", None, True, _SERVER_AUTH)
    if number % 5 == 4:
        parent = _authority("Example Bridge", parent, True, _SERVER_AUTH)
    ca = _authority(f"Example {'R' if rsa else 'E'}{number}", parent, rsa, _SERVER_AUTH)
    return ca, _authority(
        f"Example Precertificate Signer {number}", ca, rsa, "1.3.6.1.4.1.11129.2.4.4"
    )


@cache
def _issuer_of(organization: str) -> _Authority:
    root = _authority(f"{organization} Root", None, True, _SERVER_AUTH, organization)
    return _authority(f"{organization} R1", root, True, _SERVER_AUTH, organization)


def _sct_extension(rng: random.Random, timestamp: int, count: int = 2) -> bytes:
    """The embedded SCTs, which a certificate has and its precertificate lacks."""
    scts = b""
    for log in rng.sample(range(8), count):
        signature = prefixed(2, _sequence(_integer(rng, 32), _integer(rng, 32)))
        log_id = hashlib.sha256(bytes([log])).digest()
        scts += prefixed(2, b"\0" + log_id + timestamp.to_bytes(8) + b"\0\0\4\3" + signature)
    return _extension("1.3.6.1.4.1.11129.2.4.2", tlv(0x04, prefixed(2, scts)))


class _Unsigned:
    """What a precertificate and its final form have in common."""

    def __init__(
        self,
        rng: random.Random,
        timestamp: int,
        ca: _Authority,
        names: Sequence[str],
        key: bytes,
        terms: Terms = USUAL_TERMS,
    ) -> None:
        self._rng, self._timestamp, self._ca = rng, timestamp, ca
        self._serial = _integer(rng, 18)
        self._body = _validity(timestamp // 1000 - terms.age, terms.days) + _name(CN=names[0]) + key
        self._extensions = [
            *_USAGES,
            _extension("2.5.29.14", tlv(0x04, hashlib.sha1(key).digest())),
            _extension("2.5.29.17", _sequence(*(tlv(0x82, name.encode()) for name in names))),
            *_url_extensions("issuing"),
        ]

    def precertificate(self, signer: _Authority, leaf_extensions: bytes = b"") -> LogEntry:
        signed = signer.sign(self._rng, self._tbs(signer, _POISON))
        key_hash = hashlib.sha256(self._ca.key).digest()
        leaf = leaf_of(self._timestamp, self._tbs(self._ca), key_hash, leaf_extensions)
        return LogEntry(leaf, signed, signer.chain)

    def final(self, scts: int, leaf_extensions: bytes = b"") -> LogEntry:
        tbs = self._tbs(self._ca, _sct_extension(self._rng, self._timestamp, scts))
        leaf = leaf_of(self._timestamp, self._ca.sign(self._rng, tbs), b"", leaf_extensions)
        return LogEntry(leaf, None, self._ca.chain)

    def _tbs(self, signer: _Authority, *more: bytes) -> bytes:
        return signer.tbs(self._serial, self._body, [*self._extensions, *more])


def _any_issuers(rng: random.Random, authorities: int) -> tuple[_Authority, _Authority]:
    return _issuers(min(int(rng.expovariate(0.25)), _AUTHORITIES - 1) % authorities)


def _with_hosts(rng: random.Random, domain: str) -> list[str]:
    hosts = rng.sample(_HOSTS, rng.choice((0, 0, 0, 1, 1)))
    return [domain, *(f"{host}.{domain}" for host in hosts)]


def make_certificate(
    rng: random.Random, timestamp: int, names: Sequence[str] = (), terms: Terms = USUAL_TERMS
) -> tuple[LogEntry, LogEntry]:
    """A precertificate and its final form, which are as hard to compress as real ones."""
    ca, precertificate_signer = _any_issuers(rng, _AUTHORITIES)
    if terms.organization:
        ca = precertificate_signer = _issuer_of(terms.organization)
    # Many real names have a long random label, which a hosting service made.
    label = f"{rng.choice(_WORDS)}-{rng.randbytes(rng.choice((3, 4, 6, 12, 24))).hex()}"
    names = names or _with_hosts(rng, f"{label}.example")
    key = _public_key(rng, rsa=rng.random() < 0.85, bits=4096 if rng.random() < 0.3 else 2048)
    unsigned = _Unsigned(rng, timestamp, ca, names, key, terms)
    signer = precertificate_signer if rng.random() < 0.02 else ca
    return unsigned.precertificate(signer), unsigned.final(scts=rng.choice((2, 3, 3)))


def make_entry(
    rng: random.Random,
    timestamp: int,
    leaf_extensions: bytes = b"",
    names: Sequence[str] = (),
    authorities: int = _AUTHORITIES,
) -> LogEntry:
    """Four in ten are precertificates, and one of those four is under a signing certificate."""
    ca, precertificate_signer = _any_issuers(rng, authorities)
    domain = f"{rng.choice(_WORDS)}-{rng.getrandbits(32):x}.example"
    names = names or _with_hosts(rng, domain)
    unsigned = _Unsigned(rng, timestamp, ca, names, _public_key(rng, rsa=rng.random() < 0.65))
    if (kind := rng.random()) >= 0.4:
        return unsigned.final(2, leaf_extensions)
    return unsigned.precertificate(precertificate_signer if kind < 0.1 else ca, leaf_extensions)


def make_entries(
    count: int,
    *,
    tiled: bool = False,
    first: int = 0,
    seed: int = 0,
    authorities: int = _AUTHORITIES,
) -> list[LogEntry]:
    """Entries 20 ms apart, each up to 2 s out of order, with a midnight halfway through."""
    rng = random.Random(seed)
    return [
        make_entry(
            rng,
            MIDNIGHT + (number - count // 2) * 20 + rng.randrange(-2000, 2000),
            index_extension(first + number) if tiled else b"",
            authorities=authorities,
        )
        for number in range(count)
    ]
