"""Whole weights, as `from_pretrained` and PEFT load them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from zerowatch._check.checkpoints.torch_files import problem_of_start, read_torch_file
from zerowatch._diagnose.causes import checkpoint_incomplete, saved_partitioned
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._limits import DOCUMENT_LIMITS, LARGEST_DOCUMENT, is_too_large, open_regular, read_document

_PART = re.compile(r"(.*-)\d{5}(-of-(\d{5})\.\w+)")
WEIGHTS = re.compile(r".*\.safetensors|(pytorch_model|adapter_model).*\.bin")
_LARGEST_HEADER = 100_000_000  # safetensors' own limit


@dataclass
class _File:
    problem: str | None = None
    tensors: int = 0
    empty: int = 0
    empty_names: list[str] = field(default_factory=list)
    names: set[str] | None = None  # None where the format does not show them
    unread: str | None = None  # why nothing is known of what it holds


def _read_safetensors(path: Path) -> _File:
    size = path.stat().st_size
    with open_regular(path) as file:
        start = file.read(32)
        length = int.from_bytes(start[:8], "little")
        if problem := problem_of_start(start):
            return _File(problem)
        if length > _LARGEST_HEADER:
            return _File("is not a safetensors file")
        if 8 + length > size:
            return _File("is cut short")
        file.seek(8)
        header = file.read(min(length, LARGEST_DOCUMENT + 1))
    if is_too_large(header):
        return _File(unread=f"has a header of over {DOCUMENT_LIMITS}")
    entries = json.loads(header)
    entries.pop("__metadata__", None)
    if 8 + length + max((entry["data_offsets"][1] for entry in entries.values()), default=0) > size:
        return _File("is cut short")
    empty = [name for name, entry in entries.items() if entry["shape"] == [0]]
    return _File(None, len(entries), len(empty), empty, set(entries))


def _read(path: Path) -> _File:
    if path.suffix != ".safetensors":
        file = read_torch_file(path)
        return _File(file.problem, file.tensors, file.empty_tensors, unread=file.unread)
    try:
        return _read_safetensors(path)
    except OSError as error:
        return _File(f"cannot be read ({error.strerror})")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return _File("is damaged")


def weight_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if WEIGHTS.fullmatch(path.name) and not path.name.startswith("."))


def index_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.index.json") if not path.name.startswith("."))


def _against_index(index: Path, files: dict[str, _File], doubts: list[str]) -> Iterator[str]:
    try:
        document = read_document(index)
        if document is None:
            doubts.append(f"{index.name} has over {DOCUMENT_LIMITS}")
            return
        places = {str(key): str(name) for key, name in json.loads(document)["weight_map"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        yield f"{index.name} is damaged"
        return
    if absent := sorted(set(places.values()) - files.keys()):
        yield f"{index.name} names {some(absent)}, which the folder lacks"
    for key, name in places.items():
        names = files[name].names if name in files else None
        if names is not None and key not in names:
            yield f"{name} lacks {key}, which {index.name} places there"
            return


def _without_index(names: list[str]) -> Iterator[str]:
    """The index is written last, so a save that was cut off has none."""
    found = next(filter(None, map(_PART.fullmatch, names)), None)
    if found:
        parts = [f"{found[1]}{number:05}{found[2]}" for number in range(1, int(found[3]) + 1)]
        absent = sorted(set(parts).difference(names))
        yield f"the folder lacks {some([*absent, 'the index of the parts'])}"


@dataclass
class Weights:
    findings: list[Finding]
    doubt: str | None  # why a fault could have gone unseen
    is_any_read: bool


def check_weights(paths: list[Path], indexes: list[Path] | None) -> Weights:
    """`indexes` is None for a file that is checked alone."""
    files = {path.name: _read(path) for path in paths}
    doubts = [f"{name} {file.unread}" for name, file in files.items() if file.unread]
    is_any_read = len(doubts) < len(files)
    problems = [f"{name} {file.problem}" for name, file in files.items() if file.problem]
    if indexes == []:
        problems += _without_index(list(files))
    problems += [problem for index in indexes or () for problem in _against_index(index, files, doubts)]
    return Weights(list(_findings(files, problems)), next(iter(doubts), None), is_any_read)


def _findings(files: dict[str, _File], problems: list[str]) -> Iterator[Finding]:
    if problems:
        yield Finding(
            problems[0],
            cause=checkpoint_incomplete.CAUSE.code,
            evidence=[f"Also: {some(problems[1:])}."] if problems[1:] else [],
            fix=checkpoint_incomplete.COPY_AGAIN,
        )
    for name, file in files.items():
        if not (file.problem or file.unread) and (file.empty or not file.tensors):
            held = f"{file.empty} of its {counted(file.tensors, 'tensor')} have no elements"
            examples = f", such as {some(file.empty_names[:2])}" if file.empty_names else ""
            yield Finding(
                f"{name} holds empty weights",
                symptom="empty-checkpoint",
                cause=saved_partitioned.CAUSE.code,
                parameters=file.empty_names[:8],
                evidence=[f"{held}{examples}." if file.tensors else "It has no tensor at all."],
                fix=saved_partitioned.RECOVER_AND_GATHER,
            )
            return
