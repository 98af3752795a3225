"""Turning one pattern, as people write it, into its one spelling, which is called its key.

A key is a name, `.domain`, `~domain`, a glob with `*`, an address or a range, the hex of a hash,
or `serial=HEX`. Text with no dot is a name too, since a common name can be anything. An exclusion's
key begins with `!`, so that of a name that begins so has a backslash first.
"""

import base64
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address, ip_network, summarize_address_range

from ctingest import UsageError, values
from ctingest_certificates.patterns.names import to_ascii, to_unicode, without_port
from ctingest_certificates.patterns.terms import Network

MAX_LENGTH = 512
LOOKALIKE, EXCLUDE, SERIAL = "~", "!", "serial="
SHORTEST_HASH = 16
"""The fewest hex digits that count as a serial number or a hash, and not as a word."""

FORMS = "write example.com, .example.com, *example* or 192.0.2.0/24"
_ESCAPE = re.compile(r"\\([,;@%#! -])")
LABELLED_HASH = re.compile(
    r"(?:(?P<kind>sha-?256|sha-?1|md5|spki|tbs)[ _]?(?:fingerprint|sha256)?|fingerprint|thumbprint"
    r"|id|(?P<serial>serial)(?:[ _]?number)?)\s*[:=]\s*(?:\d+ \((?=0x))?(?P<hex>.*?)\)?",
    re.I,
)
_WITH_LOOKALIKES = re.compile(r"~\*?\.|\.~")
_KEY_PIN = re.compile(r'(?:pin-sha256="?|sha256//?)([A-Za-z0-9+/]{43}=)"?')
_HEX_PAIRS = re.compile(r"[0-9a-f]{2}(?::[0-9a-f]{2})+|[0-9a-f]{2}(?:[ -][0-9a-f]{2}){3,}", re.I)
_DIGITS_OF = {"sha256": 64, "spki": 64, "tbs": 64, "sha1": 40}
_NEGATIVE_SERIAL = re.compile(r"-((?:[0-9a-f]{2}:?){4,})", re.I)
_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*|\*)://(?:[^/?#@]*@)?([^/?#]+).*", re.I)
_HOST_AND_PATH = re.compile(r"([\w.*%-]+\.[\w:*-]+)/(.*)")
_RANGE = re.compile(r"([0-9.]+|[0-9a-f]*:[0-9a-f:.]*)/[0-9.]+", re.I)
_FROM_TO = re.compile(r"((?:\d+\.){3}|[0-9a-f]*:[0-9a-f:]*:)([0-9a-f]+)-([0-9a-f.:]+)", re.I)
_STARRED_ADDRESS = re.compile(
    r"((?:\d{1,3}\.){2,3}|\d{1,3}\.(?=.\..\.))[*x](?:\.[*x]){,2}(/\d+)?", re.I
)
# The only punctuation that IDNA allows, besides the hyphen and the dot.
_PUNCTUATION = "\u00b7\u0375\u05f3\u05f4\u30fb"
_HOST = re.compile(r"\.?(?:(?:[a-z0-9_-]+|\?)\.)*[a-z0-9_-]+")
_REGULAR_EXPRESSION = re.compile(r"\\[^x]|[\^$|(){}\[\]]|[^.]\?|\?[^.]")


def keys_of(text: str) -> list[str]:
    """The key of a pattern, or several, as for the range 192.0.2.1-9. Raises `UsageError`."""
    text = text.strip()
    check_length(text)
    if text.startswith(EXCLUDE):
        return _exclusion_keys(text)
    if _ESCAPE.search(text):
        return [re.sub("^!", r"\\!", to_unicode(_ESCAPE.sub(r"\1", text)))]
    if key := hash_key(text):
        return [key]
    if ends := _FROM_TO.fullmatch(text):
        with suppress(ValueError, TypeError):
            first = ip_address(ends[1] + ends[2])
            last = ip_address(ends[3] if network_of(ends[3]) else ends[1] + ends[3])
            return list(map(str, summarize_address_range(first, last)))
        raise _refusal(text, "a range of addresses", "write one such as 192.0.2.0/24")
    if both := _WITH_LOOKALIKES.match(text):
        key = _lookalike_key(LOOKALIKE + text[both.end() :])
        return [f".{key[1:]}", key]
    if text.startswith(LOOKALIKE):
        return [_lookalike_key(text)]
    return [_host_key(text)]


def name_in(key: str) -> str:
    """A key that is no exclusion, as `NamePatterns` takes it."""
    return key[1:] if key.startswith(f"\\{EXCLUDE}") else key


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        cause = f"{text[:80]!r}... is not a pattern, which has at most {MAX_LENGTH} characters"
        raise UsageError(cause, remedy="put each on its own line, or commas between them")


def hash_key(text: str) -> str | None:
    """The key of a fingerprint or a serial number. None for any other text."""
    if pin := _KEY_PIN.fullmatch(text):
        return base64.b64decode(pin[1]).hex()
    if labelled := LABELLED_HASH.fullmatch(text):
        return _labelled_hash_key(labelled)
    if _NEGATIVE_SERIAL.fullmatch(text):
        return hash_key(SERIAL + text)
    is_in_pairs = bool(_HEX_PAIRS.fullmatch(text))
    text = text.replace("-", ":") if is_in_pairs else text
    digits = hex_digits(text)
    if not digits or (network_of(text) and not is_in_pairs):
        return None
    # Eight pairs are an IPv6 address too, but nobody writes one so.
    is_short = len(digits) <= SHORTEST_HASH and (is_in_pairs or text.lower().startswith("0x"))
    # DER puts a zero byte before a serial number whose first bit is set.
    if is_short or (len(digits) == 42 and digits.startswith("00")):
        return SERIAL + digits
    if len(digits) > 40 and len(digits) != 64:
        remedy = "give all 64 of a SHA-256, or write serial= before a serial number"
        raise UsageError(f"{text[:20]}... has {len(digits)} hex digits", remedy=remedy)
    return text.lower() if len(digits) >= SHORTEST_HASH else None


def network_of(text: str) -> Network | None:
    if ":" in text or text[-1:].isdigit():  # which spares most names a slow failure
        with suppress(ValueError):
            return ip_network(text, strict=False)
    return None


def hex_digits(text: str) -> str:
    with suppress(ValueError):
        return values.hexadecimal(text)
    return ""


def is_hash(key: str) -> bool:
    return key.startswith(SERIAL) or (len(hex_digits(key)) >= SHORTEST_HASH and not network_of(key))


def is_bare_word(key: str) -> bool:
    """Whether it is a name with no dot, which its writer may have meant as part of a name."""
    return not (re.search(r"[.*]|^!", key) or is_hash(key) or network_of(key))


def bare_word_hint(keys: Iterable[str]) -> str | None:
    """For a filter whose writer sees no results, and so no sign that it matches nothing."""
    word = next(filter(is_bare_word, keys), None)
    return (
        word and f"{word[:80]!r} is taken as a whole name; for a part of one, write *{word[:80]}*"
    )


def is_host(key: str) -> bool:
    """Whether it is one name with a dot, to which `.` can be added for its subdomains."""
    return bool(re.fullmatch(r"[^.*~!][^*]*\.[^*]+", key)) and not network_of(key)


def _labelled_hash_key(labelled: re.Match[str]) -> str:
    digits, kind = hex_digits(labelled["hex"]), (labelled["kind"] or "").lower().replace("-", "")
    if kind == "md5":
        raise UsageError("MD5 fingerprints are not stored", remedy="give the SHA-256 or the SHA-1")
    if labelled["serial"] and (signed := re.fullmatch(r"-\s?([0-9A-Fa-f:]+)", labelled["hex"])):
        # The table has a negative number as DER has it, in two's complement.
        number = -int(hex_digits(signed[1]) or "0", 16)
        return SERIAL + number.to_bytes((~number).bit_length() // 8 + 1, signed=True).hex()
    if digits and labelled["serial"]:
        return SERIAL + digits
    if len(digits) not in ([_DIGITS_OF[kind]] if kind else _DIGITS_OF.values()):
        wanted = (
            "hex digits" if labelled["serial"] else f"all {_DIGITS_OF.get(kind, 64)} hex digits"
        )
        raise _refusal(labelled[0], "a whole hash or serial number", f"give {wanted}")
    return digits


def _exclusion_keys(text: str) -> list[str]:
    pattern = text.removeprefix(EXCLUDE).strip()
    keys = keys_of(pattern) if pattern and not pattern.startswith(EXCLUDE) else []
    if not keys or any(is_hash(key) or key.startswith(LOOKALIKE) for key in keys):
        raise _refusal(text, "an exclusion of names or addresses", "write it as in !.example.com")
    if is_bare_word(keys[0]):
        raise _refusal(text, "a name", f"write !*{keys[0][:80]}* for every name that has it")
    return [EXCLUDE + key for key in keys]


def _lookalike_key(text: str) -> str:
    word = text.removeprefix(LOOKALIKE).strip()
    domain = _host_key(word).removeprefix("*").removeprefix(".") if word.strip(".") else ""
    if not is_host(domain):
        hint = f", or *{domain}* for any name that has it" if re.fullmatch(r"\w+", domain) else ""
        raise _refusal(text, "a domain", f"write it as in ~example.com{hint}")
    return LOOKALIKE + domain


def _host_in(text: str) -> str:
    """The name, glob, address or range, without a scheme, a port or a path."""
    name = text
    if starred := _STARRED_ADDRESS.fullmatch(name.replace("%", "*")):
        known = starred[1].count(".")
        name = starred[1] + ".".join("0" * (4 - known)) + (starred[2] or f"/{8 * known}")
    if _RANGE.fullmatch(name):
        if not network_of(name):
            remedy = "write one such as 192.0.2.0/24 or 2001:db8::/32"
            raise _refusal(text, "a range of addresses", remedy)
    elif url := _URL.fullmatch(name):
        name = url[1]
    elif url := _HOST_AND_PATH.fullmatch(name):
        _check_path(text, name := url[1], url[2])
    if bracketed := re.fullmatch(r"\[([0-9A-Fa-f:.]+)\](:[0-9]+)?", name):
        name = bracketed[1]
    name = without_port(name.removesuffix(":*")) if "." in name else name
    return re.sub(r"^%(25)?\.", ".", name).replace("%", "*")


def _host_key(text: str) -> str:
    name = _host_in(text)
    if " " not in name and not name.isascii():
        import idna  # Few patterns need it, and it is slow to import.

        try:
            name = idna.uts46_remap(name, std3_rules=False)
        except idna.IDNAError:
            remedy = "remove the character that no name can have, and in a URL write * for %"
            raise _refusal(text, "a name", remedy) from None
    if not name.isprintable() or not name.strip(". "):
        raise _refusal(text, "a pattern", FORMS)
    key = to_unicode(name)
    if not network_of(key):
        _check_name(text, key)
    return key


def _check_path(text: str, host: str, path: str) -> None:
    """`a.com/b.com` and `corp.com/.net` are several names, and no URL."""
    from ctingest_certificates.patterns.lookalikes.brands import is_top_level_domain

    for _, dot, ending in (part.lower().rpartition(".") for part in path.split("/")):
        if dot and (host.lower().endswith(f".{ending}") or is_top_level_domain(ending)):
            remedy = "put commas between whole names, or https:// before a URL"
            raise UsageError(f"{text[:80]!r} may be several names, or a URL", remedy=remedy)


def _check_name(text: str, key: str) -> None:
    """Refuse what no well-formed certificate has, and what was most likely meant otherwise."""
    if key.lstrip(".*").startswith(EXCLUDE):
        raise _refusal(text, "a name", "to exclude names, put the ! first, as in !.example.com")
    if "*" in key and _REGULAR_EXPRESSION.search(key):
        raise _refusal(text, "a glob", "write * for any characters, and no regular expression")
    if re.fullmatch(r"[0-9a-f]+:[0-9a-f:]*:[*:]+", key):
        raise _refusal(text, "a range of addresses", "write one such as 2001:db8::/32")
    if " " in key:
        return
    odd = (c for c in key if not c.isascii() and c not in _PUNCTUATION)
    if "." in key and (mark := next((c for c in odd if unicodedata.category(c)[0] == "P"), None)):
        raise _refusal(text, "a name", f"write it without the {mark}")
    if "*" not in key:
        _check_exact_name(text, key)


def _check_exact_name(text: str, key: str) -> None:
    if re.fullmatch(r"[0-9.]*\.[0-9./]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:./]*", key):
        raise _refusal(text, "an IP address", "write one such as 192.0.2.7 or 2001:db8::53")
    if email := re.fullmatch(r".+@([^@]+\.[^@]+)", key):
        cause = f"{text[:80]!r} is an e-mail address"
        raise UsageError(cause, remedy=f"write {email[1]}, or .{email[1]} with its subdomains")
    if key.startswith(("-", "@")):
        raise _refusal(text, "a name", f"write {key.lstrip('-@') or 'one'} without the {key[0]}")
    if "\\x" not in key and ("." in key or "\\" in key) and not _HOST.fullmatch(to_ascii(key)):
        raise _refusal(text, "a name", FORMS)


def _refusal(text: str, what: str, remedy: str) -> UsageError:
    return UsageError(f"{text[:80]!r} is not {what}", remedy=remedy)
