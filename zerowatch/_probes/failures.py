"""Exceptions: those that end the process, and those that pass through a probe and may yet be swallowed."""

from __future__ import annotations

import sys
import traceback

from zerowatch._capture.privacy import scrub_message
from zerowatch._capture.stacks import describe_frame, describe_site, outward
from zerowatch._probes.changes import look_for_strangers
from zerowatch._probes.probe import Probe
from zerowatch._probes.scene import Scene
from zerowatch._probes.watch import Watch, device_memory
from zerowatch._recording.format import Facts

probe = Probe("exceptions")
_MOST_FRAMES, _DETAILED_FRAMES = 120, 48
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


def _earlier(error: BaseException, private_texts: list[str]) -> list[Facts]:
    """The exceptions that this one was raised from, or while handling."""
    chain: list[Facts] = []
    while len(chain) < 4 and (earlier := error.__cause__ or error.__context__) is not None:
        frames = [describe_frame(*entry) for entry in traceback.walk_tb(earlier.__traceback__)][-_DETAILED_FRAMES:]
        message = scrub_message(_message(earlier), private_texts)
        chain.append({"type": type(earlier).__name__, "message": message, "frames": frames})
        error = earlier
    return chain


def _record(watch: Watch, error: BaseException, through: str | None) -> None:
    fingerprint = _fingerprint(error)
    first_seen = watch.last_exception[1] if watch.last_exception and watch.last_exception[0] == fingerprint else None
    if through and first_seen:
        return
    ended = list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]
    # Not from this frame: that would be a cycle, and hold the failed pass's memory.
    running = [(frame, frame.f_lineno) for frame in outward(sys._getframe(1))] if through else []
    scene = Scene(watch, ended, {id(frame) for frame, _ in running})
    frames = [describe_frame(*entry) for entry in ended]
    message, private_texts = _message(error), []
    for position, frame in enumerate(frames):
        if "library" not in frame:
            private_texts += [text for text in scene.texts(position) if " " in text or len(text) > 24]
        if position >= len(frames) - _DETAILED_FRAMES or "library" not in frame:
            frame.update(scene.describe_frame(position))
    frames = [describe_frame(*entry) for entry in reversed(running)] + frames
    frames = [frame for frame in frames if not frame.get("library", "").startswith("zerowatch")]
    site = describe_site({key: frame[key] for key in _SITE_KEYS if key in frame} for frame in reversed(frames))
    facts: Facts = {
        "type": type(error).__name__,
        "message": scrub_message(message, private_texts),
        "through": through,
        "first_seen": first_seen,
        "frames": frames,
        "site": site,
        "earlier": _earlier(error, private_texts),
        "model": scene.describe_model(),
        "held": watch.models.holdings(),
        "gathered": watch.models.gathered_bytes(),
        "phases": watch.recorder.open_phases,
        "in_module_call": any(frame["function"] == "_call_impl" for frame in frames),
        "generation": watch.generation,
        "engines": [[state.number, state.steps, state.backwards] for _, state in watch.engines.items()],
        "memory": [watch.memory.resident(), device_memory()],
    }
    watch.note_versions()
    if "ds_" in message or "_in_forward" in message:
        for engine, state in watch.engines.items():
            look_for_strangers(state, engine.module)
    if through:
        number = watch.recorder.note("exception", facts, pin=(facts["type"], repr(site["frames"])))
    else:
        number = watch.recorder.keep("exception", facts)
    watch.last_exception = fingerprint, number


def record_exception(error: BaseException, through: str | None = None) -> None:
    """`through` names the function that it passed out of; None means that it ends the process."""
    if not isinstance(error, SystemExit | StopIteration | GeneratorExit):
        probe.run(_record, error, through)


Probe.on_exception = staticmethod(record_exception)
