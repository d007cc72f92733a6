"""Where a rank stood when it stopped, and whether it was waiting for communication or busy with something else."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from zerowatch._format import layout, notes
from zerowatch._format.frames import own_package
from zerowatch._format.parts import CallSite, Frame, ThreadStack
from zerowatch._known.releases import Release
from zerowatch._read.process import Process

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_LIBRARY_PATH = re.compile(
    r"(?:site|dist)-packages/(.*)\.py|/(?:lib/python3\.\d+|python)/(.*)\.py|^<frozen|/bin/[\w-]+$|/(zerowatch)/_"
)
_COMMUNICATION = re.compile(r"torch\.distributed|deepspeed\.comm|accelerate\.utils\.operations|zerowatch")
_GATHER_WAITS = ("wait", "_allgather_params_coalesced", "_allgather_params_sequential")
_DEVICE_WAITS = ("synchronize", "wait_stream", "empty_cache")
_ON_THE_HOST = ("python", "torch.utils.data", "urllib", "requests", "httpx", "httpcore", "datasets", "filelock")
JOINING_FUNCTIONS = ("init_process_group", "_new_process_group_helper")
_NO_FRAME = Frame(file="", line=0, function="")
_READS_THE_NEW_NAME, _RECORDS_BY_DEFAULT = Release("torch", "2.8"), Release("torch", "2.11")


@dataclass(frozen=True)
class FlightEntry:
    name: str | None
    sequence: int | None


@dataclass
class Stack:
    process: Process
    frames: list[Frame]  # of the thread that does the training, innermost first; empty if no stack was taken
    idle: float

    @property
    def site(self) -> CallSite:
        package = own_package(self.frames)
        own = [frame for frame in self.frames if frame.package == package]
        inner = self.frames.index(own[0]) if own else 0
        return CallSite(frames=own, through=[f"{frame.package} {frame.name}" for frame in self.frames[:inner]])

    def _is_in(self, *functions: str) -> bool:
        return any(frame.function in functions and frame.library for frame in self.frames)

    @property
    def is_joining(self) -> bool:
        return self._is_in(*JOINING_FUNCTIONS)

    @property
    def is_leaving(self) -> bool:
        return self._is_in("destroy_process_group")

    @property
    def _innermost(self) -> Frame:
        """Beneath DeepSpeed's own decorators."""
        frames = (frame for frame in self.frames[:3] if not frame.library.startswith("deepspeed.utils"))
        return next(frames, _NO_FRAME)

    @property
    def is_communicating(self) -> bool:
        """It waits for a collective."""
        if self.incomplete_collectives:
            return True
        library, function = self._innermost.library, self._innermost.function
        if self.is_joining or self.is_leaving or function == "<module>":
            return False
        return bool(_COMMUNICATION.match(library)) or (library.startswith("deepspeed") and function in _GATHER_WAITS)

    @property
    def is_synchronising(self) -> bool:
        """It waits for its GPU, which may be running a collective or any other kernel."""
        is_library = self._innermost.library.startswith(("deepspeed", "torch"))
        return is_library and self._innermost.function in _DEVICE_WAITS

    @property
    def is_waiting(self) -> bool:
        return self.is_communicating or self.is_synchronising

    @property
    def is_surely_on_the_host(self) -> bool:
        """Elsewhere it could be inside a device synchronisation, behind a collective that it has itself enqueued."""
        if self.is_synchronising:
            return False
        return self.incomplete_collectives == [] or self._innermost.library.startswith(_ON_THE_HOST)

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
    """The watchdog's note, if nothing has moved since."""
    stall, resumed = process.last(notes.Stall), process.last(notes.Resumed)
    if stall is None or (resumed and resumed.number > stall.number) or process.stream.end > stall.event + 8:
        return None
    return stall


def _dumped_frames(text: str) -> list[Frame]:
    """From faulthandler's dump, which puts the main thread last."""
    frames = []
    for file, line, function in _DUMPED_FRAME.findall(re.split(r"(?m)^(?:Current thread|Thread|Stack) ", text)[-1]):
        frame = Frame(file=file, line=int(line), function=function)
        if found := _LIBRARY_PATH.search(file):
            frame.library = (found[1] or found[3] or "python").replace("/", ".")
            frame.name = function
        frames.append(frame)
    return [frame for frame in frames if frame.library != "zerowatch"]


def is_main_thread_current(process: Process) -> bool:
    """Whether the fatal signal arose on the main thread."""
    return re.findall(r"(?m)^(Current thread|Thread) ", process.text(layout.FATAL_FILE))[-1:] == ["Current thread"]


def _training_thread(threads: list[ThreadStack]) -> list[Frame]:
    """On a GPU, backward runs on another thread; under Ray, everything may."""
    main = threads[0].frames if threads else []
    if main and main[0].function in ("_engine_run_backward", "main_loop"):
        for thread in threads[1:]:
            if any(frame.library.startswith("deepspeed.runtime") for frame in thread.frames):
                return [*thread.frames, *main]
    return main


def stack_of(process: Process) -> Stack:
    idle = float(process.heartbeat.idle)
    if stall := open_stall(process):
        return Stack(process, _training_thread(stall.threads), max(idle, stall.idle))
    dump = process.text(layout.FATAL_FILE) or process.text(layout.SIGTERM_FILE)
    return Stack(process, _dumped_frames(dump), idle)
