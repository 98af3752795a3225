"""Where a sink's ledger is."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ctingest._base.errors import Error
from ctingest._base.redaction import without_password
from ctingest._sink.ledger import Ledger, hashed
from ctingest.disk import remedy_for, state_folder

_FOLDER = ".ctingest"


def find_ledger(
    url: str, identity: str | Path | None, named: str | None, *, is_dry_run: bool = False
) -> Ledger:
    """The ledger for a sink's identity. It takes over any that was kept for the sink's URL.

    With no identity, the URL may mean something else in another folder, so each has its own ledger.
    A dry run reads the earlier ledger where it is.
    """
    # Without the password, so that changing it does not resend everything.
    url, scheme = without_password(url), url.partition(":")[0]
    if isinstance(identity, Path):
        identity = Path(os.path.realpath(identity))
    if named:
        path = Path(os.path.expanduser(named))
        if isinstance(identity, Path):  # relative, so that the two can be moved together
            identity = "//" + os.path.relpath(identity, os.path.realpath(path.parent))
        by_url = [Ledger.of(url, path)]
        ledger = Ledger.of(f"{scheme}:{identity}", path) if identity else by_url[0]
    elif isinstance(identity, Path):
        # By the file's name, so that the ledger still applies after its folder is moved.
        by_url = [_in_folder(url, Path(_FOLDER)), *_by_other_spellings(scheme, identity)]
        ledger = _in_folder(f"{scheme}:{identity.name}", _shortened(identity.parent) / _FOLDER)
    else:
        by_url = [_in_folder(url, Path(_FOLDER))]
        ledger = (
            _in_folder(f"{scheme}:{identity}", state_folder() / "ledgers")
            if identity
            else by_url[0]
        )
    for earlier in by_url:
        if earlier != ledger and os.path.exists(earlier.path):
            if not is_dry_run:
                _move(earlier, ledger)
            elif earlier.coverage_of_all_filters():
                return earlier
    return ledger


def _by_other_spellings(scheme: str, file: Path) -> Iterator[Ledger]:
    """The ledgers that the file would have by URL, in the working folder and in its own."""
    for folder in (Path.cwd(), file.parent):
        relative = os.path.relpath(file, folder)
        for spelling in (relative, f"./{relative}", file):
            yield _in_folder(f"{scheme}:{spelling}", _shortened(folder) / _FOLDER)


def _in_folder(identity: str, folder: Path) -> Ledger:
    kind = re.sub(r"\W", "", identity.partition(":")[0])[:20]
    return Ledger.of(identity, folder / f"{kind}-{hashed(identity)}.sqlite")


def _shortened(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def _move(earlier: Ledger, ledger: Ledger) -> None:
    """Each step can be repeated after a crash."""
    ledger.take_over(earlier)
    if earlier.path == ledger.path:
        return
    try:
        if earlier.metadata_folder.is_dir():
            shutil.copytree(earlier.metadata_folder, ledger.metadata_folder, dirs_exist_ok=True)
            shutil.rmtree(earlier.metadata_folder)
        earlier.path.unlink(missing_ok=True)
    except OSError as error:
        cause = f"cannot move the ledger {earlier.path} to {ledger.path}: {error}"
        raise Error(cause, remedy=remedy_for(error)) from error
