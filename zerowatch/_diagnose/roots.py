"""Asks the causes. The root of a failure is the earliest breach that touches it, told by the cause that fits."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes import all_causes
from zerowatch._diagnose.describe.failing_batch import blame_the_data
from zerowatch._diagnose.describe.libraries import add_known_bug
from zerowatch._diagnose.describe.unexplained import describe_failure
from zerowatch._diagnose.findings.finding import Confidence, Finding
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.laws import check_laws
from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.exhaustion import Exhaustion
from zerowatch._format import notes
from zerowatch._known.advice import Advice, changes_of
from zerowatch._settings import RAISE


def _start(finding: Finding) -> float:
    return finding.start.position if finding.start else float("inf")


def _surest_and_earliest(stories: Iterable[Finding]) -> Finding | None:
    return min(stories, key=lambda story: (get_args(Confidence).index(story.confidence), _start(story)), default=None)


def _state(verdict: Verdict) -> str:
    if isinstance(verdict, list):
        return "broken"
    return "held" if isinstance(verdict, Held) else "unknown"


class Roots:
    def __init__(self, case: Case, remarks: list[str]) -> None:
        self._case = case
        self._remarks = remarks

    def _could_not_check(self, what: str, error: Exception) -> None:
        """A check that trips over a damaged recording must not silence the others."""
        if os.environ.get(RAISE):
            raise error
        self._remarks.append(f"{what} could not be checked ({type(error).__name__}: {error})")

    def _stands(self, cause: Cause, finding: Finding) -> bool:
        """Lost evidence could have told this cause from another, so damage leaves no cause rather than a wrong one."""
        run = self._case.run
        if self._case.is_whole or cause.evidence == "own":
            return True
        if cause.evidence == "absence":
            return not any(process.damage for process in (*run.processes, *run.launchers))
        return not any(run.ranks[rank].damage for rank in finding.ranks if rank in run.ranks)

    def _ask(self, cause: Cause, question: Callable[[], Iterable[Finding] | Finding | None]) -> list[Finding]:
        try:
            answer = question() or []
            findings = [answer] if isinstance(answer, Finding) else list(answer)
        except Exception as error:
            self._could_not_check(cause.code, error)
            return []
        missing = self._case.run.missing
        findings = [finding for finding in findings if self._stands(cause, finding)]
        for finding in findings:
            if not cause.is_fixed_in_code:
                finding.fix = Advice(finding.fix, *(change for change in changes_of(finding.fix) if change.name))
            if cause.is_about_all_ranks and missing:
                finding.summary = f"as far as it is recorded, {finding.summary}"
                finding.confidence = "possible"
                finding.evidence.append(f"A failure of {rank_list(missing)} could have led to this too.")
            else:
                finding.cause = cause.code
                finding.law = cause.law.code if cause.law else None
        return findings

    def _refinements(self, failure: Failure, breach: Breach, needs_echo: bool) -> Iterator[Finding]:
        for cause in all_causes().values():
            refine = cause.refines.get(type(breach))
            if refine and (not needs_echo or cause.is_echoed_by(failure)):
                for finding in self._ask(cause, functools.partial(refine, self._case, failure, breach)):
                    finding.law = breach.LAW.code
                    yield finding

    def _from_state(self, failure: Failure, verdicts: dict[Law, Verdict]) -> Finding | None:
        breaches = [breach for verdict in verdicts.values() if isinstance(verdict, list) for breach in verdict]
        for breach in sorted(breaches, key=lambda breach: breach.event):
            if finding := _surest_and_earliest(self._refinements(failure, breach, needs_echo=False)):
                return finding
        return None

    def _from_state_and_text(self, failure: Failure, verdicts: dict[Law, Verdict]) -> Iterator[Finding]:
        for verdict in verdicts.values():
            for suspect in verdict.suspects if isinstance(verdict, Unknown) else ():
                yield from self._refinements(failure, suspect, needs_echo=True)
        for cause in all_causes().values():
            if cause.explain:
                yield from self._ask(cause, functools.partial(cause.explain, self._case, failure))

    def _description(self, failure: Failure, verdicts: dict[Law, Verdict]) -> Finding:
        for cause in all_causes().values():
            if cause.describe and (found := self._ask(cause, functools.partial(cause.describe, self._case, failure))):
                return found[0]
        process = failure.process
        has_seen_all = not process.header.joined_late and not any(note.problem for note in process.pinned(notes.Probe))
        ruled_out = set()
        for code, cause in all_causes().items():
            if (cause.law and isinstance(verdicts.get(cause.law), Held)) or (cause.is_always_seen and has_seen_all):
                ruled_out.add(code)
        return describe_failure(self._case, failure, ruled_out)

    def _verdicts(self, failure: Failure) -> dict[Law, Verdict]:
        if Exhaustion.of(failure) or failure.symptom == "cuda-error":
            return {}  # the allocator or the device has reported a fault of its own, and the line may be innocent
        try:
            return check_laws(self._case, failure)
        except Exception as error:
            self._could_not_check("the laws", error)
            return {}

    def explain(self, failure: Failure) -> Finding:
        verdicts = self._verdicts(failure)
        finding = self._from_state(failure, verdicts) or _surest_and_earliest(
            self._from_state_and_text(failure, verdicts)
        )
        if finding:
            add_known_bug(failure, finding)
        else:
            finding = self._description(failure, verdicts)
            blame_the_data(finding, failure, bool(self._case.spared))
        finding.laws = {law.code: _state(verdict) for law, verdict in verdicts.items()}
        if finding.law in finding.laws:
            finding.laws[finding.law] = "broken"
        return finding

    def survey(self, explained: set[str | None]) -> list[Finding]:
        findings = []
        for cause in all_causes().values():
            if cause.survey and cause.code not in explained:
                findings += self._ask(cause, functools.partial(cause.survey, self._case))
        laws = [law.code for law in Law]

        def order(finding: Finding) -> tuple[float, int, float]:
            """At one step, a breach of an earlier law can bring about that of a later one."""
            step = float("inf") if finding.step is None else finding.step
            return step, laws.index(finding.law) if finding.law else len(laws), _start(finding)

        return sorted(findings, key=order)
