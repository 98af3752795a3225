"""What the other built-in plugins use of this one. It is not part of the public API."""

from ctingest_ct_source.commands.show_positions import NotStored
from ctingest_ct_source.decode.stored_names import reread_certificates, reread_chains
from ctingest_ct_source.model.entries import PRECERT
from ctingest_ct_source.results import ShowResult
from ctingest_ct_source.x509.certificate import UNPARSED
from ctingest_ct_source.x509.certstream import leaf_fields
from ctingest_ct_source.x509.columns import UNREAD_NAMES

__all__ = [
    "PRECERT",
    "UNPARSED",
    "UNREAD_NAMES",
    "NotStored",
    "ShowResult",
    "leaf_fields",
    "reread_certificates",
    "reread_chains",
]
