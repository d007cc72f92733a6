"""Reads which process wrote a folder."""

from __future__ import annotations

import json

from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._format.header import Header
from zerowatch._format.record import from_json
from zerowatch._read.files import Folder, read_bytes

_LONGEST_HEADER = 1 << 16


def _is_sound(header: Header) -> bool:
    """`process.json` has no checksum, so damage can leave it valid JSON."""
    has_texts = all(isinstance(text, str) for text in (header.role, header.run, header.launch, header.host))
    has_numbers = all(isinstance(number, int) for number in (header.rank, header.world, header.pid))
    return has_texts and has_numbers and isinstance(header.started, float) and 0 < header.world < 1 << 20


def _parse(folder: Folder, text: bytes) -> Header | None:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    # A later format need not have today's fields, so its number is read before any of them.
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int):
        return None
    if version > layout.VERSION:
        raise UnreadableInput(
            f"{folder} is in recording format {version}, which is newer than this zerowatch can read "
            f"(up to {layout.VERSION}). Upgrade zerowatch."
        )
    try:
        header = from_json(Header, data)
    except TypeError:
        return None
    return header if _is_sound(header) else None


def read_header(folder: Folder) -> Header | None:
    """The journal's first line has a checksum, so it is believed before `process.json`. None if both are lost."""
    first_line = layout.split_line(read_bytes(folder, layout.JOURNAL_FILE, _LONGEST_HEADER).partition(b"\n")[0])
    from_journal = _parse(folder, first_line[2]) if first_line else None
    from_file = _parse(folder, read_bytes(folder, layout.HEADER_FILE))
    return from_journal or from_file
