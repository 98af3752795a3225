"""Telling which rows are one certificate."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from ctingest.jobs import Job
from ctingest_certificates.patterns.terms import plain_hex, rows_with
from ctingest_certificates.x509.columns import UNREAD_NAMES

TBS, FINGERPRINT = "tbs_sha256", "sha256"
_SERIAL = "serial_number"


@dataclass(frozen=True)
class Identity:
    hash_column: str
    """The TBS hash, which a precertificate shares with its final form, or else the fingerprint."""
    lookup_column: str
    """What a certificate's entries are found by. A serial number need not be computed."""

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """None if the table has no hash. Other columns can be equal in two certificates."""
        for column in (TBS, FINGERPRINT):
            if job.recipe_for(column):
                return cls(column, _SERIAL if _SERIAL in job.sink.columns.names else column)
        return None

    def lookup_values(self, rows: pa.Table) -> pa.Array:
        """Without the differences in how programs write hex. A missing value is empty."""
        values = plain_hex(self.lookup_column, rows[self.lookup_column])
        return pa.array(values, pa.string())

    def certificates(self, rows: pa.Table) -> pa.ChunkedArray:
        """The hash of each row's certificate, or for an unparsed row its own key."""
        hashes = rows[self.hash_column].cast(pa.string())
        # If part of a certificate was not read, another that differs only there has the same hash.
        is_parsed = pc.not_equal(hashes, "")
        if "not_after" in rows.column_names:
            is_parsed = pc.and_(is_parsed, pc.not_equal(rows["not_after"], 0))
        if "all_domains" in rows.column_names:
            names = rows["all_domains"].combine_chunks()
            marks = pc.indices_nonzero(pc.equal(names.flatten(), UNREAD_NAMES))
            is_parsed = pc.and_(is_parsed, ~rows_with(names, marks))
        indexes = rows["cert_index"].cast(pa.string())
        keys = pc.binary_join_element_wise(rows["source_url"], indexes, " ")
        return pc.if_else(is_parsed.fill_null(False), hashes, keys)
