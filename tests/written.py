"""Recordings written by the real recorder with no job around it, for tests of the storage alone."""

import time

from zerowatch._format import layout
from zerowatch._format.header import Header, Heartbeat
from zerowatch._read.run import find_runs
from zerowatch._record.storage.recorder import Recorder


def recorder_in(folder, rank=0, world=1, **fields):
    defaults = {"run": "job", "launch": "launch", "host": "node", "pid": 100 + rank, "started": time.time()}
    header = Header(format=layout.VERSION, role="rank", rank=rank, world=world, **defaults | fields)
    recorder = Recorder(folder / header.launch / f"rank{rank}-{header.pid}", header)
    recorder.write_heartbeat(Heartbeat(time=header.started, idle=0, events=0, ended=True))
    return recorder


def read_back(folder):
    return find_runs([folder])[-1].first


def module_event(index, kind=layout.FORWARD):
    return kind | index << layout.INDEX_SHIFT


def all_codes(process):
    return [code for chapter in process.stream.chapters() for code in process.stream.codes(chapter).tolist()]
