"""Finding the rows that may lack a name which their entry has.

The decoder marks such a row in `all_domains`. Earlier releases did not, and their rows look like
any others. So a certificate that the table has is read again, and otherwise there are only signs.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from ctingest_certificates.batch.stored_names import reread_certificates, reread_chains
from ctingest_certificates.patterns.names import containing
from ctingest_certificates.patterns.terms import Term
from ctingest_certificates.x509.columns import UNREAD_NAMES
from ctingest_watch.certificate import Certificate, certificates_in

Mask = NDArray[np.bool_]

_REREADERS = {"as_der": reread_certificates, "chain": reread_chains}
# The tag of a DNS name and of an address, as a name shows them if it has swallowed the next one.
_STRAY_TAGS = (r"\x82", r"\x87")
# Earlier releases stopped at 65,536 names and addresses. Real certificates have far fewer.
_MANY_NAMES = 1 << 15
# From beyond the longest that any browser accepts for a server, to beyond the longest of a root.
_DAYS_OF_A_CA = range(826, 40 * 365)


@dataclass
class _Sign:
    """A `Term`."""

    column: str
    shows_in: Callable[[pa.Array], Mask]

    def __call__(self, values: pa.Array) -> Mask:
        return self.shows_in(values)


@dataclass(frozen=True)
class UnparsedRows:
    columns: Collection[str]
    """Those that the table has."""
    are_stored: bool
    """False for rows that come straight from the decoder."""

    @cached_property
    def terms(self) -> list[Term]:
        """A row that may lack a name matches one of these. `certificates_in` decides."""
        signs: dict[str, Callable[[pa.Array], Mask]] = {
            "not_after": _is_unread_time,
            "all_domains": _is_odd_list if self._goes_by_signs else _is_marked,
        }
        if self._goes_by_signs:
            signs["ip_addresses"] = _is_long
        terms: list[Term] = [_Sign(*each) for each in signs.items() if each[0] in self.columns]
        return terms + [_Sign(name, _mask_of(_REREADERS[name])) for name in self.reread_columns]

    @property
    def reread_columns(self) -> list[str]:
        return [name for name in _REREADERS if self.are_stored and name in self.columns]

    def certificates_in(self, rows: pa.Table) -> Iterator[Certificate]:
        """With every name that can be read, and with `lacks_names` set."""
        reread = [_REREADERS[name](rows[name].combine_chunks()) for name in self.reread_columns]
        for row, stored in enumerate(certificates_in(rows)):
            names, addresses = stored.all_domains, stored.ip_addresses
            lacks_names = UNREAD_NAMES in names or (self._goes_by_signs and self._has_sign(stored))
            for found in (each[row] for each in reread if row in each):
                lacks_names |= found.has_unread_names or not set(names) >= set(found.all_domains)
                names = list(dict.fromkeys([*names, *found.all_domains]))
                addresses = list(dict.fromkeys([*addresses, *found.alt_names.addresses]))
            names = [name for name in names if name != UNREAD_NAMES]
            yield replace(
                stored, all_domains=names, ip_addresses=addresses, lacks_names=lacks_names
            )

    @property
    def _goes_by_signs(self) -> bool:
        return self.are_stored and "as_der" not in self.columns

    def _has_sign(self, stored: Certificate) -> bool:
        names, addresses = stored.all_domains, stored.ip_addresses
        if names or addresses:
            has_stray_tag = any(tag in name for name in names for tag in _STRAY_TAGS)
            return has_stray_tag or max(len(names), len(addresses)) >= _MANY_NAMES
        if stored.not_after is None:  # the row may be one of which nothing was read
            return not stored.is_ca
        # A CA's own certificate has no name, and an old root does not say that it is a CA's.
        days = (stored.not_after - (stored.not_before or 0)) // 86_400
        is_innocent = stored.is_ca or days in _DAYS_OF_A_CA or stored.not_after < time.time()
        return "ip_addresses" in self.columns and not is_innocent


def _is_unread_time(times: pa.Array) -> Mask:
    return np.asarray(pc.equal(times, 0).fill_null(True))


def _is_marked(lists: pa.Array) -> Mask:
    return _has_text(lists, UNREAD_NAMES)


def _is_long(lists: pa.Array) -> Mask:
    return np.asarray(pc.greater_equal(pc.list_value_length(lists), _MANY_NAMES).fill_null(False))


def _is_odd_list(lists: pa.Array) -> Mask:
    is_empty = np.asarray(pc.equal(pc.list_value_length(lists), 0).fill_null(True))
    return np.asarray(is_empty | _is_long(lists) | _has_text(lists, UNREAD_NAMES, *_STRAY_TAGS))


def _has_text(lists: pa.Array, *texts: str) -> Mask:
    found, names = np.zeros(len(lists), bool), lists.flatten().cast(pa.string())
    for hits in (containing(names, text) for text in texts):
        if len(hits):
            found[np.asarray(pc.list_parent_indices(lists))[hits]] = True
    return found


def _mask_of(reread: Callable[[pa.Array], Mapping[int, object]]) -> Callable[[pa.Array], Mask]:
    return lambda values: np.isin(np.arange(len(values)), list(reread(values)))
