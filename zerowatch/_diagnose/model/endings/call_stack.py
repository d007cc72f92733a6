"""What a thread's frames say by themselves: whose code they are, which part of a job, and whether it waits."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from zerowatch._format.frames import own_package
from zerowatch._format.parts import CallSite, Frame, ThreadStack

_INSTALLED = re.compile(
    r".*(?:site|dist)-packages/(.*)\.py|.*/(zerowatch)/_"
    r"|.*/(?:lib/python3\.\d+|python)/.*\.py|<(?!ipython|stdin)|.*/bin/[\w-]+$"
)
# From a checkout, or as py-spy shortens a path.
_KNOWN_PACKAGE = re.compile(
    r"(?:^|.*/)((?:torch|deepspeed|transformers|accelerate|trl|peft)/(?!examples/|scripts/).*)\.py"
    r"|((?:datasets|filelock|requests|urllib3|httpx|httpcore|tqdm|wandb|vllm|zerowatch)/.*)\.py"
)
_COMMUNICATION = re.compile(r"torch\.distributed|deepspeed\.comm|accelerate\.utils\.operations|zerowatch")
_COLLECTIVES = re.compile(r"torch\.distributed\.(distributed_c10d|_functional_collectives)|deepspeed")
_PICKLING = re.compile("_object_to_tensor|_tensor_to_object")
_GATHER_WAITS = ("wait", "_allgather_params_coalesced", "_allgather_params_sequential")
_DEVICE_WAITS = ("synchronize", "wait_stream", "empty_cache")
_ON_THE_HOST = ("python", "torch.utils.data", "urllib", "requests", "httpx", "httpcore", "datasets", "filelock")
JOINING_FUNCTIONS = ("init_process_group", "_new_process_group_helper")
_NO_FRAME = Frame(file="", line=0, function="")
_PHASES = {  # matched against "library:function"
    "import": r"python:_find_and_load",
    "join": r"torch\.distributed.*:(init_process_group|new_group)|deepspeed\.comm.*:init_distributed",
    "initialize": r"deepspeed\.__init__:initialize",
    "train": r"(transformers|trl)\..*trainer:train",
    "load": r".+:(from_pretrained|load_checkpoint|load_state_dict|deepspeed_load_checkpoint|_load_from_checkpoint)",
    "data": r"(torch\.utils\.data|datasets|accelerate\.data_loader)\b.*",
    "evaluate": r".+:(evaluate|evaluation_loop|predict)",
    "generate": r"transformers\.generation.*:generate",
    "save": r".+:(_?save_(checkpoint|model|pretrained|16bit_model|state)|get_state_dict)|torch\.serialization:save",
    "gather": r"deepspeed\.runtime\.zero\.partition_parameters:__(enter|exit)__",
    "backward": r"(deepspeed\.runtime\.engine|accelerate\.accelerator|torch\._tensor|torch\.autograd.*):backward"
    r"|deepspeed.*:pre_sub_module_backward_function",
    "step": r"(deepspeed\.runtime|torch\.optim).*:step",
    "forward": r"torch\.nn\.modules\.module:_call_impl",
}
_PHASE_PATTERNS = {phase: re.compile(pattern) for phase, pattern in _PHASES.items()}
_RUN_MODULES = ("backward", "generate", "step", "initialize")  # a module's call inside these is no pass of its own


def printed_frame(file: str, line: int, function: str) -> Frame:
    """Of a traceback or a dump, where only the path tells a library's code from the user's."""
    frame = Frame(file=file, line=line, function=function)
    if found := _INSTALLED.match(file) or _KNOWN_PACKAGE.match(file):
        frame.library = (found[1] or found[2] or "python").replace("/", ".")
    elif file.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names and function != "<module>":
        frame.library = "python"
    if frame.library:
        frame.name = function
    return frame


def training_thread(main: list[Frame], others: list[list[Frame]]) -> list[Frame]:
    """On a GPU, backward runs on another thread; under Ray, everything may."""
    if main and main[0].function in ("_engine_run_backward", "main_loop"):
        for thread in others:
            if any(frame.library.startswith("deepspeed.runtime") for frame in thread):
                return [*thread, *main]
    return main


def threads_at_work(threads: list[ThreadStack]) -> list[ThreadStack]:
    """Beside the one that does the training."""
    main, *others = [thread.frames for thread in threads] or [[]]
    training = training_thread(main, others)
    return [thread for thread in threads if thread.is_at_work and [*thread.frames, *main] != training]


@dataclass
class CallStack:
    frames: list[Frame]  # innermost first; empty if no stack was taken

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
    def innermost(self) -> Frame:
        """Beneath DeepSpeed's own decorators."""
        frames = (frame for frame in self.frames[:3] if not frame.library.startswith("deepspeed.utils"))
        return next(frames, _NO_FRAME)

    @property
    def is_communicating(self) -> bool:
        """It waits for a collective."""
        library = self.innermost.library
        function = self.innermost.function
        if self.is_joining or self.is_leaving or function == "<module>":
            return False
        return bool(_COMMUNICATION.match(library)) or (library.startswith("deepspeed") and function in _GATHER_WAITS)

    @property
    def is_in_collective(self) -> bool:
        """Narrower: torch.distributed also writes checkpoints, and pickles objects before it sends them."""
        library = self.innermost.library
        function = self.innermost.function
        return self.is_communicating and bool(_COLLECTIVES.match(library)) and not _PICKLING.search(function)

    @property
    def is_synchronising(self) -> bool:
        """It waits for its GPU, which may be running a collective or any other kernel."""
        is_library = self.innermost.library.startswith(("deepspeed", "torch"))
        return is_library and self.innermost.function in _DEVICE_WAITS

    @property
    def is_waiting(self) -> bool:
        return self.is_communicating or self.is_synchronising

    @property
    def is_in_host_code(self) -> bool:
        return self.innermost.library.startswith(_ON_THE_HOST)

    @property
    def phases(self) -> list[str]:
        """From the outside in."""
        phases: list[str] = []
        for frame in (frame for frame in reversed(self.frames) if frame.library):
            place = f"{frame.library}:{frame.function}"
            phase = next((phase for phase, pattern in _PHASE_PATTERNS.items() if pattern.fullmatch(place)), None)
            is_nested_pass = phase == "forward" and not set(phases).isdisjoint(_RUN_MODULES)
            if phase and phase not in phases and not is_nested_pass:
                phases.append(phase)
        return phases

    @property
    def phase(self) -> str | None:
        return " > ".join(self.phases) or None
