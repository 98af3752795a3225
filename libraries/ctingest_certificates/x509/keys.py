"""A public key's algorithm and size, from its SubjectPublicKeyInfo.

SubjectPublicKeyInfo  SEQUENCE { SEQUENCE { OID, parameters? }, BIT STRING }
an RSA key            SEQUENCE { modulus, exponent }, in that BIT STRING
"""

from ctingest_certificates.x509 import der

RSA = "rsa"

_ALGORITHMS = {
    "1.2.840.113549.1.1.1": (RSA, 0),
    "1.2.840.113549.1.1.10": (RSA, 0),
    "1.2.840.10045.2.1": ("ecdsa", 0),
    "1.2.840.10040.4.1": ("dsa", 0),
    "1.3.101.110": ("x25519", 256),
    "1.3.101.111": ("x448", 448),
    "1.3.101.112": ("ed25519", 256),
    "1.3.101.113": ("ed448", 448),
    "2.16.840.1.101.3.4.3.17": ("ml-dsa-44", 0),
    "2.16.840.1.101.3.4.3.18": ("ml-dsa-65", 0),
    "2.16.840.1.101.3.4.3.19": ("ml-dsa-87", 0),
}
_CURVES = {
    "1.2.840.10045.3.1.1": ("P-192", 192),
    "1.3.132.0.33": ("P-224", 224),
    "1.2.840.10045.3.1.7": ("P-256", 256),
    "1.3.132.0.34": ("P-384", 384),
    "1.3.132.0.35": ("P-521", 521),
    "1.3.132.0.10": ("secp256k1", 256),
    "1.3.36.3.3.2.8.1.1.7": ("brainpoolP256r1", 256),
    "1.3.36.3.3.2.8.1.1.11": ("brainpoolP384r1", 384),
    "1.3.36.3.3.2.8.1.1.13": ("brainpoolP512r1", 512),
    "1.2.156.10197.1.301": ("SM2", 256),
}


def read_key(content: bytes) -> tuple[str, int]:
    """The algorithm and the size in bits, which is 0 if it is not known."""
    name, bits = read_algorithm(der.first(content))
    if name == RSA:
        bits = _bit_length(der.first(der.first(_part(content, 1)[1:]), der.INTEGER))
    return name, bits


def read_algorithm(content: bytes) -> tuple[str, int]:
    """As `read_key`, from the AlgorithmIdentifier alone. That does not give an RSA key's size."""
    name, bits = _ALGORITHMS.get(der.dotted(der.first(content, der.OID)), ("unknown", 0))
    parameters = _part(content, 1)
    if name == "dsa":
        bits = _bit_length(der.first(parameters, der.INTEGER))
    elif name == "ecdsa":
        # A curve is named, or else is spelled out: SEQUENCE { version, SEQUENCE { OID, prime } }.
        _, bits = _CURVES.get(der.dotted(parameters), ("", 0))
        if der.first(parameters, der.INTEGER) == b"\1":
            bits = _bit_length(_part(_part(parameters, 1), 1))
    return name, bits


def curve_name(content: bytes) -> str | None:
    """Of an ECDSA key: its usual name, or else its OID, or "explicit" if it is spelled out."""
    parts = der.elements(algorithm := der.first(content))
    if read_algorithm(algorithm)[0] != "ecdsa" or len(parts) < 2:
        return None
    tag, parameters = parts[1]
    if tag != der.OID:
        return "explicit" if tag == der.SEQUENCE else None
    oid = der.dotted(parameters)
    return _CURVES[oid][0] if oid in _CURVES else oid


def _part(content: bytes, number: int) -> bytes:
    parts = der.elements(content)
    return parts[number][1] if number < len(parts) else b""


def _bit_length(number: bytes) -> int:
    return int.from_bytes(number).bit_length()
