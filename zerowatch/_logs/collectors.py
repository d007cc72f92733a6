"""Turns the records of a log collector, one for each line that a job printed, back into those lines."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]  # flat: by the last part of each field's name
MESSAGE_FIELDS = ("log", "message", "textpayload", "msg", "line", "body", "content", "_raw")
_TRACEBACK_FIELDS = ("exc_info", "exception", "stack_trace", "stacktrace", "traceback")
_WRITER_FIELDS = ("pod_name", "pod", "logstreamname", "logstream", "container_name", "hostname", "_hostname", "host")
_TIME_FIELDS = ("timestamp", "time", "date", "ts", "_time")
_NO_DIGITS = str.maketrans("", "", "0123456789")


def _leaves(values: dict[Any, Any], depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if not isinstance(value, dict):
            yield str(key).lstrip("@").lower(), value
        elif depth < 3:
            yield from _leaves(value, depth + 1)


def flat(values: dict[Any, Any]) -> Record:
    return dict(_leaves(values))


def _first(record: Record, fields: tuple[str, ...]) -> Any:
    return next((record[field] for field in fields if isinstance(record.get(field), str | int | float)), None)


def writer_of(record: Record) -> str:
    return re.sub(r"[^\w.-]", "_", str(_first(record, _WRITER_FIELDS) or "")[:100])


def _wordiest_field(records: list[Record]) -> str | None:
    """Collectors can call the message anything. It is the field whose words vary the most."""
    texts = defaultdict(set)
    for record in records:
        for field, value in record.items():
            if isinstance(value, str) and " " in value and field not in _TRACEBACK_FIELDS:
                texts[field].add(value.translate(_NO_DIGITS))
    return max(texts, key=lambda field: sum(map(len, texts[field])), default=None)


def is_newest_first(records: list[Record]) -> bool:
    first = _first(records[0], _TIME_FIELDS)
    last = _first(records[-1], _TIME_FIELDS)
    return first is not None and type(first) is type(last) and first > last


def printed(records: list[Record]) -> list[str | None]:
    """What each record's process printed, with the prefix that kubectl would give it. None if it has no message."""
    has_usual_field = any(_first(record, MESSAGE_FIELDS) is not None for record in records)
    fields = MESSAGE_FIELDS if has_usual_field else (_wordiest_field(records) or "",)
    texts: list[str | None] = []
    for record in records:
        message = _first(record, fields)
        traceback = _first(record, _TRACEBACK_FIELDS)
        if "loss" in record:  # a trainer's own file of metrics
            texts.append(repr(record))
        elif message is None and traceback is None:
            texts.append(None)
        else:
            writer = writer_of(record)
            prefix = f"[pod/{writer}] " if writer else ""
            parts = (str(part).rstrip("\n") for part in (message, traceback) if part is not None)
            texts.append(prefix + "\n".join(parts).replace("\n", f"\n{prefix}"))
    return texts


def from_json_lines(text: str) -> str:
    """Other lines stay as they are."""
    if not re.search(r'^\{ ?"', text, re.MULTILINE):
        return text
    lines = re.split(r"\n|(?<=\})\r(?=\{)", text)
    records = {}
    for number, line in enumerate(lines):
        if line.startswith("{") and line.rstrip().endswith("}"):
            try:
                records[number] = flat(json.loads(line, strict=False))
            except (ValueError, RecursionError):
                continue
    for number, line_text in zip(records, printed(list(records.values())), strict=True):
        lines[number] = lines[number] if line_text is None else line_text
    if 2 * len(records) > len(lines) and is_newest_first(list(records.values())):
        lines.reverse()
    return "\n".join(lines)
