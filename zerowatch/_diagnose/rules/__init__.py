"""How each cause is found in a recording. Every file here is picked up by itself."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._known.cause import Cause


@dataclass(frozen=True)
class Rule:
    cause: Cause
    explain: Callable[[Case, Failure], Finding | None] | None = None  # asked about each fatal exception
    survey: Callable[[Case], Iterable[Finding]] | None = None  # asked once about every run
    precedence: int = 5  # the lowest is asked first, and the first answer stands
    # What must be whole for its answer to stand. own: nothing, since its facts prove it whatever else is lost.
    # rank: the recordings of the ranks at fault. absence: every recording, since it rules the other causes out.
    evidence: Literal["own", "rank", "absence"] = "rank"
    is_about_all_ranks: bool = False  # so without some rank's recording, it is a description and no cause


@functools.cache
def all_rules() -> list[Rule]:
    modules = (importlib.import_module(f"{__name__}.{entry.name}") for entry in pkgutil.iter_modules(__path__))
    return sorted((module.RULE for module in modules), key=lambda rule: (rule.precedence, rule.cause.code))
