"""Reads single values out of a file that `torch.save` wrote, by the opcodes of its pickle, which are never run."""

from __future__ import annotations

import io
import itertools
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from zerowatch._archives import TooManyMembers, open_zip
from zerowatch._errors import UnreadableInput
from zerowatch._limits import open_regular

_LARGEST_PICKLE = 32 << 20
_INTEGERS = ("BININT", "BININT1", "BININT2", "LONG1")


@dataclass
class TorchFile:
    problem: str | None = None
    unread: str | None = None  # why nothing is known of what it holds
    global_steps: int | None = None
    skipped_steps: int | None = None
    optimizer_steps: int | None = None
    ranks: int | None = None
    model_parallel: int | None = None
    stage: int | None = None
    deepspeed: str | None = None
    tensors: int = 0
    empty_tensors: int = 0


def _after(pickle: bytes, key: str, most: int) -> Iterator[tuple[str, object]]:
    """The opcodes that follow a dictionary's key, less those that only fill the memo."""
    spelt = b"X" + struct.pack("<I", len(key)) + key.encode()
    start = pickle.find(spelt)
    if start < 0:
        return
    opcodes = pickletools.genops(io.BytesIO(pickle[start + len(spelt) : start + 4096]))
    try:
        named = ((opcode.name, value) for opcode, value, _ in opcodes if not opcode.name.endswith("PUT"))
        yield from itertools.islice(named, most)
    except ValueError:  # the excerpt has ended
        return


def _integer(pickle: bytes, key: str, within: int = 1) -> int | None:
    values = (value for name, value in _after(pickle, key, within) if name in _INTEGERS)
    return next((value for value in values if isinstance(value, int)), None)


def _optimizer_steps(archive: zipfile.ZipFile, root: str, pickle: bytes) -> int | None:
    """torch's optimizers hold it in a tensor, whose storage is a member with a number for its name."""
    plain = _integer(pickle, "step")
    if plain is not None:
        return plain
    keys = (value for _, value in _after(pickle, "step", 8) if isinstance(value, str) and value.isdecimal())
    key = next(keys, None)
    if key is None or archive.getinfo(f"{root}/data/{key}").file_size != 4:
        return None
    with archive.open(f"{root}/data/{key}") as member:
        return int(struct.unpack("<f", member.read(4))[0])


def _read_archive(archive: zipfile.ZipFile) -> TorchFile:
    members = archive.infolist()
    root = members[0].filename.partition("/")[0]
    if archive.getinfo(f"{root}/data.pkl").file_size > _LARGEST_PICKLE:
        return TorchFile(unread=f"has a pickle of over {_LARGEST_PICKLE >> 20} MB")
    with archive.open(f"{root}/data.pkl") as member:
        pickle = member.read(_LARGEST_PICKLE)
    sizes = [member.file_size for member in members if member.filename.startswith(f"{root}/data/")]
    versions = (value for _, value in _after(pickle, "ds_version", 1) if isinstance(value, str))
    return TorchFile(
        global_steps=_integer(pickle, "global_steps"),
        skipped_steps=_integer(pickle, "skipped_steps"),
        optimizer_steps=_optimizer_steps(archive, root, pickle) if b"optimizer_state_dict" in pickle else None,
        ranks=_integer(pickle, "dp_world_size") or _integer(pickle, "partition_count", within=3),
        model_parallel=_integer(pickle, "mp_world_size"),
        stage=_integer(pickle, "zero_stage", within=2),
        deepspeed=next(versions, None),
        tensors=len(sizes),
        empty_tensors=sizes.count(0),
    )


def problem_of_start(start: bytes) -> str | None:
    """By the first bytes of any file of weights."""
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, and not the data"
    return None if start else "is empty"


def read_torch_file(path: Path) -> TorchFile:
    try:
        with open_regular(path) as file:
            start = file.read(32)
            if start.startswith(b"\x80"):
                return TorchFile(unread="is in torch's old format, which has no index")
            if not start.startswith(b"PK"[: len(start) or 2]):
                return TorchFile(problem_of_start(start) or "is not a file that torch wrote")
            if not zipfile.is_zipfile(file):  # the index comes last
                return TorchFile("is cut short")
            return _read_archive(open_zip(file, path.name))
    except TooManyMembers:
        return TorchFile(unread="has more tensors than zerowatch reads")
    except UnreadableInput:  # torch too reads only members that are stored or deflated
        return TorchFile("is damaged, or packed in a way that torch cannot read")
    except OSError as error:
        return TorchFile(f"cannot be read ({error.strerror})")
    except (zipfile.BadZipFile, LookupError, ValueError, OverflowError, EOFError, RuntimeError, zlib.error):
        return TorchFile("is damaged")
