"""Finds the cause `weights-not-loaded` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import weights_not_loaded as known


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.WeightsLoaded, known.is_fault)[:3]:
        note = shared.note
        evidence = [f"Nothing was loaded for {counted(note.count, 'tensor')}, such as {some(note.missing[:2])}."]
        if note.mismatched:
            evidence.append(f"The file has {note.mismatched} of them in another shape.")
        if note.unexpected:
            evidence.append(f"It has {counted(note.unexpected, 'key')} that the model lacks.")
        is_resumed = any(load.number > note.number for load in shared.process.pinned(notes.OptimizerLoaded))
        if is_resumed:
            evidence.append("A DeepSpeed checkpoint was loaded later, which replaces the trainable ones.")
        yield Finding(
            known.what(note),
            severity="info" if is_resumed else "warning",
            ranks=shared.ranks,
            step=note.step,
            model=note.class_,
            parameters=note.missing,
            modules=list(dict.fromkeys(name.rpartition(".")[0] for name in note.missing)),
            sites=[Site.of("the load", shared.process.names.site(note.site))],
            evidence=evidence,
            fix=known.fix(note, case.versions),
        )


RULE = Rule(known.CAUSE, survey=survey, precedence=6, evidence="own")
