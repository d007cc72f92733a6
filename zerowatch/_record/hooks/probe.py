"""How a probe attaches to a library, and how it fails without the job noticing."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._format.layout import ProbeName
from zerowatch._imports import skip_in_warnings, when_imported
from zerowatch._interruptions import is_interruption, raise_if_interruption
from zerowatch._record import core
from zerowatch._record.hooks.traced import observed
from zerowatch._record.hooks.wrapping import as_method, disguise
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._settings import RAISE

S = TypeVar("S")
T = TypeVar("T")
P = ParamSpec("P")
_WRAPPED = "_zerowatch_probes"
_BY_NAME: dict[str, Probe[Any]] = {}


def _named(name: str) -> Probe[Any]:
    return _BY_NAME[name]


class Probe(Generic[S]):
    """One integration's hooks. They stay for the life of the process, and its state lasts as long as a recording."""

    wake: ClassVar[Callable[[str], None]] = staticmethod(lambda _: None)
    on_exception: ClassVar[Callable[[BaseException, str], None]] = staticmethod(lambda *_: None)

    def __init__(self, name: ProbeName, make_state: Callable[[Context], S]) -> None:
        self.name = name
        _BY_NAME[name] = self
        self.state: S | None = None  # None while the process does not record, and after a fault
        self._make_state = make_state
        self._context: Context | None = None
        self._attachers: list[tuple[str, Callable[[Any], None]]] = []
        self._attached = False
        self._problem: str | None = None
        self._shortcuts: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """dill and cloudpickle copy a class from `__main__` with its wrapped methods, and must not reach the rings."""
        return _named, (self.name,)

    def on_import(self, module: str) -> Callable[[Callable[[Any], None]], Callable[[Any], None]]:
        def register(attacher: Callable[[Any], None]) -> Callable[[Any], None]:
            self._attachers.append((module, attacher))
            return attacher

        return register

    def arm(self) -> None:
        for module, attacher in self._attachers:
            when_imported(module, functools.partial(self._attach, attacher))

    def start(self, context: Context) -> None:
        self._context, self.state = context, self._make_state(context)
        self._point_shortcuts()
        if self._attached or self._problem:
            self._report()

    def stop(self) -> None:
        self._context = self.state = None
        self._point_shortcuts()

    def _point_shortcuts(self) -> None:
        for shortcut in self._shortcuts:
            shortcut.tracer = self._context and self._context.tracer

    def shortcut(self, kind: str, wrapper: Callable[..., Any], original: Any, **settings: Any) -> Callable[..., Any]:
        """The compiled form of a wrapper, if there is one. It hands all but the usual case to the wrapper."""
        if not core.IS_COMPILED:
            return wrapper
        skip_in_warnings(wrapper)
        shortcut: Callable[..., Any] = core.Shortcut(kind, wrapper, original, **settings)
        self._shortcuts.append(shortcut)
        self._point_shortcuts()
        return shortcut

    def _attach(self, attacher: Callable[[Any], None], module: Any) -> None:
        if self._problem:
            return
        try:
            attacher(module)
        except Exception as error:
            # Half a probe would record entries without exits, which misleads more than no record does.
            self._problem = f"{notes.NO_HOOK_POINT}{error}"
            if is_interruption(error):
                self._problem = f"{notes.PROBE_RAISED}{type(error).__name__}"
                self._report(on_every_rank=True)
                raise
        else:
            if self._attached:
                return
            self._attached = True
        self._report()

    def _report(self, on_every_rank: bool = False) -> None:
        context = self._context
        if context is None:
            return
        if self._problem:
            self.stop()
            if on_every_rank or context.rank == 0:
                say(f"the {self.name} probe is off ({self._problem}); the job and the other probes go on")
        context.recorder.note(notes.Probe(name=self.name, problem=self._problem), pin=(self.name, self._problem))

    def fail(self, error: Exception) -> None:
        raise_if_interruption(error)
        if os.environ.get(RAISE):
            raise error
        self._problem = f"{notes.PROBE_RAISED}{type(error).__name__}: {str(error)[:200]}".splitlines()[0]
        try:
            self._report(on_every_rank=True)
        except Exception as later:
            self.stop()
            raise_if_interruption(later)

    def run(self, action: Callable[Concatenate[S, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Call `action(state, ...)` if the probe is on, and contain its faults."""
        if (state := self.state) is not None:
            try:
                return action(state, *args, **kwargs)
            except Exception as error:
                self.fail(error)
        return None

    def replace(
        self, owner: Any, name: str, build: Callable[[Any], Callable[..., Any]], is_any_method: bool = False
    ) -> None:
        """Put `build(original)` in the place of a function or method, once."""
        original = getattr(owner, name)
        stored = inspect.getattr_static(owner, name)
        if self.name in getattr(original, _WRAPPED, ()):
            return
        if isinstance(stored, property) or (isinstance(stored, staticmethod | classmethod) and not is_any_method):
            raise AttributeError(f"{name} is no longer a plain method")
        if isinstance(stored, classmethod):
            original = stored.__func__
        wrapper = disguise(build(original), original)
        setattr(wrapper, _WRAPPED, (*getattr(original, _WRAPPED, ()), self.name))
        if isinstance(stored, staticmethod | classmethod):
            setattr(owner, name, type(stored)(wrapper))
        else:
            setattr(owner, name, as_method(wrapper) if wrapper in self._shortcuts else wrapper)

    def wrap(self, owner: Any, name: str, observer: Callable[..., Finish | None], wakes: str | None = None) -> None:
        """Call `observer(state, *arguments)` before every call.

        It may return a function, which is called afterwards with the exception that was raised, or None. `wakes` says
        why a call proves that a child process is a rank, and no helper.
        """

        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Finish | None:
            if wakes and self.state is None:
                Probe.wake(wakes)
            try:
                return None if self.state is None else observer(self.state, *args, **kwargs)
            except Exception as fault:
                self.fail(fault)
                return None

        def after(finish: Finish | None, args: Any, result: Any, error: BaseException | None) -> None:
            if error is not None:
                Probe.on_exception(error, name)
            if finish and self.state is not None:
                try:
                    finish(error)
                except Exception as fault:
                    self.fail(fault)

        self.replace(owner, name, lambda original: observed(original, before, after))

    def watch_result(self, owner: Any, name: str, observer: Callable[..., None], is_any_method: bool = False) -> None:
        """Call `observer(state, result, *arguments)` after every call that returns."""

        def after(kwargs: dict[str, Any], args: Any, result: Any, error: BaseException | None) -> None:
            if error is None:
                self.run(observer, result, *args, **kwargs)

        self.replace(owner, name, lambda original: observed(original, lambda _, kwargs: kwargs, after), is_any_method)


def stateless_probe(name: ProbeName) -> Probe[Context]:
    """For an integration that keeps nothing of its own. Its observers get the context."""
    return Probe(name, lambda context: context)
