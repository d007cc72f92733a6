"""The files of a recording, its event codes and its lines. docs/format.md is the full description."""

from __future__ import annotations

import json
import struct
import zlib
from typing import Literal

from zerowatch._format.record import Line, to_json
from zerowatch._format.series import ALL_SERIES

VERSION = 1

HEADER_FILE = "process.json"
JOURNAL_FILE = "journal"
NOTES_FILE = "notes.ring"
EVENTS_FILE = "events.ring"
ROWS_FILE = "rows.ring"
LOGGED_FILE = "logged.ring"
STATUS_FILE = "status"
SIGTERM_FILE = "sigterm.txt"
FATAL_FILE = "fatal.txt"
FLIGHT_FILE = "flight.json"
PAUSE_FILE = "pause"  # empty, unless the rank stands still or has ended
EXIT_CODE_FILE = "exit-code"  # one byte
DELEGATED_FILE = "delegated"  # the process only started the job
FINGERPRINTS_FILE = "fingerprints"  # only in the folder of a rehearsal's first rank
IGNORE_FILE = ".gitignore"
COPY_FILE = "copy"  # only in a folder that is a copy of one on local storage
SIDE_RINGS = {ROWS_FILE: 1 << 19, LOGGED_FILE: 1 << 20}  # with their bytes. These lines would crowd out the notes
SERIES_FILES = tuple(series.file for series in ALL_SERIES)
# In the order in which a copy must take them: the journal names things that the rings refer to, so it comes later.
FILES = (
    *(HEADER_FILE, STATUS_FILE, NOTES_FILE, EVENTS_FILE, *SERIES_FILES, *SIDE_RINGS, JOURNAL_FILE),
    *(SIGTERM_FILE, FATAL_FILE, FLIGHT_FILE, PAUSE_FILE, EXIT_CODE_FILE, DELEGATED_FILE, FINGERPRINTS_FILE),
    IGNORE_FILE,
)

EVENT = struct.Struct("<4Q")  # number (from 1), time in ns, code, and the XOR of those three
EVENT_SLOTS = 1 << 18
NOTES_BYTES = 2 << 20
STATUS_BYTES = 1024

# An event's code is `kind | index << INDEX_SHIFT | size << SIZE_SHIFT`.
INDEX_SHIFT = 4
SIZE_SHIFT = 24
KIND_MASK = 0xF
INDEX_MASK = 0xFFFFF
SIZE_MASK = (1 << 39) - 1
FORWARD, FORWARD_END, BACKWARD, BACKWARD_END, RECOMPUTE, RECOMPUTE_END = 1, 2, 3, 4, 5, 6  # index: a module
COLLECTIVE = 7  # index: a call; size: its elements
PHASE, PHASE_END, PHASE_RAISED = 8, 9, 10  # index: a phase
PASS = 11  # an outermost module is called. index: a site; size: 1 with gradients
RELEASE_ALL = 12  # every weight of a model is released. index: the model
ENTRIES = {FORWARD: "forward", BACKWARD: "backward", RECOMPUTE: "recompute"}
EXITS = {FORWARD_END: "forward", BACKWARD_END: "backward", RECOMPUTE_END: "recompute"}

# Backward entries of modules with trainable weights form a lane of their own beside the process groups: ranks
# that differ in it reduce the gradients of different weights together, even where every size matches.
GRADIENT_LANE = "gradients"
UNALIGNED_OPERATIONS = ("send", "recv")

GUARD_EXIT_CODE = 86

REMOVED_MARK = "[removed #"  # in a bundle's messages; a number and a bracket follow

LIBRARIES = ("torch", "deepspeed", "transformers", "accelerate", "trl", "peft", "vllm")  # whose versions are recorded

_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=to_json).encode


def split_code(code: int) -> tuple[int, int, int]:
    """An event's kind, index and size."""
    return code & KIND_MASK, code >> INDEX_SHIFT & INDEX_MASK, code >> SIZE_SHIFT


def join_line(number: int, kind: str, text: str) -> bytes:
    body = f"{number} {kind} {text}".encode()
    return b"%08x %b\n" % (zlib.crc32(body), body)


def encode_line(record: Line, number: int = 0) -> bytes:
    return join_line(number, record.KIND, _encode_json(record))


def split_line(line: bytes) -> tuple[int, bytes, bytes] | None:
    """The number, kind and JSON text of a whole line; None for a damaged one."""
    try:
        if int(line[:8], 16) != zlib.crc32(line[9:]):
            return None
        _, number, kind, text = line.split(b" ", 3)
        return int(number), kind, text
    except ValueError:
        return None


def stable_key(*parts: object) -> int:
    """A non-zero number that is the same on every rank for the same parts."""
    return zlib.crc32(repr(parts).encode()) or 1


# fmt: off
ProbeName = Literal[
    "accelerate", "blind-spots", "changes", "checkpoints", "collectives", "coordinator", "curves", "data", "deep",
    "engine", "exceptions", "gathers", "generation", "gradients", "groups", "loading", "modules", "origins", "peft",
    "placeholders", "setup", "trainer", "trl", "updates", "usage", "weights",
]
PhaseName = Literal[
    "initialize", "train", "forward", "backward", "step", "gather", "evaluate", "generate", "reward", "weight-sync",
    "save", "load",
]
# fmt: on
