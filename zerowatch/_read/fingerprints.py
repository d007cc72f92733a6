"""The fingerprints that a rehearsal has added to its recording."""

from __future__ import annotations

from zerowatch._format import fingerprints, layout
from zerowatch._format.fingerprints import Condition, Fingerprints
from zerowatch._read.files import Folder, read_bytes


def read_fingerprints(folder: Folder) -> dict[Condition, Fingerprints]:
    """Empty if there are none, or if any is damaged."""
    try:
        return fingerprints.decode(read_bytes(folder, layout.FINGERPRINTS_FILE).splitlines())
    except ValueError:
        return {}
