"""From a run to its diagnosis: the root cause first, with its consequences on other ranks folded in."""

from __future__ import annotations

import os
from collections.abc import Iterable

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Diagnosis, Finding, Outcome, by_severity
from zerowatch._diagnose.placement import add_first_disagreement
from zerowatch._diagnose.rules import Rule, all_rules
from zerowatch._diagnose.unexplained import describe_coverage, describe_failure, describe_other_setup, describe_stop
from zerowatch._diagnose.wording import rank_list
from zerowatch._recording.run import Run
from zerowatch._settings import RAISE

_MOST_FAILURES = 8


class _Inquiry:
    def __init__(self, run: Run) -> None:
        self.case = Case(run)
        self.notes = describe_coverage(run)

    def ask(self, rule: Rule, failure: Failure | None = None) -> list[Finding]:
        """The rule's explanation of a failure or, with none given, its survey of the run."""
        try:
            if failure is None:
                findings = list(rule.survey(self.case)) if rule.survey else []
            else:
                findings = list(filter(None, [rule.explain and rule.explain(self.case, failure)]))
        except Exception as error:  # a rule that trips over a damaged recording must not silence the others
            if os.environ.get(RAISE):
                raise
            self.notes.append(f"the {rule.code} rule could not be checked ({type(error).__name__}: {error})")
            return []
        for finding in findings:
            finding.cause = rule.code
        return findings

    def explain(self, failure: Failure) -> Finding:
        answers = (finding for rule in all_rules() for finding in self.ask(rule, failure))
        finding = next(answers, None) or describe_failure(failure)
        add_first_disagreement(failure, finding)
        return finding

    def findings(self) -> list[Finding]:
        case = self.case
        findings = _merge(self.explain(failure) for failure in case.own_failures[:_MOST_FAILURES])
        explained = {finding.cause for finding in findings}
        findings += [finding for rule in all_rules() if rule.code not in explained for finding in self.ask(rule)]
        stopped_for = {note["cause"] for process in case.run.processes for note in process.pinned("strict-stop")}
        for finding in findings:
            if finding.cause in stopped_for and finding.severity != "error":
                finding.severity = "error"
                finding.evidence.append("ZEROWATCH_STRICT stopped the job here.")
        if not any(finding.severity == "error" or finding.provisional for finding in findings):
            findings += describe_stop(case)
        for finding in findings:
            if (
                case.run.missing
                and finding.confidence == "established"
                and finding.cause
                and len(finding.ranks) < case.run.world
            ):
                finding.confidence = "likely"
                finding.evidence.append(
                    f"The fault may lie with {rank_list(case.run.missing)} too, of which there is no recording."
                )
        findings = by_severity([*findings, *describe_other_setup(case)])
        if findings and findings[0].severity == "error":
            self._fold_consequences(findings[0])
        return findings

    def _fold_consequences(self, root: Finding) -> None:
        others = {rank: ending for rank, ending in self.case.endings.items() if rank not in root.ranks}
        cut_off = [rank for rank, ending in others.items() if ending.failure and ending.failure.is_consequence]
        stopped = [rank for rank, ending in others.items() if ending.by_launcher and not ending.failure]
        if cut_off:
            root.evidence.append(f"The connection or timeout error on {rank_list(cut_off)} is a consequence.")
        if stopped:
            root.evidence.append(f"The launcher then stopped {rank_list(stopped)}.")


def _merge(findings: Iterable[Finding]) -> list[Finding]:
    merged: dict[object, Finding] = {}
    for finding in findings:
        first = merged.setdefault((finding.cause or finding.error, repr(finding.sites[:1])), finding)
        first.ranks = sorted({*first.ranks, *finding.ranks})
    return list(merged.values())


def _outcome(case: Case) -> Outcome:
    if case.is_cancelled or (case.killed and not case.own_failures):
        return "killed"
    if case.ranks_that("raised", "exited", "signalled"):
        return "crashed"
    if case.stalled:
        return "stalled"
    if case.ranks_that("running"):
        return "running"
    return "unknown" if case.ranks_that("vanished") else "completed"


def _locate(run: Run, finding: Finding) -> None:
    processes = [run.ranks[rank] for rank in finding.ranks if rank in run.ranks]
    finding.hosts = list(dict.fromkeys(process.host for process in processes))
    engines = ((process, process.last("engine")) for process in processes)
    finding.devices = list(dict.fromkeys(f"{process.host}/{engine['device']}" for process, engine in engines if engine))


def investigate(run: Run) -> Diagnosis:
    inquiry = _Inquiry(run)
    findings = inquiry.findings()
    for finding in findings:
        _locate(run, finding)
    if inquiry.case.alignment.lost_conflict:
        inquiry.notes.append(
            "the ranks' collectives differed at some point whose events are no longer in the recording"
        )
    facts = {
        "name": run.name,
        "world": run.world,
        "missing_ranks": run.missing,
        "started": run.started,
        "steps": max(process.stream.tail.step for process in run.processes),
        "directory": run.first.header.get("cwd"),
        "versions": {"python": run.first.header.get("python"), **inquiry.case.versions},
    }
    return Diagnosis(_outcome(inquiry.case), findings, inquiry.notes, facts)
