"""Gets the console text out of files that are read whole: notebooks, and exports as JSON or CSV."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from zerowatch._errors import UnreadableInput
from zerowatch._logs import collectors
from zerowatch._logs.dumps import py_spy_text
from zerowatch._logs.source import BLOCK, NotText, Source

_LARGEST = 64 << 20
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_LISTS_OF_RECORDS = ("log_history", "events", "entries", "logs", "results", "result", "hits", "data")
_NOT_OUTPUT = {
    r"\.(ya?ml|toml|hjson)$": "is a configuration, and no log: `zerowatch check` reads those",
    r"\.(py|sh|sbatch|slurm)$": "is a script: give what it printed",
}


def _joined(text: Any) -> str:
    return "".join(map(str, text)) if isinstance(text, list) else str(text or "")


def _dicts(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _notebook(name: str, cells: Any) -> str:
    parts = []
    for output in (output for cell in _dicts(cells) for output in _dicts(cell.get("outputs"))):
        traceback = output.get("traceback")
        if isinstance(traceback, list) and traceback:
            parts.append("\n".join(map(str, traceback)) + "\n")
        elif "ename" in output:
            parts.append(f"{output['ename']}: {output.get('evalue')}\n")
        else:
            parts.append(_joined(output.get("text")))
    if not any(parts):
        raise NotText(f"{name} is a notebook with no printed output: run it, and save it with its outputs")
    return "".join(parts)


def _from_records(records: list[dict[str, Any]]) -> str:
    flat = [collectors.flat(record) for record in records]
    if flat and collectors.is_newest_first(flat):
        flat.reverse()
    return "\n".join(text for text in collectors.printed(flat) if text is not None)


def _records_in(document: Any, depth: int = 0) -> list[dict[str, Any]]:
    if isinstance(document, dict) and depth < 4:
        inner = (_records_in(document.get(key), depth + 1) for key in _LISTS_OF_RECORDS)
        return next(filter(None, inner), [])
    records = []
    for record in _dicts(document):
        if isinstance(record.get("values"), list):  # a stream of Loki's
            pairs = (pair for pair in record["values"] if isinstance(pair, list) and len(pair) > 1)
            records += [{"stream": record.get("stream"), "time": pair[0], "line": pair[1]} for pair in pairs]
        else:
            records.append(record)
    return records


def _from_json(name: str, document: Any) -> str:
    if isinstance(document, dict):
        if "cells" in document:
            return _notebook(name, document["cells"])
        records = _records_in(document)
        is_record = not collectors.flat(document).keys().isdisjoint([*collectors.MESSAGE_FIELDS, "loss"])
        document = records or ([document] if is_record else [])
    text = py_spy_text(_dicts(document)) or _from_records(_dicts(document))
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


def _converted(name: str, data: bytes, is_json: bool) -> str | None:
    """None if it is plain text after all."""
    text = data.decode(errors="replace")
    try:
        if is_json:
            return _from_json(name, json.loads(text, strict=False))
        csv.field_size_limit(_LARGEST)
        return _from_records(list(csv.DictReader(io.StringIO(text, newline=""))))
    except NotText:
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
    data = b"".join([first, *itertools.islice(blocks, _LARGEST // BLOCK)])
    if len(data) > _LARGEST:
        raise UnreadableInput(
            f"{source.name} is over {_LARGEST >> 20} MB, the limit for notebooks, JSON and CSV: export plain text or "
            "JSON lines"
        )
    text = _converted(source.name, data, is_json)
    data = data if text is None else text.encode(errors="replace")
    yield from (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
    yield from blocks
