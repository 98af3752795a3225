"""The small records that are kept in a sink's metadata store. All of this is blocking code."""

from ctingest.notes.cutoffs import Cutoff
from ctingest.notes.following import End, Selected, Start, is_followed, read_ends, read_starts
from ctingest.notes.lineage import set_lineages
from ctingest.notes.records import Record
from ctingest.notes.repairs import Incomplete, Replaced
from ctingest.notes.replicas import ReplicaRecord, ReplicaRegistry, ReplicaScope, replica_id

__all__ = [
    "FOLDERS_OF_EACH_LOG",
    "FOLDERS_OF_THE_TABLE",
    "Cutoff",
    "Record",
    "Replaced",
    "ReplicaRecord",
    "ReplicaRegistry",
    "ReplicaScope",
    "Start",
    "is_followed",
    "read_ends",
    "read_starts",
    "replica_id",
    "set_lineages",
]

FOLDERS_OF_EACH_LOG = (Cutoff.FOLDER, End.FOLDER, Incomplete.FOLDER)
"""What a whole copy of a log needs. A file's name starts with the short hash of the log's URL."""
FOLDERS_OF_THE_TABLE = (Selected.FOLDER, Replaced.FOLDER)
"""What a whole copy of a table needs besides."""
