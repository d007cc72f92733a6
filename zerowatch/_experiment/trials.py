"""Rehearses a failing job with changes, and tells a cure from luck, from another failure and from a hidden one."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from zerowatch._compare.faults import Fault
from zerowatch._experiment import index
from zerowatch._experiment.candidates import WITHOUT_ZERO3, Choices
from zerowatch._experiment.runner import Runner
from zerowatch._experiment.running import Rehearsal, remove
from zerowatch._experiment.verdict import Verdict, judge, left_out
from zerowatch._format.rehearsal import Plan, Report
from zerowatch._known.advice import Change

Changes = tuple[Change, ...]
# other: it failed otherwise, or could not be rehearsed. hidden: it left out what had failed.
Result = Literal["gone", "same", "other", "hidden"]

_WARM_PARENTS = 3
_LEAST_SECONDS = 150
_RUNS_BEFORE_A_VERDICT = 4
_FAILURES_TO_SEE = 5  # of a fault that comes and goes
_MOST_RUNS = 40


class OutOfTime(Exception):
    pass


@dataclass
class Odds:
    """How often the unchanged job has failed."""

    runs: int = 0
    failures: int = 0
    has_wavered: bool = False  # some changed job has both passed and failed

    @property
    def is_intermittent(self) -> bool:
        return self.failures < self.runs or self.has_wavered

    @property
    def needs_more(self) -> bool:
        if self.is_intermittent:
            return self.runs < _MOST_RUNS and (self.failures < _FAILURES_TO_SEE or self.runs < 2 * _FAILURES_TO_SEE)
        return self.runs < _RUNS_BEFORE_A_VERDICT

    def luck(self, passes: int) -> float:
        """The chance that all failures fall on the unchanged job, if a change makes no difference (Fisher's test)."""
        return math.comb(self.runs, self.failures) / math.comb(self.runs + passes, self.failures)

    def is_enough(self, passes: int) -> bool:
        return self.luck(passes) <= (0.002 if self.is_intermittent else 0.03)


@dataclass
class Attempt:
    changes: Changes
    result: Result = "gone"
    why: str = ""
    passes: int = 0
    is_whole: bool = False  # one of the passes had the reference runs
    choices: Choices | None = None


def _unused_release(verdict: Verdict, changes: Changes) -> str | None:
    """A shell script may set its own PYTHONPATH."""
    versions = verdict.diagnosis.run.versions if verdict.diagnosis.run else {}
    for change in changes:
        used = versions.get(change.name) if change.kind == "release" else None
        if used and f"=={used.partition('+')[0]}" != change.value:
            return f"the command still used {change.name} {used}"
    return None


@dataclass
class Trials:
    command: list[str]
    plan: Plan
    show_report: Callable[[Report], None]
    show: Callable[[Attempt, str], None]
    real: Fault | None = None
    odds: Odds = field(default_factory=Odds)
    attempts: dict[Changes, Attempt] = field(default_factory=dict)
    count: int = 0
    first: tuple[Rehearsal, Verdict] | None = None  # that had the fault
    _runners: dict[Changes, Runner] = field(default_factory=dict)
    _longest: float = 0

    @property
    def baseline(self) -> Verdict:
        assert self.first is not None
        return self.first[1]

    @property
    def fault(self) -> Fault:
        faults = self.baseline.faults
        return next((fault for fault in faults if fault == self.real), next(iter(faults)))

    @property
    def needs_references(self) -> bool:
        return any(comparison.moment for comparison in self.baseline.comparisons)

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def _runner(self, changes: Changes) -> Runner:
        """Releases and variables take effect when Python starts."""
        at_start = tuple(change for change in changes if change.kind in ("release", "variable"))
        if at_start not in self._runners:
            variables = {each.name: str(each.value) for each in at_start if each.kind == "variable"}
            for change in (each for each in at_start if each.kind == "release"):
                folders = [*map(str, index.fetch(f"{change.name}{change.value}", self.plan.deadline))]
                variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
            self._runners[at_start] = Runner(self.command, self.plan, variables)
        self._runners[at_start] = self._runners.pop(at_start)
        for older in list(self._runners.values())[:-_WARM_PARENTS]:
            older.close()
        return self._runners[at_start]

    def _methods(self, changes: Changes) -> list[str]:
        """An argument can switch off the very work that fails. Another release may have renamed it."""
        return list(self.fault.methods) if any(change.kind == "trainer" for change in changes) else []

    def check_time(self) -> float:
        left = self.plan.deadline - time.time()
        if left <= 0:
            raise OutOfTime
        return left

    def rehearse(self, changes: Changes, has_references: bool) -> tuple[Rehearsal, Verdict]:
        runner = self._runner(changes)
        seconds = self.check_time()
        least = 0
        if self.first:
            seconds = min(seconds, max(_LEAST_SECONDS, 4 * self._longest) * (3 if has_references else 1))
            least = max((each.facts["small"]["batches"] or 0 for each in self.first[0].of_kind("schedule")), default=0)
        began = time.monotonic()
        rehearsal = runner.run(
            seconds,
            self.show_report if self.count == 0 else lambda _: None,
            changes=[asdict(change) for change in changes],
            has_references=has_references and self.plan.has_references,
            least_batches=least,
            methods=self._methods(changes),
            deadline=time.time() + 10 * seconds,  # so that it leaves no reference run out to be in time
        )
        if rehearsal.code is None and self.first:
            self.check_time()
        else:
            self._longest = max(self._longest, time.monotonic() - began)
        self.count += 1
        verdict = judge(rehearsal, round(seconds / 60, 1), self.fault if self.first else self.real)
        if self.first:  # dozens of recordings and checkpoints would fill the disk
            for folder in (*Path(rehearsal.plan.scratch).glob("output*"), rehearsal.plan.folder("recordings")):
                remove(folder)
        return rehearsal, verdict

    def _result(self, rehearsal: Rehearsal, verdict: Verdict, changes: Changes) -> tuple[Result, str]:
        if unused := _unused_release(verdict, changes):
            return "other", unused
        is_other_code = any(change.kind == "release" for change in changes)
        if any(fault == self.fault or (is_other_code and fault.resembles(self.fault)) for fault in verdict.faults):
            return "same", ""
        if rehearsal.code is None:
            return "other", "it took far longer than any other trial, and was stopped"
        if verdict.limit:
            return "other", verdict.limit
        for fault, finding in verdict.faults.items():
            if finding.severity == "error" or fault not in self.baseline.faults:
                return "other", finding.error or finding.summary
        if rehearsal.code or verdict.diagnosis.outcome != "completed":
            return "other", "the job did not end well"
        missing = left_out(self.baseline.needs, verdict) or self._skipped(rehearsal)
        if self.baseline.has_zero3 and not verdict.has_zero3 and changes != WITHOUT_ZERO3:
            missing = "ZeRO-3"
        return ("hidden", missing) if missing else ("gone", "")

    def _skipped(self, rehearsal: Rehearsal) -> str | None:
        entered = {report.text for report in rehearsal.of_kind("entered")}
        return next((name.partition(":")[2] for name in rehearsal.plan.methods if name not in entered), None)

    def repeat_unchanged(self) -> None:
        attempt = Attempt(())
        attempt.result, attempt.why = self._result(*self.rehearse((), self.needs_references), ())
        self.odds.runs += 1
        self.odds.failures += attempt.result == "same"
        self.show(attempt, "")

    def settle_odds(self) -> None:
        while self.odds.needs_more:
            self.repeat_unchanged()

    def _once(self, attempt: Attempt, has_references: bool) -> None:
        try:
            rehearsal, verdict = self.rehearse(attempt.changes, has_references)
        except index.Unavailable as error:
            self.check_time()
            attempt.result, attempt.why = "other", f"it {error}"
        else:
            attempt.result, attempt.why = self._result(rehearsal, verdict, attempt.changes)
            attempt.choices = attempt.choices or Choices(rehearsal)
        self.odds.has_wavered |= attempt.result == "same" and attempt.passes > 0
        if attempt.result == "gone":
            attempt.passes += 1
            attempt.is_whole |= has_references
        self.attempts[attempt.changes] = attempt
        self.show(attempt, "with the reference runs" if has_references and self.plan.has_references else "")

    def test(self, *changes: Change) -> Attempt:
        """A first look, which is enough to choose the next trial."""
        attempt = self.attempts.get(changes) or Attempt(changes)
        while attempt.result == "gone" and (
            not attempt.passes or (self.odds.is_intermittent and self.odds.luck(attempt.passes) > 0.1)
        ):
            self._once(attempt, self.needs_references)
        return attempt

    def is_verified(self, attempt: Attempt) -> bool:
        is_sure = not self.odds.needs_more and self.odds.is_enough(attempt.passes)
        return attempt.result == "gone" and attempt.is_whole and is_sure

    def verify(self, attempt: Attempt) -> bool:
        while attempt.result == "gone" and not self.is_verified(attempt):
            if attempt.is_whole:
                self.settle_odds()
            self._once(attempt, self.needs_references or not attempt.is_whole)
        return attempt.result == "gone"
