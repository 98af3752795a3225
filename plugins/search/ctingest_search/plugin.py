"""The `search` plugin."""

import logging
from functools import partial

import ctingest
from ctingest import Option, values

_SHOW_FORMATS = ("text", "json", "pem", "der")
# For each flag: how many digits its value has, and the labels that can stand before them.
_HASHES = {
    "sha256": (64, ("sha256", "fingerprint")),
    "sha1": (40, ("sha1", "fingerprint")),
    "serial": (None, ("serial",)),
    "spki": (64, ("spki", "sha256")),
}


def _hash(kind: str, text: str) -> str:
    """Hex, which may have a label, as in a pattern, if the label is for this kind of value."""
    from ctingest_certificates.patterns.keys import LABELLED_HASH, SERIAL, hash_key, hex_digits

    digits, labels = _HASHES[kind]
    if kind == "serial" and text.startswith("-"):
        text = SERIAL + text
    if not hex_digits(text) and (key := hash_key(text)):
        labelled = LABELLED_HASH.fullmatch(text)
        # The only other form is a key's pin.
        label = (labelled["kind"] or labelled["serial"] or "fingerprint") if labelled else "spki"
        if label.lower().replace("-", "") not in labels:
            raise ValueError("a value of its own kind, or give this one as a pattern")
        text = key.removeprefix(SERIAL)
    return values.hexadecimal(text, digits)


def _hex_option(name: str, what: str) -> Option:
    return Option(
        name,
        f"only certificates with {what}; repeatable",
        "HEX",
        partial(_hash, name),
        repeatable=True,
        variable_separator=",",
        topic="finding",
    )


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    syntax = (
        "a name, where .example.com includes its subdomains and * matches any characters; an IP "
        "address or range; a hash; or @FILE or - for a list of them"
    )
    formats = ("table", "json", "jsonl", "csv", "names", "pem")
    return [
        Option(
            "match",
            "send a --sink only the entries that match, as in search; repeatable",
            "PATTERN",
            topic="thinning",
            separator=",",
        ),
        Option(
            "pattern",
            syntax,
            "PATTERN",
            topic="searching",
            is_argument=True,
            separator=",",
            is_required=False,
        ),
        _hex_option("sha256", "this SHA-256 fingerprint"),
        _hex_option("sha1", "this SHA-1 fingerprint"),
        _hex_option("serial", "this serial number"),
        _hex_option("spki", "a public key of this SHA-256"),
        Option(
            "no-index",
            "scan the table, even if it has an index",
            topic="finding",
        ),
        Option(
            "added-by",
            "leave out the rows that were added after this version of the table",
            "VERSION",
            values.index,
            topic="finding",
            is_flag_only=True,
        ),
        Option(
            "details",
            "in JSON, also give subject_aggregated, fingerprint, is_ca and source_name; with "
            "--new-since, first_seen and last_seen",
            topic="finding",
        ),
        Option(
            "new-since",
            "list only the names that the table has from no earlier time",
            "DATE|30d",
            values.moment,
            topic="finding",
        ),
        Option("drop", "delete the index", topic="indexing", is_flag_only=True),
        Option(
            "unique",
            "show a certificate once, without its copies and its precertificate, as the table "
            "does by default",
            topic="searching",
            group="unique",
        ),
        Option(
            "entries",
            "show each log entry, as the other formats do by default",
            topic="finding",
            group="unique",
        ),
        Option(
            "issuer",
            "only certificates whose issuer's name contains TEXT, or is printed as TEXT",
            "TEXT",
            topic="searching",
        ),
        Option(
            "until",
            "only entries that were logged before this time",
            "DATE|30d",
            values.moment,
            topic="searching",
        ),
        Option("unexpired", "only certificates that have not expired", topic="searching"),
        Option("limit", "show only the first N results", "N", values.index, topic="searching"),
        Option(
            "format",
            "the output format",
            "|".join(formats),
            default="table",
            choices=formats,
            topic="searching",
        ),
        Option(
            "fingerprint",
            "the certificate's SHA-256 or SHA-1, also as OpenSSL prints it, or an alert's id",
            "HASH",
            topic="showing",
            is_argument=True,
            separator=" ",
            is_required=False,
            is_flag_only=True,
        ),
        Option(
            "index",
            "instead, the certificate at this index of the --log",
            "N",
            values.index,
            topic="showing",
        ),
        Option(
            "format",
            "the output format",
            "|".join(_SHOW_FORMATS),
            default="text",
            choices=_SHOW_FORMATS,
            topic="showing",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    topics = (
        "searching",
        "finding",
        "--since",
        "versions",
        "--retry-for",
        "logs",
        "storage",
        "staging",
    )
    return [
        ctingest.Command(
            "search",
            "Find certificates by name, address or hash",
            "ctingest_search.command",
            topics,
            ("--ledger",),
        ),
        ctingest.Command(
            "show",
            "Show one certificate in full, and the entries that hold it",
            "ctingest_search.show.command",
            ("showing", "logs", "storage", "staging", "--log-list", "fetching"),
            hidden=("--ledger",),
        ),
        ctingest.Command(
            "index",
            "Build the index that makes searches quick, or bring it up to date",
            "ctingest_search.index.command",
            ("indexing", "storage", "--retry-for"),
            ("--ledger",),
        ),
    ]


@ctingest.hookimpl
def ctingest_consumers(command: str) -> list[ctingest.Consumer]:
    if command not in ("follow", "optimize"):
        return []
    from ctingest_search.index.command import IndexConsumer

    return [IndexConsumer(incremental=command == "follow")]


@ctingest.hookimpl
def ctingest_filter(settings: ctingest.Settings) -> ctingest.Filter | None:
    if settings["match"] is None:
        return None
    from ctingest_certificates.patterns.keys import bare_word_hint
    from ctingest_certificates.patterns.pattern import Pattern

    pattern = Pattern(settings["match"])
    if settings["sink"] and (hint := bare_word_hint(pattern.keys)):
        logging.getLogger("ctingest.search").warning("in --match, %s", hint)
    return pattern
