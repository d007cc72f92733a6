"""The broad kind of an error that is none of the known symptoms."""

from __future__ import annotations

import re

from zerowatch._diagnose.findings.finding import Kind
from zerowatch._diagnose.model.endings.call_stack import CallStack
from zerowatch._known.symptom import compiled

_BY_TEXT: dict[Kind, str] = {
    "memory": r"MemoryError|out of memory|[Cc]an(no|')t allocate memory|ALLOC_FAILED|bad_alloc|not enough memory",
    "environment": r"ImportError|ModuleNotFoundError|PackageNotFoundError|PermissionError|undefined symbol|GLIBC"
    r"|shared object file|No space left|Disk quota|Too many open files|Read-only file system|Stale file handle"
    r"|[Aa]ddress already in use|EADDRINUSE|no kernel image|NVIDIA driver|driver version|No CUDA GPUs"
    r"|not compiled with CUDA|[Gg]ated ?[Rr]epo|module '[\w.]+' has no attribute|pip install|environment variable"
    r"|PytorchStreamWriter failed writing|unexpected pos \d+ vs",
    "network": r"Connection(Reset|Refused|Aborted)?Error|(Read|Connect)Timeout|HTTP(Status)?Error|SSLError|URLError"
    r"|DistNetworkError|Max retries exceeded|[Nn]ame resolution|service not known|couldn't connect|No route to host"
    r"|Network is unreachable|Connection (refused|timed out)|ncclSystemError",
    "data": r"Arrow\w+|UnidentifiedImageError|DatasetGenerationError|DatasetNotFoundError|in DataLoader worker"
    r"|features and (image|video) tokens do not match",
}
_READS_DATA = re.compile(r"collat|tokenization_utils|image_processing|^PIL|^pyarrow|chat_template")
_SUMMARIES: dict[Kind, str] = {
    "memory": "memory ran out",
    "environment": "something is missing or refused in the environment",
    "network": "a connection failed",
    "data": "the data could not be prepared",
    "user-code": "it arose in the job's own code",
}
_FIXES: dict[Kind, str] = {
    "memory": "lower the batch size or the length, turn activation checkpointing on, or offload",
    "environment": "on that rank's host, check what the message names: a package, a driver, a port, or a full disk",
    "network": "check that this host reaches the address in the message, and that the other side is up",
    "data": "run the loader alone, with no workers, to find the example",
    "user-code": "start from that line",
}


def kind_of(message: str, stack: CallStack, is_cut: bool) -> Kind | None:
    """`message` is squeezed. The last frame of a cut traceback is not where the error arose."""
    kind = next((kind for kind, pattern in _BY_TEXT.items() if compiled(pattern).search(message)), None)
    if kind or not stack.frames or "probabilitytensorcontains" in message:  # its cause is in the model
        return kind
    if "data" in stack.phases or any(_READS_DATA.search(frame.library) for frame in stack.frames):
        return "data"
    if is_cut:
        return None
    if "import" in stack.phases and stack.frames[0].library:
        return "environment"
    # An operation of torch or Python fails on what its caller gave it, unless that was a call of a whole module.
    for frame in stack.frames:
        if not frame.library:
            return "user-code"
        if not frame.library.startswith(("python", "torch.nn.functional", "torch._tensor", "numpy")):
            break
    return None


def describe(kind: Kind | None, stack: CallStack, is_cut: bool) -> str:
    if kind:
        return _SUMMARIES[kind]
    package = stack.frames[0].package if stack.frames and not is_cut else None
    return f"it arose inside {package}" if package else ""


def fix(kind: Kind | None, stack: CallStack) -> str:
    if kind == "memory" and not {"step", "initialize"}.isdisjoint(stack.phases):  # no activations are alive there
        return "offload the optimizer, lower sub_group_size or the bucket sizes, or use more ranks"
    return _FIXES[kind] if kind else ""
