"""A log's signed tree head, in the forms of both protocols."""

import base64
import binascii
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from ctingest_ct_source.model.entries import Malformed

_MAX_SIZE = 2**63 - 1
_MAX_BYTES = 1 << 20
_CHECKPOINT = re.compile(rb"([^\n]+)\n([0-9]{1,19})\n([A-Za-z0-9+/]{43}=)\n")
_SIGNATURE_LINE = re.compile("^— (\\S+) (\\S+)$".encode(), re.MULTILINE)


@dataclass(frozen=True)
class Signature:
    timestamp: int
    value: bytes
    """u8 hash, u8 algorithm, <2>signature."""
    key_id: bytes | None = None


@dataclass(frozen=True)
class SignedTreeHead:
    size: int
    root: bytes
    signatures: tuple[Signature, ...]
    served: bytes
    """As the log sent it, which is what serves as evidence."""
    origin: bytes = b""

    def is_signed_by(self, key: bytes) -> bool:
        """Whether a signature is valid under a DER public key. Lines of other keys are ignored."""
        if not (found := self._signature(key)):
            return False
        signed = b"\0\1" + found.timestamp.to_bytes(8) + self.size.to_bytes(8) + self.root
        return signature_is_valid(key, found.value[4:], signed, algorithm=found.value[1])

    def timestamp(self, key: bytes | None) -> int:
        """When the log signed it, in milliseconds, or 0 if it has no signature of the log."""
        return found.timestamp if (found := self._signature(key)) else 0

    def _signature(self, key: bytes | None) -> Signature | None:
        """With no key, the first that has the form of a log's own."""
        digest = hashlib.sha256(
            self.origin + b"\n\5" + hashlib.sha256(key or b"").digest()
        ).digest()
        for each in self.signatures:
            length = int.from_bytes(each.value[2:4]) + 4
            is_framed = each.value[:1] == b"\4" and length == len(each.value)
            if is_framed and (key is None or each.key_id in (None, digest[:4])):
                return each
        return None


def signature_is_valid(key: bytes, signature: bytes, data: bytes, *, algorithm: int = 1) -> bool:
    """SHA-256 with RSA PKCS#1 v1.5 (algorithm 1) or with ECDSA (3)."""
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

    with suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
        public = serialization.load_der_public_key(key)
        if isinstance(public, ec.EllipticCurvePublicKey) and algorithm == 3:
            public.verify(signature, data, ec.ECDSA(hashes.SHA256()))
            return True
        if isinstance(public, rsa.RSAPublicKey) and algorithm == 1:
            public.verify(signature, data, padding.PKCS1v15(), hashes.SHA256())
            return True
    return False


class _SthReply(msgspec.Struct):
    tree_size: int
    sha256_root_hash: bytes = b""
    timestamp: int = 0
    tree_head_signature: bytes = b""


def parse_head(body: bytes) -> SignedTreeHead:
    """A reply to get-sth, or a checkpoint."""
    return parse_sth(body) if body.lstrip().startswith(b"{") else parse_checkpoint(body)


def parse_sth(body: bytes) -> SignedTreeHead:
    try:
        sth = msgspec.json.decode(body[:_MAX_BYTES], type=_SthReply)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Malformed("is not a signed tree head") from None
    signature = Signature(sth.timestamp % 2**64, sth.tree_head_signature)
    return SignedTreeHead(_checked(sth.tree_size), sth.sha256_root_hash, (signature,), body)


def parse_checkpoint(body: bytes) -> SignedTreeHead:
    lines = _CHECKPOINT.match(body)
    if lines is None or len(body) > _MAX_BYTES:
        raise Malformed("is not a checkpoint")
    signatures = []
    for name, text in _SIGNATURE_LINE.findall(body.partition(b"\n\n")[2]):
        with suppress(binascii.Error):
            data = base64.b64decode(text, validate=True)
            if name == lines[1]:
                signatures.append(Signature(int.from_bytes(data[4:12]), data[12:], data[:4]))
    root = base64.b64decode(lines[3])
    return SignedTreeHead(_checked(int(lines[2])), root, tuple(signatures), body, lines[1])


def _checked(size: int) -> int:
    if not 0 <= size <= _MAX_SIZE:
        raise Malformed(f"claims a tree of {size} entries")
    return size
