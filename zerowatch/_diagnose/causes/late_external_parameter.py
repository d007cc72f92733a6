"""A module read another's weight for the first time after ZeRO-3 had recorded its trace.

Reading `self.child.weight` in a parent's forward, even for its dtype or device, makes DeepSpeed register the weight
as an *external parameter* of the parent. From then on the parent fetches it too. If the first read comes in a later
step, the trace no longer fits. If it comes on some ranks only, they issue a gather that the others do not.

**Fix.** Take the dtype or device from an activation. If the values are needed, call
`deepspeed.zero.register_external_parameter(parent, weight)` before the first step.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import at, rank_list
from zerowatch._diagnose.laws.hooked_model import ReadLate
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes


def _do_not_read(weight: str) -> str:
    return (
        f"take a dtype or device from an activation, and not from {weight}; if its values are needed, call "
        "deepspeed.zero.register_external_parameter(module, weight) before the first step"
    )


def _finding(shared: Shared[notes.ExternalParameter], consequence: str) -> Finding:
    names = shared.process.names
    note = shared.note
    weight = names.parameter_name(note.parameter)
    reader = names.module(note.module)
    site = names.site(note.site)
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
        fix=_do_not_read(weight),
    )


def refine(case: Case, failure: Failure, breach: ReadLate) -> Finding:
    consequence = "The trace was already complete, and had not planned that fetch."
    finding = _finding(Shared(failure.process, breach.note, failure.ranks), consequence)
    finding.sites.append(failure.site())
    finding.start = Start(breach.event, "the first read")
    return failure.add_facts(finding)


def survey(case: Case) -> Iterator[Finding]:
    if case.divergence and (shared := case.external_read):
        read = _finding(shared, f"Only {rank_list(shared.ranks)} did, and so issued a gather that the others did not.")
        finding = divergence_finding(
            case, case.divergence, read.summary, read.evidence, read.fix, read.ranks, read.sites
        )
        finding.modules = read.modules
        finding.parameters = read.parameters
        yield finding


CAUSE = Cause(
    "late-external-parameter",
    __doc__,
    symptoms=("tracing-error",),
    law=Law.HOOKED_MODEL,
    refines={ReadLate: refine},
    survey=survey,
    is_always_seen=True,
)
