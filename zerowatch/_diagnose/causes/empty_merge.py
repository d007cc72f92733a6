"""An adapter was merged into weights that were partitioned.

Outside a gather the base weights and the adapter are both empty, so PEFT adds nothing to nothing, and raises no
error. `merge_and_unload` then throws the adapter away.

**Fix.** Save the adapter, and merge it in a process without DeepSpeed. Or merge inside
`GatheredParameters(list(model.parameters()), modifier_rank=0)`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import empty_merge as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := case.first_shared(notes.EmptyMerge):
        note = shared.note
        yield Finding(
            known.WHAT,
            severity="warning",
            ranks=shared.ranks,
            step=note.step,
            modules=note.modules,
            sites=[Site.of("the merge", shared.process.names.site(note.site))],
            evidence=[
                f"The base weights of {counted(note.count, 'layer')} were partitioned, such as {note.modules[0]}."
            ],
            fix=known.FIX,
        )


CAUSE = Cause("empty-merge", __doc__, law=Law.WHOLE_WEIGHTS, survey=survey, evidence="own")
