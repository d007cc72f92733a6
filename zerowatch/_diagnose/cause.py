"""A cause is what a recording can prove. Its file in `causes/` has its page, its check and its fix."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Breach, Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.symptom import SymptomCode

Explain = Callable[[Case, Failure], Finding | None]


@dataclass(frozen=True)
class Cause:
    code: str
    page: str | None  # its file's docstring: a title line, then the text
    symptoms: tuple[SymptomCode, ...] = ()  # what a user may see because of it
    law: Law | None = None  # that it breaks
    settings: Mapping[str, str] = field(default_factory=dict)  # a framework's package -> what to set in its files
    # Each gets a breach that touches a fatal exception, and tells its story if the recording bears that out.
    refines: Mapping[type[Breach], Callable[[Case, Failure, Any], Finding | None]] = field(default_factory=dict)
    wording: str | None = None  # of errors that, like its symptoms, confirm a breach that was only suspected
    explain: Explain | None = None  # asked about an exception that no breach accounts for
    describe: Explain | None = None  # asked last: it says where the error came from, and not why
    survey: Callable[[Case], Iterable[Finding]] | None = None  # asked once about every run
    # What must be whole for its answer to stand. own: nothing, since its facts prove it whatever else is lost.
    # rank: the recordings of the ranks at fault. absence: every recording, since it rules the other causes out.
    evidence: Literal["own", "rank", "absence"] = "rank"
    is_always_seen: bool = False  # a full recording shows it wherever it happens
    is_about_all_ranks: bool = False  # so without some rank's recording, it is a description and no cause
    needs_real_job: bool = False  # random weights on a CPU have it, or lack it, for reasons of their own
    is_fixed_in_code: bool = True  # False where a plain sentence of its fix is about machines, data or where to look

    @property
    def title(self) -> str:
        return (self.page or "").partition("\n")[0].rstrip(".")

    @property
    def shows_in_miniature(self) -> bool:
        return not self.needs_real_job and self.law is not Law.STEADY

    @property
    def text(self) -> str:
        return inspect.cleandoc(self.page or "").partition("\n\n")[2]

    def is_echoed_by(self, failure: Failure) -> bool:
        return failure.symptom in self.symptoms or bool(self.wording and re.search(self.wording, failure.message))
