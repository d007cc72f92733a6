"""A run with what has been worked out about it, for the reports, pictures and tables to share."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from zerowatch._diagnose.diagnose import diagnose_case
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._errors import UnreadableInput
from zerowatch._read.process import Process
from zerowatch._read.run import Run


class Analysis:
    def __init__(self, run: Run, notes: Sequence[str] = ()) -> None:
        self.run = run
        self._notes = notes

    @functools.cached_property
    def case(self) -> Case:
        return Case(self.run)

    @functools.cached_property
    def diagnosis(self) -> Diagnosis:
        diagnosis = diagnose_case(self.case)
        diagnosis.notes += self._notes
        return diagnosis

    @property
    def first_finding(self) -> Finding | None:
        return next(iter(self.diagnosis.findings), None)

    @property
    def title(self) -> str:
        return f"Run {self.run.name}: {self.diagnosis.outcome}, {counted(self.run.world, 'rank')}"

    def process(self, rank: int | None = None) -> Process:
        """By default, the first rank at fault."""
        recorded = self.run.ranks
        if rank is None:
            at_fault = (rank for finding in self.diagnosis.findings for rank in finding.ranks if rank in recorded)
            return recorded[next(at_fault, self.run.first.rank)]
        if rank not in recorded:
            raise UnreadableInput(f"there is no recording of rank {rank}, only of {rank_list(recorded)}")
        return recorded[rank]
