"""A name's skeleton: one spelling for all the names that look alike (Unicode's UTS 39)."""

import unicodedata
from functools import cache

from confusable_homoglyphs.confusables import confusables_data

_ASCII_CONFUSABLES = {"0": "o", "1": "l", "i": "l", "m": "rn", "w": "vv", "d": "cl"}


def skeleton(text: str) -> str:
    """For text in lower case, with no punycode."""
    if not text.isascii():
        text = "".join(map(_folded, text))
    for character, replacement in _ASCII_CONFUSABLES.items():
        text = text.replace(character, replacement)
    return text


@cache
def _folded(character: str) -> str:
    return "".join(map(_as_ascii, _without_accents(character)))


def _without_accents(text: str) -> str:
    parts = unicodedata.normalize("NFKD", text)
    return "".join(c for c in parts if unicodedata.category(c) not in ("Mn", "Cf"))


def _as_ascii(character: str) -> str:
    """The ASCII that it, or else its capital, is confused with. If there is none, itself."""
    if character.isascii():
        return character
    for form in (character, character.upper()):
        for other in confusables_data.get(form, ()):
            text = _without_accents(other["c"]).lower()
            if text.isascii() and (text.isalnum() or text == "-"):
                return text
    return character
