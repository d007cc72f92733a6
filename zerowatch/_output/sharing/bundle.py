"""A run as one zip file that is safe to publish. Whatever else is made for sharing is made from one."""

from __future__ import annotations

import contextlib
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._format.header import Header
from zerowatch._format.record import to_json
from zerowatch._output.sharing.anonymiser import Anonymiser
from zerowatch._read.files import bundle_refusal, read_bytes
from zerowatch._read.run import Run, find_runs


def _rewrite(anonymiser: Anonymiser, header: Header, file: str, data: bytes) -> bytes:
    """Empty for a file that is not named here."""
    if file == layout.HEADER_FILE:
        return json.dumps(to_json(header), indent=1).encode()
    if file == layout.EVENTS_FILE:
        return data[: -(-len(data.rstrip(b"\0")) // layout.EVENT.size) * layout.EVENT.size]
    if file in (*layout.SERIES_FILES, layout.FINGERPRINTS_FILE):
        return data
    if file == layout.NOTES_FILE:
        return anonymiser.lines(header, data).ljust(len(data), b"\0")
    if file in (layout.JOURNAL_FILE, layout.STATUS_FILE, layout.PAUSE_FILE, layout.COPY_FILE, *layout.SIDE_RINGS):
        return anonymiser.lines(header, data)
    if file in (layout.SIGTERM_FILE, layout.FATAL_FILE):
        return anonymiser.stack_dump(data.decode(errors="replace")).encode()
    if file == layout.FLIGHT_FILE:
        return anonymiser.flight_record(data.decode(errors="replace")).encode()
    return data if file == layout.EXIT_CODE_FILE and len(data) == 1 else b""


def write_bundle(run: Run, target: Path, keeps_all: bool = False, level: int | None = None) -> None:
    anonymiser = Anonymiser(run, keeps_all)
    level = level or (9 if run.world < 16 else 1)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as bundle:
        for number, process in enumerate((*run.processes, *run.launchers)):
            header = anonymiser.header(process)
            name = f"rank{process.rank}" if header.role == "rank" else f"launcher{number}"
            for file in (*layout.FILES, layout.COPY_FILE):
                if data := _rewrite(anonymiser, header, file, read_bytes(process.folder, file)):
                    bundle.writestr(f"{header.launch}/{name}/{file}", data)
        if refusal := bundle_refusal(bundle.infolist()):
            raise UnreadableInput(f"no bundle was written, because it could not be read again: it {refusal}")


def is_bundle_of(run: Run, path: Path) -> bool:
    """Any other run's bundle may be the only copy of it."""
    try:
        others = find_runs([path])
    except UnreadableInput:
        return False
    starts = {process.started for process in run.processes}
    return all(p.header.is_bundled and p.started in starts for other in others for p in other.processes)


@contextlib.contextmanager
def shared_copy(run: Run, keeps_all: bool = False) -> Iterator[Run]:
    """The run as its bundle shows it. Replacing words in a finished text instead would also hit the names of code."""
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(run, bundle := Path(folder, "run.zip"), keeps_all, level=1)
        yield find_runs([bundle])[-1]
