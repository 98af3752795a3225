"""Reading the names of stored certificates again, since earlier releases passed over some.

Each function gives the rows that may lack a name, by their position, with what is read of them now.
"""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.batch.der_cursor import DerCursor
from ctingest_certificates.batch.fields import Certificates
from ctingest_certificates.x509.certificate import Certificate, read_certificate, read_tbs
from ctingest_certificates.x509.logged_tbs import UNREADABLE


def reread_certificates(as_der: pa.Array) -> dict[int, Certificate]:
    """Another program's table may have no bytes for a row, which says nothing of its names."""
    values = as_der.cast(pa.binary()).fill_null(b"")
    cursor, is_tbs_only = DerCursor.of(values), np.zeros(len(values), bool)
    batch = Certificates(
        cursor, cursor.rows, is_tbs_only, lambda row: read_certificate(values[row].as_py())
    )
    doubtful = batch.with_doubtful_names().items()
    return _read_in_part({row: found for row, found in doubtful if values[row].as_py()})


def reread_chains(chains: pa.Array) -> dict[int, Certificate]:
    """If a precertificate is not the one that the tree covers, `chain` has the one that is."""
    objects, found = pc.list_flatten(chains), {}
    has_hints = pc.ends_with(objects, '"}}')
    rows, objects = pc.list_parent_indices(chains).filter(has_hints), objects.filter(has_hints)
    has_tbs = pc.match_substring(objects, '"tbs":')
    for row, text in zip(rows.filter(has_tbs), objects.filter(has_tbs), strict=True):
        with suppress(*UNREADABLE):
            found[row.as_py()] = read_tbs(base64.b64decode(json.loads(text.as_py())["leaf"]["tbs"]))
    return _read_in_part(found)


def _read_in_part(certificates: Mapping[int, Certificate]) -> dict[int, Certificate]:
    return {
        row: found
        for row, found in certificates.items()
        if found.has_unread_names or found.alt_names != found.as_read_earlier().alt_names
    }
