"""Exceptions: those that end the process, and those that pass through a probe and may yet be swallowed."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from dataclasses import dataclass
from types import FrameType, ModuleType, TracebackType
from typing import Any

from zerowatch._format import notes
from zerowatch._format.parts import EngineProgress, ErrorSummary, Frame, MissingAttribute
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import around
from zerowatch._record.integrations import transformers_generation, weights
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.inspection import FrameInspector
from zerowatch._record.tracking.ledger import take_ledger
from zerowatch._record.tracking.loop_rows import rows_in_loop
from zerowatch._record.tracking.sites import describe_frame, describe_site, outward
from zerowatch._sharing.credentials import scrub_config, without_credentials

_MOST_FRAMES = 120
_DETAILED_FRAMES = 48
_MOST_SURVEYS = 16
_ZERO_MODULES = ("deepspeed.runtime.zero.partition_parameters", "deepspeed.runtime.zero.partitioned_param_coordinator")
_DEEPSPEED_DEPTH = 12


@dataclass
class SeenException:
    fingerprint: object
    kind: type[notes.Error]  # of its latest note
    number: int  # of that note
    first_seen: int | None  # the note from where it first passed a probe
    time: float
    phases_begun: int


def _fingerprint(error: BaseException) -> tuple[object, ...]:
    """Tells an exception seen again further out from a new one, without keeping either alive.

    A new one is often given the very addresses of the last, so the line that raised it counts too.
    """
    innermost = error.__traceback__
    while innermost is not None and innermost.tb_next is not None:
        innermost = innermost.tb_next
    place = (innermost.tb_frame.f_code.co_filename, innermost.tb_lineno) if innermost else None
    return id(error), type(error), id(innermost), place


def _message(error: BaseException) -> str:
    # str() of an exception that holds a tensor would print it, which synchronises.
    if any(hasattr(type(argument), "shape") for argument in error.args):
        return " ".join(argument for argument in error.args if isinstance(argument, str))
    try:
        return str(error)
    except Exception as error:
        raise_if_interruption(error)
        return ""


def _entries(error: BaseException) -> list[TracebackType]:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _missing_attribute(error: BaseException) -> MissingAttribute | None:
    if type(error) is not AttributeError or type(error.name) is not str or not error.name.isidentifier():
        return None
    owner = type(error.obj)
    module = vars(error.obj).get("__name__") if owner is ModuleType else owner.__module__
    # The name may have come from data, by getattr.
    entries = _entries(error)
    is_in_code = any(error.name in entry.tb_frame.f_code.co_names for entry in entries)
    return MissingAttribute(error.name, owner.__name__, str(module).partition(".")[0]) if is_in_code else None


def _earlier(error: BaseException) -> list[ErrorSummary]:
    """The exceptions that this one was raised from, or while handling."""
    chain: list[ErrorSummary] = []
    while len(chain) < 4 and (earlier := error.__cause__ or error.__context__) is not None:
        frames = [describe_frame(*entry) for entry in traceback.walk_tb(earlier.__traceback__)][-_DETAILED_FRAMES:]
        message = without_credentials(_message(earlier))
        chain.append(ErrorSummary(type=type(earlier).__name__, message=message, frames=frames))
        error = earlier
    return chain


def _callers(stack: list[FrameType], ended: list[tuple[FrameType, int]]) -> list[Frame]:
    """The running frames that the traceback has not yet reached, from the outside in."""
    in_traceback = {id(frame) for frame, _ in ended}
    callers = []
    for frame in reversed(stack):
        if id(frame) in in_traceback:
            break
        callers.append(describe_frame(frame, frame.f_lineno))
    return callers


def _with_values(frames: list[Frame], inspector: FrameInspector) -> list[Frame]:
    for position, frame in enumerate(frames):
        if position >= len(frames) - _DETAILED_FRAMES or not frame.library:
            inspector.add_values(frame, position)
    return frames


def _is_in_zero(entries: list[TracebackType]) -> bool:
    return any(entry.tb_frame.f_globals.get("__name__") in _ZERO_MODULES for entry in entries[-_DEEPSPEED_DEPTH:])


class Exceptions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._latest: SeenException | None = None
        self._surveyed: set[object] = set()

    @property
    def latest(self) -> SeenException | None:
        """Until the next phase begins."""
        if self._latest and self._latest.phases_begun == self._context.phases.begun:
            return self._latest
        return None

    def _is_first_of_its_kind(self, error: BaseException, entries: list[TracebackType]) -> bool:
        place = (id(entries[-1].tb_frame.f_code), entries[-1].tb_lasti) if entries else None
        key = (type(error).__name__, place)
        if key in self._surveyed or len(self._surveyed) >= _MOST_SURVEYS:
            return False
        self._surveyed.add(key)
        return True

    def _progress(self) -> list[EngineProgress]:
        engines = self._context.engines.by_engine.items()
        return [EngineProgress(state.number, state.steps, state.backwards) for _, state in engines]

    def _loop_rows(self, inspector: FrameInspector, is_thorough: bool) -> list[int]:
        batches = self._context.batches
        return rows_in_loop(inspector.own_frames(), batches.order) if batches.current and is_thorough else []

    def _describe(
        self, kind: type[notes.Error], error: BaseException, through: str | None, is_fatal: bool
    ) -> notes.Error:
        context = self._context
        entries = _entries(error)[-_MOST_FRAMES:]
        ended = [(entry.tb_frame, entry.tb_lineno) for entry in entries]
        stack = list(outward(sys._getframe(1)))  # not from this frame: that cycle would hold the failed pass's memory
        # The job's clean-up destroys evidence. But one that catches an error in every step pays for one survey.
        is_thorough = self._is_first_of_its_kind(error, entries) or is_fatal
        copies = weights.probe.state.copies if weights.probe.state else {}
        inspector = FrameInspector(context.models, copies, entries, {id(frame) for frame in stack}, is_thorough)
        frames = _with_values([describe_frame(*entry) for entry in ended], inspector)
        if not is_fatal:
            frames = _callers(stack, ended) + frames
        frames = [frame for frame in frames if frame.package != "zerowatch"]
        if is_thorough:
            events.exception_seen.emit()
        context.note_versions()
        lists_weights = is_fatal or _is_in_zero(entries)
        config = inspector.config_being_read()
        generations = transformers_generation.probe.state
        return kind(
            type=type(error).__name__,
            message=without_credentials(_message(error)),
            frames=frames,
            site=describe_site(reversed(frames)),
            earlier=_earlier(error),
            through=through,
            first_seen=None,
            model=inspector.describe_model(),
            held=context.models.holdings() if lists_weights else [],
            gathered=context.models.gathered_bytes() if lists_weights else {},
            phases=context.recorder.open_phases[:],
            in_module_call=any(frame.function == "_call_impl" for frame in frames),
            generation=generations.current if generations else None,
            engines=self._progress(),
            memory=context.memory.use(),
            inputs=context.inputs.describe_latest() if is_fatal else [],
            config=scrub_config(config) if isinstance(config, dict) else None,
            ledger=take_ledger(context) if is_thorough and "torch" in sys.modules else None,
            missing_attribute=_missing_attribute(error),
            state_difference=inspector.state_difference() if is_thorough else None,
            batch=context.batches.current,
            loop_rows=self._loop_rows(inspector, is_thorough),
        )

    def record(self, kind: type[notes.Error], error: BaseException, through: str | None, is_fatal: bool) -> int | None:
        """Returns the number of its note."""
        if isinstance(error, SystemExit | StopIteration | GeneratorExit):
            return None
        fingerprint = _fingerprint(error)
        seen = self.latest
        if seen is not None and seen.fingerprint != fingerprint:
            seen = None
        if seen is not None and not is_fatal and kind in (notes.Error, seen.kind):
            return seen.number
        note = self._describe(kind, error, through, is_fatal)
        first_seen = note.first_seen = seen.first_seen if seen else None
        recorder = self._context.recorder
        number = recorder.note(note, pin=(note.type, repr(note.site.frames))) if through else recorder.keep(note)
        if first_seen is None and kind is notes.Error:
            first_seen = number
        begun = self._context.phases.begun
        self._latest = SeenException(fingerprint, kind, number, first_seen, time.monotonic(), begun)
        return number


probe = Probe("exceptions", Exceptions)


def record_passing(error: BaseException, through: str) -> None:
    """It passed out of the function `through`, and may yet be caught."""
    probe.run(Exceptions.record, notes.Error, error, through, is_fatal=False)


def record_fatal(error: BaseException) -> None:
    probe.run(Exceptions.record, notes.Error, error, None, is_fatal=True)


def record_cell_failure(error: BaseException) -> int | None:
    """It ended a notebook's cell. Returns its note's number."""
    return probe.run(Exceptions.record, notes.PrintedError, error, "cell", is_fatal=True)


def _on_format(_: Any, kind: Any = None, error: Any = None, *__: Any, **___: Any) -> None:
    """Hydra, Ray, `mp.spawn` and many scripts catch the exception that ends the job, print it, and exit."""
    is_handled_here = error is not None and error is sys.exc_info()[1]
    if is_handled_here and threading.current_thread() is threading.main_thread():
        probe.run(Exceptions.record, notes.PrintedError, error, "traceback", is_fatal=False)


@probe.on_import("traceback")
def _attach(module: Any) -> None:
    probe.replace(module.TracebackException, "__init__", lambda original: around(original, _on_format))


Probe.on_exception = staticmethod(record_passing)
