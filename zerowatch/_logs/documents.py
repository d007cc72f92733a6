"""Gets the console text out of files that are read whole: notebooks, and exports as JSON or CSV."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from zerowatch._errors import UnreadableInput
from zerowatch._limits import DOCUMENT_LIMITS, LARGEST_DOCUMENT, MOST_VALUES, is_too_large
from zerowatch._logs import collectors
from zerowatch._logs.dumps import py_spy_text
from zerowatch._logs.source import BLOCK, NotText, Source

_LONGEST_CSV_FIELD = 4 << 20
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_LISTS_OF_RECORDS = ("log_history", "events", "entries", "logs", "results", "result", "hits", "data")
_NOT_OUTPUT = {
    r"\.(ya?ml|toml|hjson)$": "is a configuration, and no log: `zerowatch check` reads those",
    r"\.(py|sh|sbatch|slurm)$": "is a script: give what it printed",
}


def _too_large(name: str) -> UnreadableInput:
    return UnreadableInput(
        f"{name} has over {DOCUMENT_LIMITS}, the limit for notebooks, JSON and CSV: export plain text or JSON lines"
    )


def _encoded(texts: Iterable[Any], ending: bytes = b"") -> bytes:
    """Each by itself, because a text with one emoji in it takes four bytes for every character."""
    buffer = io.BytesIO()
    buffer.writelines(str(text).encode(errors="replace") + ending for text in texts)
    return buffer.getvalue()


def _dicts(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _notebook(name: str, cells: Any) -> bytes:
    parts = []
    for output in (output for cell in _dicts(cells) for output in _dicts(cell.get("outputs"))):
        traceback = output.get("traceback")
        if isinstance(traceback, list) and traceback:
            parts.append(_encoded(traceback, b"\n"))
        elif "ename" in output:
            parts.append(_encoded([f"{output['ename']}: {output.get('evalue')}\n"]))
        elif text := output.get("text"):
            parts.append(_encoded(text if isinstance(text, list) else [text]))
    if not any(parts):
        raise NotText(f"{name} is a notebook with no printed output: run it, and save it with its outputs")
    return b"".join(parts)


def _from_records(name: str, records: Iterable[dict[str, Any]]) -> bytes:
    flat = []
    values = 0
    for record in map(collectors.flat, records):
        # A row of CSV gets every column, however few it has, and each line of a message gets a prefix.
        more_lines = sum(value.count("\n", 0, -1) for value in record.values() if isinstance(value, str))
        values += 1 + len(record) + more_lines
        if values > MOST_VALUES:
            raise _too_large(name)
        flat.append(record)
    if flat and collectors.is_newest_first(flat):
        flat.reverse()
    return _encoded((text for text in collectors.printed(flat) if text is not None), b"\n")


def _records_in(document: Any, depth: int = 0) -> list[dict[str, Any]]:
    if isinstance(document, dict) and depth < 4:
        inner = (_records_in(document.get(key), depth + 1) for key in _LISTS_OF_RECORDS)
        return next(filter(None, inner), [])
    records = []
    for record in _dicts(document):
        if isinstance(record.get("values"), list):  # a stream of Loki's
            pairs = (pair for pair in record["values"] if isinstance(pair, list) and len(pair) > 1)
            writer = collectors.writer_of(collectors.flat({"stream": record.get("stream")}))
            records += [{"pod": writer, "time": pair[0], "line": pair[1]} for pair in pairs]
        else:
            records.append(record)
    return records


def _from_json(name: str, document: Any) -> bytes:
    if isinstance(document, dict):
        if "cells" in document:
            return _notebook(name, document["cells"])
        records = _records_in(document)
        is_record = not collectors.flat(document).keys().isdisjoint([*collectors.MESSAGE_FIELDS, "loss"])
        document = records or ([document] if is_record else [])
    text = _encoded([py_spy_text(_dicts(document))]) or _from_records(name, _dicts(document))
    if not text.strip():
        raise NotText(f"{name} is unknown JSON: give a log as plain text, or a configuration to `zerowatch check`")
    return text


def _is_one_json_value(first: bytes) -> bool:
    """And not JSON lines, or a log that begins with a printed configuration."""
    if not _JSON_START.match(first):
        return False
    text = first.decode(errors="replace").strip()
    try:
        return json.JSONDecoder().raw_decode(text)[1] == len(text)
    except (ValueError, RecursionError):
        return True


def _is_csv_export(first: bytes) -> bool:
    header = re.match(rb'[\w@." -]{1,80}(,[\w@." -]{1,80})+\r?\n', first)
    columns = re.findall(r"\w+", header[0].decode().lower()) if header else []
    return not set(columns).isdisjoint(collectors.MESSAGE_FIELDS) and b", " not in first.partition(b"\n")[0]


def _converted(name: str, data: bytes, is_json: bool) -> bytes | None:
    """None if it is plain text after all."""
    try:
        if is_json:
            return _from_json(name, json.loads(data.decode(errors="replace"), strict=False))
        csv.field_size_limit(_LONGEST_CSV_FIELD)
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="replace", newline="")
        return _from_records(name, csv.DictReader(lines))
    except UnreadableInput:
        raise
    except (ValueError, RecursionError, csv.Error) as error:
        if name.endswith((".ipynb", ".json")) and "Extra data" not in str(error):
            raise NotText(f"{name} is cut or damaged ({error}): save it again, or give plain text") from error
        return None


def console_text(source: Source) -> Iterator[bytes]:
    for pattern, what in _NOT_OUTPUT.items():
        if re.search(pattern, source.name):
            raise NotText(f"{source.name} {what}")
    blocks = source.blocks()
    first = next(blocks)
    is_json = _is_one_json_value(first)
    if not is_json and not _is_csv_export(first):
        yield first
        yield from blocks
        return
    data = b"".join([first, *itertools.islice(blocks, LARGEST_DOCUMENT // BLOCK)])
    if is_too_large(data) or (not is_json and data.count(b"\n") > MOST_VALUES):
        raise _too_large(source.name)
    text = _converted(source.name, data, is_json)
    data = data if text is None else text
    yield from (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
    yield from blocks
