"""What the findings about weights that do not learn have in common."""

from __future__ import annotations

from zerowatch._diagnose.findings.finding import Finding, Severity, Site
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._format import notes
from zerowatch._format.parts import UntrainedWeights
from zerowatch._read.process import Process


def untrained_finding(
    process: Process,
    note: notes.Untrained,
    group: UntrainedWeights,
    summary: str,
    why: str,
    ranks: list[int],
    fix: str,
    severity: Severity = "warning",
) -> Finding:
    names = process.names
    label = "where the engine was built" if group.site == note.site else "where the first of them runs"
    share = f"{group.share:.0%}" if group.share >= 0.01 else "under 1%"
    listed = some(group.names) if group.count <= 3 else f"{', '.join(group.names[:3])} and others"
    return Finding(
        summary,
        parameters=group.names,
        modules=list(dict.fromkeys(name.rpartition(".")[0] for name in group.names)),
        model=names.engine_model(note.engine),
        sites=[Site.of(label, names.site(group.site))],
        evidence=[
            f"After {counted(note.steps, 'step')}, that is true of {counted(group.count, 'weight')} with "
            f"requires_grad, or {share} of the trainable elements: {listed}.",
            why,
        ],
        ranks=ranks,
        fix=fix,
        severity=severity,
    )
