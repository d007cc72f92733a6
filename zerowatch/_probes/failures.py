"""Exceptions: those that end the process, and those that pass through a probe and may yet be swallowed."""

from __future__ import annotations

import re
import sys
import threading
import time
import traceback
from typing import Any

from zerowatch._capture.privacy import without_credentials
from zerowatch._capture.stacks import describe_frame, describe_site, outward
from zerowatch._probes.changes import look_for_strangers
from zerowatch._probes.probe import Probe
from zerowatch._probes.scene import Scene
from zerowatch._probes.watch import SeenException, Watch, device_memory
from zerowatch._recording.format import Facts
from zerowatch._wrapping import around

probe = Probe("exceptions")
_MOST_FRAMES, _DETAILED_FRAMES = 120, 48
_ABOUT_DEVICES = re.compile(r"same device|expected device|Device Propagation")
_ZERO_MODULES = ("deepspeed.runtime.zero.partition_parameters", "deepspeed.runtime.zero.partitioned_param_coordinator")
_DEEPSPEED_DEPTH = 12
_SITE_KEYS = ("file", "line", "function", "library", "name")


def _fingerprint(error: BaseException) -> tuple[int, type, int]:
    """Tells an exception seen again further out from a new one, without keeping either alive."""
    innermost = error.__traceback__
    while innermost is not None and innermost.tb_next is not None:
        innermost = innermost.tb_next
    return id(error), type(error), id(innermost)


def _message(error: BaseException) -> str:
    # str() of an exception that holds a tensor would print it, which synchronises.
    if any(hasattr(type(argument), "shape") for argument in error.args):
        return " ".join(argument for argument in error.args if isinstance(argument, str))
    try:
        return str(error)
    except Exception:
        return ""


def _earlier(error: BaseException) -> list[Facts]:
    """The exceptions that this one was raised from, or while handling."""
    chain: list[Facts] = []
    while len(chain) < 4 and (earlier := error.__cause__ or error.__context__) is not None:
        frames = [describe_frame(*entry) for entry in traceback.walk_tb(earlier.__traceback__)][-_DETAILED_FRAMES:]
        message = without_credentials(_message(earlier))
        chain.append({"type": type(earlier).__name__, "message": message, "frames": frames})
        error = earlier
    return chain


def _describe(watch: Watch, error: BaseException, is_fatal: bool) -> Facts:
    ended = list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]
    # Not from this frame: that would be a cycle, and hold the failed pass's memory.
    stack = list(outward(sys._getframe(1)))
    running = {id(frame) for frame in stack}
    in_traceback = {id(frame) for frame, _ in ended}
    callers = [] if is_fatal else stack
    if overlap := [place for place, frame in enumerate(callers) if id(frame) in in_traceback]:
        callers = callers[overlap[-1] + 1 :]
    message = _message(error)
    # Surveys of the whole model are for the end, and for errors whose evidence the job's clean-up would destroy.
    scene = Scene(watch, ended, running, is_thorough=is_fatal or bool(_ABOUT_DEVICES.search(message)))
    in_zero = any(frame.f_globals.get("__name__") in _ZERO_MODULES for frame, _ in ended[-_DEEPSPEED_DEPTH:])
    frames = [describe_frame(*entry) for entry in ended]
    for position, frame in enumerate(frames):
        if position >= len(frames) - _DETAILED_FRAMES or "library" not in frame:
            frame.update(scene.describe_frame(position))
    frames = [describe_frame(frame, frame.f_lineno) for frame in callers][::-1] + frames
    frames = [frame for frame in frames if not frame.get("library", "").startswith("zerowatch")]
    if "ds_" in message or "_in_forward" in message:
        for engine, state in watch.engines.items():
            look_for_strangers(state, engine.module)
    watch.note_versions()
    return {
        "type": type(error).__name__,
        "message": without_credentials(message),
        "frames": frames,
        "site": describe_site({key: frame[key] for key in _SITE_KEYS if key in frame} for frame in reversed(frames)),
        "earlier": _earlier(error),
        "model": scene.describe_model(),
        "held": watch.models.holdings() if is_fatal or in_zero else [],
        "gathered": watch.models.gathered_bytes() if is_fatal or in_zero else {},
        "phases": watch.recorder.open_phases,
        "in_module_call": any(frame["function"] == "_call_impl" for frame in frames),
        "generation": watch.generation,
        "engines": [[state.number, state.steps, state.backwards] for _, state in watch.engines.items()],
        "memory": [watch.memory.resident(), device_memory()],
    }


def _record(watch: Watch, error: BaseException, kind: str, through: str | None, is_fatal: bool) -> int | None:
    if isinstance(error, SystemExit | StopIteration | GeneratorExit):
        return None
    fingerprint, last = _fingerprint(error), watch.last_exception
    if last is not None and last.fingerprint != fingerprint:
        last = None
    if last is not None and not is_fatal and (kind == "exception" or last.kind == kind):
        return last.number
    first_seen = last.first_seen if last else None
    facts = {**_describe(watch, error, is_fatal), "through": through, "first_seen": first_seen}
    if through:
        number = watch.recorder.note(kind, facts, pin=(facts["type"], repr(facts["site"]["frames"])))
    else:
        number = watch.recorder.keep(kind, facts)
    if first_seen is None and kind == "exception":
        first_seen = number
    watch.last_exception = SeenException(fingerprint, kind, number, first_seen, time.monotonic())
    return number


def record_passing(error: BaseException, through: str) -> None:
    """It passed out of the function `through`, and may yet be caught."""
    probe.run(_record, error, "exception", through, False)


def record_fatal(error: BaseException) -> None:
    probe.run(_record, error, "exception", None, True)


def record_cell_failure(error: BaseException) -> int | None:
    """It ended a notebook's cell. Returns its note's number."""
    number: int | None = probe.run(_record, error, "printed-exception", "cell", True)
    return number


def _on_format(_: Any, kind: Any = None, error: Any = None, *__: Any, **___: Any) -> None:
    """Hydra, Ray, `mp.spawn` and many scripts catch the exception that ends the job, print it, and exit."""
    is_handled_here = error is not None and error is sys.exc_info()[1]
    if is_handled_here and threading.current_thread() is threading.main_thread():
        probe.run(_record, error, "printed-exception", "traceback", False)


@probe.on_import("traceback")
def _attach(module: Any) -> None:
    probe.replace(module.TracebackException, "__init__", lambda original: around(original, _on_format))


Probe.on_exception = staticmethod(record_passing)
