"""A run as one zip file that is safe to publish. Whatever else is made for sharing is made from one."""

from __future__ import annotations

import contextlib
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from zerowatch._recording import format as fmt
from zerowatch._recording.files import read_bytes
from zerowatch._recording.run import Run, find_runs
from zerowatch._report.anonymiser import FREE_TEXT_KEYS, Anonymiser

_KEYS = [b'"%b"' % key.encode() for key in FREE_TEXT_KEYS]


def _lines(anonymiser: Anonymiser, header: fmt.Facts, data: bytes) -> bytes:
    rewritten = []
    for line in data.rstrip(b"\0").split(b"\n"):
        if parts := fmt.split_line(line.lstrip(b"\0")):
            number, kind, text = parts
            if kind == b"wandb":  # it names the user's account; the line stays, so that no note seems lost
                line = fmt.encode_line(number, "removed", {})
            elif kind == b"process":
                line = fmt.encode_line(number, "process", header)
            elif kind != b"engine" and any(key in text for key in _KEYS):  # a config has been through an allow-list
                line = fmt.encode_line(number, kind.decode(), anonymiser.facts(json.loads(text)))
            rewritten.append(line.strip(b"\0\n") + b"\n")
        elif line:
            rewritten.append(b"damaged\n")
    return b"".join(rewritten)


def _rewrite(anonymiser: Anonymiser, header: fmt.Facts, file: str, data: bytes) -> bytes:
    if file == fmt.HEADER_FILE:
        return json.dumps(header, indent=1).encode()
    if file == fmt.EVENTS_FILE:
        return data[: -(-len(data.rstrip(b"\0")) // fmt.EVENT.size) * fmt.EVENT.size]
    if file == fmt.NOTES_FILE:
        return _lines(anonymiser, header, data).ljust(len(data), b"\0")
    if file in (fmt.JOURNAL_FILE, fmt.STATUS_FILE, fmt.COPY_FILE):
        return _lines(anonymiser, header, data)
    if file in (fmt.SIGTERM_FILE, fmt.FATAL_FILE):
        return anonymiser.stack_dump(data.decode(errors="replace")).encode()
    if file == fmt.FLIGHT_FILE:
        return anonymiser.flight_record(data.decode(errors="replace")).encode()
    return data if file == fmt.EXIT_CODE_FILE and len(data) == 1 else b""


def write_bundle(run: Run, target: Path, keeps_all: bool = False, level: int | None = None) -> None:
    anonymiser = Anonymiser(run, keeps_all)
    level = level or (9 if run.world < 16 else 1)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as bundle:
        for number, process in enumerate((*run.processes, *run.launchers)):
            header = anonymiser.header(process)
            name = f"rank{process.rank}" if header["role"] == "rank" else f"launcher{number}"
            for file in (*fmt.FILES, fmt.COPY_FILE):
                if data := _rewrite(anonymiser, header, file, read_bytes(process.folder, file)):
                    bundle.writestr(f"{header['launch']}/{name}/{file}", data)


@contextlib.contextmanager
def shared_copy(run: Run, keeps_all: bool = False) -> Iterator[Run]:
    """The run as its bundle shows it. Replacing words in a finished text instead would also hit the names of code."""
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(run, bundle := Path(folder, "run.zip"), keeps_all, level=1)
        yield find_runs([bundle])[-1]
