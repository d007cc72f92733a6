"""Where a rank stood when it stopped, and whether it was waiting for communication or busy with something else."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from zerowatch._diagnose.wording import is_before
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts
from zerowatch._recording.frames import own_package, package_of
from zerowatch._recording.process import Process

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_LIBRARY_PATH = re.compile(
    r"(?:site|dist)-packages/(.*)\.py|/(?:lib/python3\.\d+|python)/(.*)\.py|^<frozen|/bin/[\w-]+$|/(zerowatch)/_"
)
_COMMUNICATION = re.compile(r"torch\.distributed|deepspeed\.comm|accelerate\.utils\.operations|zerowatch")
_GATHER_WAITS = ("wait", "_allgather_params_coalesced", "_allgather_params_sequential")
_DEVICE_WAITS = ("synchronize", "wait_stream", "empty_cache")
_ON_THE_HOST = ("python", "torch.utils.data", "urllib", "requests", "httpx", "httpcore", "datasets", "filelock")
JOINING_FUNCTIONS = ("init_process_group", "_new_process_group_helper")


@dataclass
class Standstill:
    process: Process
    frames: list[Facts]  # of the thread that does the training, innermost first; empty if no stack was taken
    idle: float

    @property
    def site(self) -> Facts:
        package = own_package(self.frames)
        own = [frame for frame in self.frames if package_of(frame) == package]
        inner = self.frames.index(own[0]) if own else 0
        return {"frames": own, "through": [f"{package_of(frame)} {frame['name']}" for frame in self.frames[:inner]]}

    def _is_in(self, *functions: str) -> bool:
        return any(frame["function"] in functions and "library" in frame for frame in self.frames)

    @property
    def is_joining(self) -> bool:
        return self._is_in(*JOINING_FUNCTIONS)

    @property
    def is_leaving(self) -> bool:
        return self._is_in("destroy_process_group")

    @property
    def _innermost(self) -> Facts:
        """Beneath DeepSpeed's own decorators."""
        frames = (frame for frame in self.frames[:3] if not frame.get("library", "").startswith("deepspeed.utils"))
        return next(frames, {"function": ""})

    @property
    def is_communicating(self) -> bool:
        """It waits for a collective."""
        if self.incomplete_collectives:
            return True
        library, function = self._innermost.get("library", ""), self._innermost["function"]
        if self.is_joining or self.is_leaving or function == "<module>":
            return False
        return bool(_COMMUNICATION.match(library)) or (library.startswith("deepspeed") and function in _GATHER_WAITS)

    @property
    def is_synchronising(self) -> bool:
        """It waits for its GPU, which may be running a collective or any other kernel."""
        is_library = self._innermost.get("library", "").startswith(("deepspeed", "torch"))
        return is_library and self._innermost["function"] in _DEVICE_WAITS

    @property
    def is_waiting(self) -> bool:
        return self.is_communicating or self.is_synchronising

    @property
    def is_surely_on_the_host(self) -> bool:
        """Elsewhere it could be inside a device synchronisation, behind a collective that it has itself enqueued."""
        if self.is_synchronising:
            return False
        return self.incomplete_collectives == [] or self._innermost.get("library", "").startswith(_ON_THE_HOST)

    @property
    def incomplete_collectives(self) -> list[Facts] | None:
        """By torch's Flight Recorder; None if there is no dump of this standstill."""
        try:
            entries = json.loads(self.process.text(fmt.FLIGHT_FILE))["entries"] if open_stall(self.process) else None
            return (
                [entry for entry in entries if not entry["retired"] and entry["state"] != "completed"]
                if entries
                else None
            )
        except (ValueError, KeyError, TypeError):
            return None


def flight_recorder_advice(stand: Standstill) -> list[str]:
    """How to get the dump that would tell a collective from another kernel, if there is none."""
    process = stand.process
    if stand.incomplete_collectives is not None:
        return []
    variables = process.header.get("environment", {})
    size = variables.get("TORCH_FR_BUFFER_SIZE") or variables.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
    is_on = size != "0" if size else "torch" in process.versions and not is_before(process.versions, "torch", "2.11")
    if not is_on:  # every torch from 2.2 reads this name, and those from 2.8 read the other first
        name = "TORCH_FR_BUFFER_SIZE" if variables.get("TORCH_FR_BUFFER_SIZE") else "TORCH_NCCL_TRACE_BUFFER_SIZE"
        if is_before(process.versions, "torch", "2.8"):
            name = "TORCH_NCCL_TRACE_BUFFER_SIZE"
        return [f"With {name}=2000, torch's Flight Recorder lets zerowatch tell."]
    if open_stall(process):
        return ["torch's Flight Recorder could tell, but gave no dump."]
    return ["With ZEROWATCH_STALL below the timeout, torch's Flight Recorder lets zerowatch tell."]


def open_stall(process: Process) -> Facts | None:
    """The watchdog's note, if nothing has moved since."""
    stall, resumed = process.last("stall"), process.last("resumed")
    if stall is None or (resumed and resumed["number"] > stall["number"]) or process.stream.end > stall["event"] + 8:
        return None
    return stall


def _dumped_frames(text: str) -> list[Facts]:
    """From faulthandler's dump, which puts the main thread last."""
    frames = []
    for file, line, function in _DUMPED_FRAME.findall(re.split(r"(?m)^(?:Current thread|Thread|Stack) ", text)[-1]):
        frame: Facts = {"file": file, "line": int(line), "function": function}
        if found := _LIBRARY_PATH.search(file):
            frame.update(library=(found[1] or found[3] or "python").replace("/", "."), name=function)
        frames.append(frame)
    return [frame for frame in frames if frame.get("library") != "zerowatch"]


def is_main_thread_current(process: Process) -> bool:
    """Whether the fatal signal arose on the main thread."""
    return re.findall(r"(?m)^(Current thread|Thread) ", process.text(fmt.FATAL_FILE))[-1:] == ["Current thread"]


def _training_thread(threads: list[Facts]) -> list[Facts]:
    """On a GPU, backward runs on another thread; under Ray, everything may."""
    main: list[Facts] = threads[0]["frames"] if threads else []
    working = [
        t["frames"]
        for t in threads[1:]
        if any(f.get("library", "").startswith("deepspeed.runtime") for f in t["frames"])
    ]
    if working and main and main[0]["function"] in ("_engine_run_backward", "main_loop"):
        return [*working[0], *main]
    return main


def standstill(process: Process) -> Standstill:
    idle = float(process.status.get("idle", 0))
    if stall := open_stall(process):
        return Standstill(process, _training_thread(stall["threads"]), max(idle, stall["idle"]))
    dump = process.text(fmt.FATAL_FILE) or process.text(fmt.SIGTERM_FILE)
    return Standstill(process, _dumped_frames(dump), idle)
