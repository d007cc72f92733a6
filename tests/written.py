"""Recordings written by the real recorder with no job around it, for tests of the storage alone."""

import time

from zerowatch._capture.recorder import Recorder
from zerowatch._recording import format as fmt
from zerowatch._recording.run import find_runs


def recorder_in(folder, rank=0, world=1, **header):
    defaults = {
        "format": fmt.VERSION,
        "role": "rank",
        "run": "job",
        "launch": "launch",
        "host": "node",
        "pid": 100 + rank,
    }
    header = {**defaults, "rank": rank, "world": world, "started": time.time(), **header}
    recorder = Recorder(folder / header["launch"] / f"rank{rank}-{header['pid']}", header)
    recorder.write_status({"time": header["started"], "ended": True})
    return recorder


def read_back(folder):
    return find_runs([folder])[-1].first


def module_event(index, kind=fmt.FORWARD):
    return kind | index << fmt.INDEX_SHIFT


def all_codes(process):
    return [code for chapter in process.stream.chapters() for code in process.stream.codes(chapter).tolist()]
