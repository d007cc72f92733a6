"""Puts each file of a run's recording through the filter for sharing."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from zerowatch._format import layout, notes, tables
from zerowatch._format.header import Header
from zerowatch._read.process import Process
from zerowatch._read.run import Run
from zerowatch._sharing.declarations import LINES, has_private_text
from zerowatch._sharing.filter import Filter

_FLIGHT_FIELDS = ("retired", "state", "profiling_name", "collective_seq_id", "op_id", "input_sizes", "output_sizes")
_DUMP_HEADING = re.compile(r"Fatal Python error: [A-Za-z -]+$|(Current thread|Thread) 0x[0-9a-f]+|Stack \(")
_DUMP_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_KINDS: dict[bytes, Any] = {name.encode(): kind for name, kind in LINES.items()}
_MOST_REMEMBERED = 8192
_DAMAGED = b"damaged\n"


def _model_names(run: Run) -> Iterator[str]:
    for model in run.first.names.model_tables:
        yield from (text for module in model.modules for text in module)
        yield from (entry.name for entry in model.state)
    for row in run.first.rows(tables.Parameters):
        yield from (entry.name for entry in row.entries)


class Anonymiser:
    def __init__(self, run: Run, keeps_all: bool = False) -> None:
        headers = [process.header for process in (*run.processes, *run.launchers)]
        self._filter = Filter(headers, _model_names(run), keeps_all)
        self._shared_json = functools.lru_cache(_MOST_REMEMBERED)(self._filter_json)  # ranks write the same rows
        self._clean_forms: set[tuple[bytes, bytes]] = set()

    def text(self, text: str) -> str:
        """Without the users, hosts and folders that the run names. Any other private text stays."""
        return self._filter.identities.text(text)

    def header(self, process: Process) -> Header:
        return replace(
            self._filter.record(process.header),
            local="/local" if process.is_lagging_copy else None,
            cwd="/project",
            home="~",
            was_running=process.is_running,
        )

    def _filter_json(self, kind: type, text: bytes) -> str:
        return json.dumps(self._filter.json(kind, json.loads(text)), separators=(",", ":"))

    def _line(self, header: Header, line: bytes) -> bytes:
        parts = layout.split_line(line)
        if parts is None:
            return _DAMAGED
        number, name, text = parts
        # A full ring has 16,000 lines, and most differ from one that has passed whole only in their digits.
        form = name, text.translate(None, b"0123456789")
        if form in self._clean_forms:
            return line + b"\n"
        kind = _KINDS.get(name)
        if kind is Header:
            return layout.encode_line(header, number)
        if kind is None and not number:
            return b""
        kind = kind or notes.Removed  # a line stays, so that no note seems lost
        try:
            shared = layout.join_line(number, kind.KIND, self._shared_json(kind, text))
        except (ValueError, RecursionError):
            return _DAMAGED
        if shared[:-1] == line and not has_private_text(kind):
            if len(self._clean_forms) == _MOST_REMEMBERED:
                self._clean_forms.clear()
            self._clean_forms.add(form)
        return shared

    def lines(self, header: Header, data: bytes) -> bytes:
        lines = data.rstrip(b"\0").split(b"\n")
        return b"".join(self._line(header, line.lstrip(b"\0")) for line in lines if line)

    def stack_dump(self, text: str) -> str:
        lines = []
        for line in text.splitlines():
            if frame := _DUMP_FRAME.fullmatch(line):
                file = self._filter.identities.source_file(frame[1])
                lines.append(f'  File "{file}", line {frame[2]} in {frame[3]}\n')
            elif heading := _DUMP_HEADING.match(line):
                is_stack = not line.startswith("Fatal")
                lines.append(f"{heading[0].rstrip(' (')}{' (most recent call first):' if is_stack else ''}\n")
        return "".join(lines)

    def flight_record(self, text: str) -> str:
        try:
            entries = [{key: entry.get(key) for key in _FLIGHT_FIELDS} for entry in json.loads(text)["entries"]]
        except (ValueError, KeyError, TypeError, AttributeError):
            return ""
        return json.dumps({"entries": entries})
