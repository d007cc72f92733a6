"""Where a rank stood when it stopped, and whether it was waiting for communication or busy with something else."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from zerowatch._diagnose.model.endings.call_stack import CallStack, printed_frame, training_thread
from zerowatch._format import layout, notes
from zerowatch._format.parts import Frame
from zerowatch._known.releases import Release
from zerowatch._read.process import Process

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_READS_THE_NEW_NAME = Release("torch", "2.8")
_RECORDS_BY_DEFAULT = Release("torch", "2.11")


@dataclass(frozen=True)
class FlightEntry:
    name: str | None
    sequence: int | None


@dataclass
class Stack(CallStack):
    """Of the thread that does the training."""

    process: Process
    idle: float

    @property
    def is_communicating(self) -> bool:
        return bool(self.incomplete_collectives) or super().is_communicating

    @property
    def is_surely_on_the_host(self) -> bool:
        """Elsewhere it could be inside a device synchronisation, behind a collective that it has itself enqueued."""
        if self.is_synchronising:
            return False
        return self.incomplete_collectives == [] or self.is_in_host_code

    @property
    def incomplete_collectives(self) -> list[FlightEntry] | None:
        """By torch's Flight Recorder; None if there is no dump of this stall."""
        if not open_stall(self.process):
            return None
        try:
            entries = json.loads(self.process.text(layout.FLIGHT_FILE))["entries"]
            if not entries:
                return None
            incomplete = [entry for entry in entries if not entry["retired"] and entry["state"] != "completed"]
        except (ValueError, KeyError, TypeError):
            return None
        return [FlightEntry(entry.get("profiling_name"), entry.get("collective_seq_id")) for entry in incomplete]


def flight_recorder_advice(stack: Stack) -> list[str]:
    """How to get the dump that would tell a collective from another kernel, if there is none."""
    process = stack.process
    if stack.incomplete_collectives is not None:
        return []
    variables = process.header.environment
    size = variables.get("TORCH_FR_BUFFER_SIZE") or variables.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
    is_on = size != "0" if size else _RECORDS_BY_DEFAULT.is_reached_by(process.versions)
    if not is_on:
        name = "TORCH_NCCL_TRACE_BUFFER_SIZE"  # every torch from 2.2 reads it, but later ones read the other first
        if variables.get("TORCH_FR_BUFFER_SIZE") and not _READS_THE_NEW_NAME.is_newer_than(process.versions):
            name = "TORCH_FR_BUFFER_SIZE"
        return [f"With {name}=2000, torch's Flight Recorder lets zerowatch tell."]
    if open_stall(process):
        return ["torch's Flight Recorder could tell, but gave no dump."]
    return ["With ZEROWATCH_STALL below the timeout, torch's Flight Recorder lets zerowatch tell."]


def open_stall(process: Process) -> notes.Stall | None:
    """The watchdog's note, if nothing has moved since. In a proved deadlock, a short pause is as good."""
    stall = process.last(notes.Stall)
    resumed = process.last(notes.Resumed)
    if stall is None or (resumed and resumed.number > stall.number) or process.stream.end > stall.event + 8:
        return process.deadlocked_in
    return stall


def _dumped_frames(text: str) -> list[Frame]:
    """From faulthandler's dump, which puts the main thread last."""
    main = re.split(r"(?m)^(?:Current thread|Thread|Stack) ", text)[-1]
    frames = (printed_frame(file, int(line), function) for file, line, function in _DUMPED_FRAME.findall(main))
    return [frame for frame in frames if frame.library != "zerowatch"]


def is_main_thread_current(process: Process) -> bool:
    """Whether the fatal signal arose on the main thread."""
    return re.findall(r"(?m)^(Current thread|Thread) ", process.text(layout.FATAL_FILE))[-1:] == ["Current thread"]


def stack_of(process: Process) -> Stack:
    idle = float(process.heartbeat.idle)
    if stall := open_stall(process):
        main, *others = [thread.frames for thread in stall.threads] or [[]]
        return Stack(training_thread(main, others), process, max(idle, stall.idle))
    dump = process.text(layout.FATAL_FILE) or process.text(layout.SIGTERM_FILE)
    return Stack(_dumped_frames(dump), process, idle)
