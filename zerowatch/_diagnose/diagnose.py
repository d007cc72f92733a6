"""From a run to its diagnosis: the root cause first, with its consequences on other ranks folded in."""

from __future__ import annotations

from collections.abc import Iterable

from zerowatch._diagnose.causes import all_causes, differs_from_reference, job_cancelled, job_killed
from zerowatch._diagnose.describe.examined import describe_examined
from zerowatch._diagnose.describe.libraries import add_setting
from zerowatch._diagnose.describe.quoting import quote_source
from zerowatch._diagnose.describe.stopped import describe_endings, describe_stop
from zerowatch._diagnose.describe.unexplained import describe_coverage, describe_other_setup
from zerowatch._diagnose.findings.finding import Detail, Diagnosis, Finding, Outcome, RunSummary, by_severity
from zerowatch._diagnose.findings.wording import at, duration, rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.call_stack import CallStack, threads_at_work
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.endings.stacks import open_stall
from zerowatch._diagnose.roots import Roots
from zerowatch._format import notes
from zerowatch._known.advice import Advice
from zerowatch._read.run import Run
from zerowatch._read.sources import Sources

_MOST_FAILURES = 8
_MOST_VARIANTS = 3


class _Diagnoser:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.notes = describe_coverage(case.run)
        self._roots = Roots(case, self.notes)

    def explain(self, failure: Failure) -> Finding:
        finding = self._roots.explain(failure)
        others = [(text, ranks) for text, ranks in failure.variants.items() if text != failure.headline]
        for text, ranks in others[:_MOST_VARIANTS]:
            finding.evidence.append(f"On {rank_list(ranks)} the error reads: {text}")
        return finding

    def _mark_strict_stop(self, findings: list[Finding]) -> None:
        stopped_for = {note.cause for process in self.case.run.processes for note in process.pinned(notes.StrictStop)}
        for finding in findings:
            if finding.cause in stopped_for and finding.severity != "error":
                finding.severity = "error"
                finding.evidence.append("ZEROWATCH_STRICT stopped the job here.")

    def findings(self) -> list[Finding]:
        case = self.case
        findings = _merge(self.explain(failure) for failure in case.own_failures[:_MOST_FAILURES])
        if rest := [rank for failure in case.own_failures[_MOST_FAILURES:] for rank in failure.ranks]:
            self.notes.append(f"{rank_list(rest)} raised still other errors, which are not explained here")
        findings += self._roots.survey({finding.cause for finding in findings})
        findings = differs_from_reference.join(case, findings)
        self._mark_strict_stop(findings)
        if not any(f.provisional or (f.severity == "error" and f.cause != job_killed.CAUSE.code) for f in findings):
            findings = [*describe_stop(case), *findings]
        if all(finding.severity == "info" and finding.cause != job_cancelled.CAUSE.code for finding in findings):
            findings = [*describe_endings(case), *findings]
        for finding in findings:
            self._admit_gaps(finding)
            self._admit_threads(finding)
            add_setting(finding, all_causes().get(finding.cause or ""))
        findings = by_severity([*findings, *describe_other_setup(case)])
        if findings and findings[0].severity == "error":
            self._fold_consequences(findings[0])
            for finding in findings[1:]:
                if finding.cause == job_cancelled.CAUSE.code:
                    finding.fix = Advice(job_cancelled.FIX_THE_FAULT_FIRST)
        return findings

    def _admit_gaps(self, finding: Finding) -> None:
        run = self.case.run
        if self.case.is_whole or finding.confidence != "established" or not finding.cause:
            return
        if len(finding.ranks) < run.world or not run.missing:
            finding.confidence = "likely"
        if len(finding.ranks) < run.world and run.missing:
            finding.evidence.append(
                f"The fault may lie with {rank_list(run.missing)} too, of which there is no recording."
            )

    def _admit_threads(self, finding: Finding) -> None:
        """Ranks that only wait for each other can still meet, if another thread issues the call that is missing."""
        case = self.case
        if not case.alignment.is_circular or finding.severity != "error" or case.own_failures or case.killed:
            return
        for process in case.run.processes:
            stall = open_stall(process)
            if threads := threads_at_work(stall.threads if stall else []):
                site = CallStack(threads[0].frames).site
                finding.confidence = "possible"
                finding.evidence.append(
                    f"Another thread of rank {process.rank} was at work{at(site)}, and may be what the ranks wait for."
                )
                if case.stalled and not case.ranks_that("raised", "signalled", "exited", "vanished"):
                    finding.severity = "warning"
                    finding.provisional = True
                    finding.evidence.append("This is withdrawn if the job goes on.")
                return

    def _fold_aborts(self, root: Finding) -> None:
        case = self.case
        aborted = [rank for rank in case.timed_out if not case.endings[rank].failure]
        if aborted and case.wait(aborted[0]).ended_early:
            root.evidence.append(
                f"The SIGABRT on {rank_list(aborted)} came after a wait of {duration(case.wait(aborted[0]).seconds)}, "
                "before that group's timeout. NCCL also aborts at a CUDA or network error: read what it printed last."
            )
        elif aborted:
            waited = duration(case.wait(aborted[0]).seconds)
            root.evidence.append(f"The SIGABRT on {rank_list(aborted)} is NCCL's watchdog, after a wait of {waited}.")

    def _fold_consequences(self, root: Finding) -> None:
        case = self.case
        others = {rank: ending for rank, ending in case.endings.items() if rank not in root.ranks}
        failures = {rank: ending.failure for rank, ending in others.items() if ending.failure}
        cut_off = [rank for rank, failure in failures.items() if failure.is_consequence and not failure.follows_timeout]
        stopped = [rank for rank, ending in others.items() if ending.by_launcher and not ending.failure]
        if cut_off:
            root.evidence.append(
                f"The connection or timeout error on {rank_list(cut_off)} is only a consequence of this."
            )
        for failure in [failure for failure in case.failures if failure.follows_timeout][:_MOST_FAILURES]:
            root.evidence.append(
                f"After its wait was aborted, {rank_list(failure.ranks)} went on with data that had never arrived, "
                f"and raised {failure.headline}"
            )
        self._fold_aborts(root)
        if case.ranks_with(notes.GuardStop):
            root.evidence.append("ZEROWATCH_GUARD ended the job, once the deadlock was proved.")
        elif stopped:
            root.evidence.append(Detail(f"The launcher then stopped {rank_list(stopped)}."))


def _merge(findings: Iterable[Finding]) -> list[Finding]:
    """One fault can surface in different frames. A different error stays apart, or is quoted."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        first = merged.setdefault((finding.summary, finding.cause or finding.error, repr(finding.sites[:1])), finding)
        if finding.error != first.error:
            first.evidence.append(f"On {rank_list(finding.ranks)} the error reads: {finding.error}")
        first.ranks = sorted({*first.ranks, *finding.ranks})
    return list(merged.values())


def _outcome(case: Case, findings: list[Finding]) -> Outcome:
    if case.has_vanished and any(finding.severity == "error" for finding in findings):
        return "killed"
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
    engines = ((process, process.last(notes.Engine)) for process in processes)
    finding.devices = list(dict.fromkeys(f"{process.host}/{engine.device}" for process, engine in engines if engine))


def _logged_step(finding: Finding) -> int | None:
    phases = set((finding.phase or "").split(" > "))
    if finding.step is None or not (finding.phase or finding.law == Law.LEARNS.code):
        return None
    if phases & {"evaluate", "save", "load"}:
        return finding.step or None
    is_in_a_step = not finding.phase or ("train" in phases and phases & {"forward", "backward", "step", "reward"})
    return finding.step + 1 if is_in_a_step or finding.batches else None


def diagnose_case(case: Case) -> Diagnosis:
    run = case.run
    diagnoser = _Diagnoser(case)
    findings = diagnoser.findings()
    counts_steps = any(process.counts_steps for process in run.processes)
    for finding in findings:
        _locate(run, finding)
        if not counts_steps:
            finding.step = None
        elif run.first.pinned(notes.Trainer):
            finding.logged_step = _logged_step(finding)
    if case.alignment.lost_conflict:
        diagnoser.notes.append(
            "the ranks' collectives differed at some point whose events are no longer in the recording"
        )
    summary = RunSummary(
        name=run.name,
        world=run.world,
        missing_ranks=run.missing,
        started=run.started,
        steps=max(process.stream.tail.step for process in run.processes) if counts_steps else None,
        directory=run.first.header.cwd,
        versions={"python": run.first.header.python, **case.versions},
    )
    diagnosis = Diagnosis(_outcome(case, findings), findings, diagnoser.notes, summary)
    if findings:
        quote_source(diagnosis, Sources.of(run))
    if diagnosis.is_clear:
        diagnosis.examined, diagnosis.not_examined = describe_examined(case)
    return diagnosis


def diagnose_run(run: Run) -> Diagnosis:
    return diagnose_case(Case(run))
