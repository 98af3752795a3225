"""Captured data, in the form that the loopback log serves."""

import base64
import json
import re

from ctingest_demo.certificates import LogEntry


def take(data, width):
    end = width + int.from_bytes(data[:width])
    return data[width:end], data[end:]


def entry_of(item):
    leaf, extra = base64.b64decode(item["leaf_input"]), base64.b64decode(item["extra_data"])
    precertificate, extra = take(extra, 3) if leaf[11] else (None, extra)
    framed, chain = take(extra, 3)[0], []
    while framed:
        issuer, framed = take(framed, 3)
        chain.append(issuer)
    return LogEntry(leaf, precertificate, tuple(chain))


def page_entries(real):
    """The entries of every captured get-entries reply."""
    documents = [json.loads(path.read_text()) for path in sorted(real.glob("rfc6962/**/*.json"))]
    return [entry_of(i) for d in documents for i in (d if isinstance(d, list) else d["entries"])]


def tile_entries(*paths):
    """The entries of data tiles, with no issuers."""
    entries = []
    for path in paths:
        data = path.read_bytes()
        while data:
            rest = take(take(data[42 if data[9] else 10 :], 3)[1], 2)[1]
            leaf = b"\0\0" + data[: len(data) - len(rest)]
            precertificate, rest = take(rest, 3) if data[9] else (None, rest)
            entries.append(LogEntry(leaf, precertificate, ()))
            data = take(rest, 2)[1]
    return entries


def certificates(real):
    found = []
    for path in [*sorted(real.glob("certs/*")), *sorted(real.glob("static/*/issuer/*"))]:
        blocks = re.findall(rb"-----BEGIN CERTIFICATE-----(.*?)-----END", path.read_bytes(), re.S)
        found += [base64.b64decode(block) for block in blocks] or [path.read_bytes()]
    return found
