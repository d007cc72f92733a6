"""How a probe attaches to a library, and how it fails without the job noticing."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from zerowatch._console import say
from zerowatch._imports import when_imported
from zerowatch._probes.traced import observed
from zerowatch._settings import RAISE
from zerowatch._wrapping import disguise

if TYPE_CHECKING:
    from zerowatch._probes.watch import Watch

# An observer is called as `observer(watch, *arguments)` before the library's function. It may return a function,
# which is then called afterwards with the exception that was raised, or None.
Finish = Callable[[BaseException | None], None]
Observer = Callable[..., Finish | None]
_WRAPPED = "_zerowatch_probes"
_BY_NAME: dict[str, Probe] = {}


def _named(name: str) -> Probe:
    return _BY_NAME[name]


class Probe:
    wake: ClassVar[Callable[[str], None]] = staticmethod(lambda _: None)
    on_exception: ClassVar[Callable[[BaseException, str], None]] = staticmethod(lambda *_: None)

    def __init__(self, name: str) -> None:
        self.name = name
        _BY_NAME[name] = self
        self.watch: Watch | None = None  # None while the process does not record, and after a fault
        self._attachers: list[tuple[str, Callable[[Any], None]]] = []
        self._attached = False
        self._problem: str | None = None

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

    def start(self, watch: Watch) -> None:
        self.watch = watch
        if self._attached or self._problem:
            self._report()

    def _attach(self, attacher: Callable[[Any], None], module: Any) -> None:
        if self._problem:
            return
        try:
            attacher(module)
        except Exception as error:
            # Half a probe would record entries without exits, which misleads more than no record does.
            self._problem = f"no hook point: {error}"
        else:
            if self._attached:
                return
            self._attached = True
        self._report()

    def _report(self, on_every_rank: bool = False) -> None:
        watch = self.watch
        if watch is None:
            return
        if self._problem:
            self.watch = None
            if on_every_rank or watch.rank == 0:
                say(f"the {self.name} probe is off ({self._problem}); the job and the other probes go on")
        watch.recorder.note("probe", {"name": self.name, "problem": self._problem}, pin=(self.name, self._problem))

    def fail(self, error: Exception) -> None:
        if os.environ.get(RAISE):
            raise error
        self._problem = f"it raised {type(error).__name__}: {str(error)[:200]}".splitlines()[0]
        try:
            self._report(on_every_rank=True)
        except Exception:
            self.watch = None

    def run(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Call `action(watch, *arguments)` if the probe is on, and contain its faults."""
        if (watch := self.watch) is not None:
            try:
                return action(watch, *arguments)
            except Exception as error:
                self.fail(error)
        return None

    def replace(self, owner: Any, name: str, build: Callable[[Any], Callable[..., Any]]) -> None:
        """Put `build(original)` in the place of a function or plain method, once."""
        original = getattr(owner, name)
        if self.name in getattr(original, _WRAPPED, ()):
            return
        if isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod | property):
            raise AttributeError(f"{name} is no longer a plain method")
        wrapper = disguise(build(original), original)
        setattr(wrapper, _WRAPPED, (*getattr(original, _WRAPPED, ()), self.name))
        setattr(owner, name, wrapper)

    def wrap(self, owner: Any, name: str, observer: Observer, wakes: str | None = None) -> None:
        """Observe every call. `wakes` says why a call proves that a child process is a rank, and no helper."""

        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Finish | None:
            if wakes and self.watch is None:
                Probe.wake(wakes)
            try:
                return None if self.watch is None else observer(self.watch, *args, **kwargs)
            except Exception as fault:
                self.fail(fault)
                return None

        def after(finish: Finish | None, args: Any, result: Any, error: BaseException | None) -> None:
            if error is not None:
                Probe.on_exception(error, name)
            if finish:
                self._finish(finish, error)

        self.replace(owner, name, lambda original: observed(original, before, after))

    def _finish(self, finish: Finish, error: BaseException | None) -> None:
        if self.watch is not None:
            try:
                finish(error)
            except Exception as fault:
                self.fail(fault)
