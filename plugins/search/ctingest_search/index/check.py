"""What `doctor` says of the index."""

import time

from ctingest import Bookmark, Check, Folder, Snapshot, counted
from ctingest.coverage import count_keys, from_lists, subtract
from ctingest_search.index.manifest import Manifest, read_manifest
from ctingest_search.index.parts import Damaged

# A follower indexes new rows within seconds, unless it is merging segments.
_LONGEST_DELAY = 600.0


def check_index(snapshot: Snapshot, folder: Folder, mend: str, *, is_followed: bool) -> Check:
    """Blocking code, which reads no segment. `mend` is the command that updates the index."""
    try:
        manifest = _read_whole_manifest(folder)
    except Damaged as error:
        return Check("index", False, f"it is damaged: {error}", f"run `{mend}`")
    if manifest is None:
        return Check("index", True, f"there is none, so searches scan; `{mend}` builds it")
    covered = manifest.unchanged_in(snapshot, from_lists(manifest.spans))
    if not (lacking := count_keys(subtract(snapshot.distinct_keys(), covered))):
        return Check("index", True, "it is up to date")
    detail = f"it lacks {counted(lacking, 'row')}, which searches have to scan"
    if not is_followed:
        return Check("index", False, detail, f"run `{mend}`, or start the follower")
    behind_since = snapshot.committed_at(Bookmark.parse(manifest.bookmark).version + 1)
    if behind_since and time.time() - behind_since < _LONGEST_DELAY:
        return Check("index", True, f"the follower is adding {counted(lacking, 'new row')}")
    return Check("index", False, detail, f"read the follower's warnings, or run `{mend}`")


def _read_whole_manifest(folder: Folder) -> Manifest | None:
    """A merge may delete the files of a manifest that was just read, and then it has changed."""
    while manifest := read_manifest(folder):
        sizes = folder.sizes()
        parts = (part for segment in manifest.segments for part in segment.files)
        if not (lost := [part.name for part in parts if sizes.get(part.name) != part.footer.stop]):
            break
        if read_manifest(folder) == manifest:
            raise Damaged(f"{lost[0]} is missing, or has changed")
    return manifest
