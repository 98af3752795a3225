"""`verify --deep`: decoding rebuilt leaves again, and comparing the result with the stored rows."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.batch.der_cursor import Mask, contents
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.x509.columns import VALUES
from ctingest_ct_source.commands.verify_leaves import as_mask
from ctingest_ct_source.decode.batch import decode, parse_entry
from ctingest_ct_source.model.chains import Chain
from ctingest_ct_source.model.entries import read_entry
from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.schema import schema_of

# The leaf does not give the first three, and it was rebuilt from the last.
_NOT_COMPARED = {"source_name", "source_url", "chain", "as_der"}
_NAME_COLUMNS = ("all_domains", "ip_addresses")
_NO_CHAIN = Chain((), None)


def agree_with_leaves(log: Log, rows: pa.RecordBatch, leaves: pa.BinaryArray) -> tuple[Mask, Mask]:
    """Whether each leaf gives the row's other columns, and whether it now gives more names."""
    schema = schema_of(set(rows.column_names) - _NOT_COMPARED)
    fresh = decode(log, _pages(rows, leaves), schema, quiet=True).rows
    # A log that speaks both protocols, or its archive, may have given either kind of link.
    other_links = replace(log, tiled=not log.tiled).links(np.asarray(rows["cert_index"]))
    agree, lacks_names = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    for name in schema.names:
        same = _equal(rows[name], fresh[name].combine_chunks().cast(rows[name].type))
        for row in np.flatnonzero(~same).tolist() if name in _NAME_COLUMNS else ():
            found = parse_entry(read_entry(leaves[row].as_py() or b"", b""))
            same[row] = rows[name][row].as_py() == VALUES[name](found.as_read_earlier())
            lacks_names[row] |= same[row]
        agree &= same | _equal(rows[name], other_links) if name == "cert_link" else same
    return agree, lacks_names


def _pages(rows: pa.RecordBatch, leaves: pa.BinaryArray) -> list[Page]:
    """A page for each run of consecutive indexes. A row with no leaf gets an empty one."""
    is_precert = as_mask(pc.and_(pc.equal(rows["update_type"], PRECERT), leaves.is_valid()))
    leaves, precertificates = leaves.fill_null(b""), pc.if_else(is_precert, rows["as_der"], b"")
    offsets, data = contents(pc.binary_join_element_wise(leaves, precertificates, b""))
    middles = offsets[:-1] + np.asarray(pc.binary_length(leaves), np.int64)
    entries = EntryBuffer(data.data, np.stack([offsets[:-1], middles, middles, offsets[1:]], 1))
    indexes = np.asarray(rows["cert_index"])
    ends = [0, *(np.flatnonzero(np.diff(indexes) != 1) + 1).tolist(), len(rows)]
    return [
        Page(int(indexes[start]), entries.part(start, stop), [_NO_CHAIN] * (stop - start))
        for start, stop in pairwise(ends)
    ]


def _equal(stored: pa.Array, expected: pa.Array) -> Mask:
    if not pa.types.is_list(stored.type):
        return as_mask(pc.equal(stored, expected))
    same = as_mask(pc.equal(stored.value_lengths(), expected.value_lengths()))
    stored, expected = stored.filter(same), expected.filter(same)
    differs = ~_equal(stored.flatten(), expected.flatten())
    same[np.flatnonzero(same)[np.asarray(stored.value_parent_indices())[differs]]] = False
    return same
