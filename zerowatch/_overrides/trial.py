"""What the overrides of one rank share, and how they attach."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from zerowatch._format.fingerprints import Condition
from zerowatch._format.rehearsal import Kind, Plan, Report, Stage
from zerowatch._imports import when_imported
from zerowatch._record.hooks.wrapping import disguise

LIMIT_EXIT_CODE = 87
Action = Callable[[Any], None]


@dataclass
class Trial:
    plan: Plan
    real_ranks: int = 1
    resume_from: str | None = None
    condition: Condition | None = None  # of a reference run
    began: float = field(default_factory=time.time)
    will_save: bool = False
    has_trainer: bool = False
    sent: set[object] = field(default_factory=set)


@functools.cache
def current() -> Trial:
    return Trial(Plan.from_environment())


def report(kind: Kind, text: str = "", **facts: object) -> None:
    """Each is sent once."""
    trial = current()
    if trial.condition and kind not in ("fetch", "base-stage", "not-compared"):
        return
    if (kind, text) not in trial.sent:
        trial.sent.add((kind, text))
        trial.plan.send(Report(kind, text, facts))


def reached(stage: Stage, **facts: object) -> None:
    if os.environ.get("RANK") == "0" and current().resume_from is None:
        report("base-stage" if current().condition == "base" else "stage", stage, **facts)


def give_up(reason: str) -> NoReturn:
    """No exception, which the job might catch, or zerowatch take for the job's own."""
    report("limit", reason)
    if condition := current().condition:
        report("not-compared", condition, why=reason)
    os._exit(LIMIT_EXIT_CODE)


@contextlib.contextmanager
def own_work(what: str) -> Iterator[None]:
    """An exception in here is the rehearsal's, and never the job's."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        give_up(f"{what} failed ({type(error).__name__}: {error})")


def on_import(module: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        when_imported(module, action)
        return action

    return register


def override(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts a function in the place of `owner.name`, if that exists. It gets the original, and then the arguments."""

    def install(function: Callable[..., Any]) -> None:
        stored = inspect.getattr_static(owner, name, None)
        if stored is None:
            return
        is_wrapped = isinstance(stored, classmethod | staticmethod)
        original = stored.__func__ if is_wrapped else getattr(owner, name)

        def overridden(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        wrapper = disguise(overridden, original)
        setattr(owner, name, type(stored)(wrapper) if is_wrapped else wrapper)

    return install


def answer(owner: Any, name: str, value: object = None) -> None:
    override(owner, name)(lambda *_, **__: value)
