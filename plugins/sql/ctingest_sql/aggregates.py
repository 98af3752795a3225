"""The SQL of the views `certificates` and `names`, which aggregate the rows of `ct`.

Both pick one row of each window, because DuckDB sorts a window's rows on disk, whereas GROUP BY
runs out of memory on tens of millions of rows. A log is sorted as a hash, since shorter rows let
larger tables fit.

Derived columns are cast, because another program may store its own under the same names.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ctingest_certificates.columns import X509
from ctingest_certificates.x509.columns import UNREAD_NAMES

IDENTITY = "_certificate"
"""The column that both views group by: the TBS hash, or for an unparsed row a value of its own."""

_OF_ENTRIES = ("cert_index", "source_url", "source_name", "cert_link", "seen", "seen_date")
_VALIDITY = ("not_before", "not_after")
_TOTALS = {
    "first_seen": "min(seen)",
    "last_seen": "max(seen)",
    "entries": "count(*)",
    # Another program may spell a log's URL in another way.
    "logs": "count(DISTINCT hash(lower(rtrim(source_url, '/'))))",
}
# If part of a certificate was not read, another that differs only there may have the same hash.
_IS_PARSED = f"""
    tbs_sha256::VARCHAR <> '' AND not_after <> 0
    AND all_domains[-1] IS DISTINCT FROM '{UNREAD_NAMES}'
"""
_IDENTIFIED = f"""
    SELECT if({_IS_PARSED}, tbs_sha256::VARCHAR, (row_number() OVER ())::VARCHAR) AS {IDENTITY}, *
    FROM ct
"""
_WHOLE_PARTITION = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
_BOTH_NEED = ("tbs_sha256", "all_domains", "not_after", "seen")


@dataclass(frozen=True)
class Aggregate:
    needs: Sequence[str]
    """The stored or derived columns without which it cannot be given."""
    query: Callable[[Sequence[str]], str]
    """Receives the columns of `ct`."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _certificates(columns: Sequence[str]) -> str:
    described = [name for name in columns if name.lower() not in (*_OF_ENTRIES, *_TOTALS)]
    values = [f"{_time(n)} AS {n}" if n in _VALIDITY else quoted(n) for n in described]
    values += (f"{total} OVER copies AS {name}" for name, total in _TOTALS.items())
    preference = f"update_type IS DISTINCT FROM '{X509}', seen, hash(source_url), cert_index"
    # DuckDB would turn `row_number() = 1` into an aggregate, which it cannot move to disk.
    return f"""
        SELECT {", ".join(values)} FROM ({_IDENTIFIED})
        WINDOW copies AS (PARTITION BY {IDENTITY} ORDER BY {preference} {_WHOLE_PARTITION})
        QUALIFY lag(false, 1, true) OVER copies
    """


def _names(columns: Sequence[str]) -> str:
    """It keeps a name's last row, whose rank is the number of its certificates."""
    return f"""
        SELECT name, min(seen) OVER uses AS first_seen, max(seen) OVER uses AS last_seen,
            dense_rank() OVER uses AS certificates, max(expiry) OVER uses AS not_after
        FROM (
            SELECT lower(unnest(list_concat(all_domains, ip_addresses::VARCHAR[]))) AS name,
                seen, {IDENTITY}, {_time("not_after")} AS expiry
            FROM ({_IDENTIFIED})
        )
        WHERE name NOT IN ('', '{UNREAD_NAMES}')
        WINDOW uses AS (PARTITION BY name ORDER BY {IDENTITY} {_WHOLE_PARTITION})
        QUALIFY lead(false, 1, true) OVER uses
    """


def _time(column: str) -> str:
    """A date that could not be read is stored as 0, and another program's may be out of range."""
    return f"try(to_timestamp(nullif({column}, 0)))"


AGGREGATES = {
    "certificates": Aggregate((*_BOTH_NEED, "update_type"), _certificates),
    "names": Aggregate((*_BOTH_NEED, "ip_addresses"), _names),
}
