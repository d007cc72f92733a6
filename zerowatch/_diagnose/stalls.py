"""Where a rank stood when it stopped, and whether it was waiting for communication or busy with something else."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_LIBRARY_PATH = re.compile(
    r"(?:site|dist)-packages/(.*)\.py|/(?:lib/python3\.\d+|python)/(.*)\.py|^<frozen|/(zerowatch)/_"
)
_COMMUNICATION = re.compile(r"torch\.distributed|deepspeed\.comm|accelerate\.utils\.operations|zerowatch")
_WAITS = ("wait", "synchronize", "wait_stream", "_allgather_params_coalesced", "_allgather_params_sequential")


@dataclass
class Standstill:
    process: Process
    frames: list[Facts]  # of the thread that does the training, innermost first; empty if no stack was taken
    idle: float

    @property
    def site(self) -> Facts:
        inner = next((place for place, frame in enumerate(self.frames) if "library" not in frame), 0)
        calls = [f"{frame['library'].partition('.')[0]} {frame['name']}" for frame in self.frames[:inner]]
        return {"frames": [frame for frame in self.frames if "library" not in frame], "through": calls}

    @property
    def is_joining(self) -> bool:
        return any(frame["function"] == "init_process_group" for frame in self.frames)

    @property
    def is_communicating(self) -> bool:
        if self.incomplete_collectives:
            return True
        for frame in self.frames[:3]:
            library = frame.get("library", "")
            if _COMMUNICATION.match(library) or (
                library.startswith(("deepspeed", "torch.cuda")) and frame["function"] in _WAITS
            ):
                return True
            if not library.startswith("deepspeed.utils"):
                break
        return False

    @property
    def is_surely_on_the_host(self) -> bool:
        """Elsewhere it could be inside a device synchronisation, behind a collective that it has itself enqueued."""
        library = self.frames[0].get("library", "") if self.frames else ""
        return self.incomplete_collectives == [] or library.startswith(
            ("python", "torch.utils.data", "urllib", "requests")
        )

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
    return frames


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
