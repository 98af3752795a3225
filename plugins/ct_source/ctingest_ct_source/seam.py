"""What the other built-in plugins use of this one. It is not part of the public API."""

from ctingest_ct_source.commands.show_positions import NotStored
from ctingest_ct_source.model.entries import PRECERT
from ctingest_ct_source.results import ShowResult
from ctingest_ct_source.x509.certificate import UNPARSED
from ctingest_ct_source.x509.certstream import leaf_fields

__all__ = ["PRECERT", "UNPARSED", "NotStored", "ShowResult", "leaf_fields"]
