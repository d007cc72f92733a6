"""Finds the cause `late-external-parameter` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import divergence_finding
from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, rank_list
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import late_external_parameter as known


def _finding(shared: Shared[notes.ExternalParameter], consequence: str) -> Finding:
    names, note = shared.process.names, shared.note
    weight, reader, site = names.parameter_name(note.parameter), names.module(note.module), names.site(note.site)
    return Finding(
        f"{weight} was first read outside its own module at step {note.step}",
        ranks=shared.ranks,
        modules=[weight.rpartition(".")[0]],
        parameters=[weight],
        model=names.model(reader.model),
        sites=[Site.of("the read", site)],
        evidence=[
            f"The forward of {reader.name or 'the root module'} read it{at(site)}. Even for a dtype, DeepSpeed then "
            "gathers it, and registers it as an external parameter of that module.",
            consequence,
        ],
        fix=known.do_not_read(weight),
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom not in ("tracing-error", "inflight-params"):
        return None
    completed = [note.event for note in failure.process.notes(notes.Trace) if note.mode == "COMPLETE"]
    for note in reversed(failure.process.pinned(notes.ExternalParameter)):
        if completed and note.event >= completed[-1] and note.step >= failure.origin.step - 1:
            consequence = "The trace was already complete, and had not planned that fetch."
            finding = _finding(Shared(failure.process, note, failure.ranks), consequence)
            finding.sites.append(failure.site())
            return failure.add_facts(finding)
    return None


def survey(case: Case) -> Iterator[Finding]:
    if case.divergence and (shared := case.external_read):
        read = _finding(shared, f"Only {rank_list(shared.ranks)} did, and so issued a gather that the others did not.")
        details = {"ranks": read.ranks, "modules": read.modules, "parameters": read.parameters, "sites": read.sites}
        yield divergence_finding(case, case.divergence, read.summary, read.evidence, fix=read.fix, **details)


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=2)
