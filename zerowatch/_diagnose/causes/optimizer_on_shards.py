"""An optimizer that works weight by weight is given flat shards.

ZeRO joins a rank's share of all weights into one vector, and hands that to the optimizer. AdamW and SGD treat each
element alone, so they do not notice. Adafactor, LAMB, LARS, Shampoo, GaLore and their like take the norm or the shape
of each weight, and get those of the shard. The job runs, with an algorithm that changes with the number of ranks.

They are known by their class's name. [A rehearsal](../rehearsal.md) finds any other, by running the job without ZeRO-3.

**Fix.** Use an element-wise optimizer.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import optimizer_on_shards as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := case.first_shared(notes.Engine, known.is_by_weight):
        engine = shared.note
        yield Finding(
            known.what(engine),
            severity="warning",
            ranks=shared.ranks,
            model=shared.process.names.model(engine.model),
            sites=[Site.of("where the engine was built", shared.process.names.site(engine.site))],
            evidence=["The norm and the shape that it takes of each weight are those of a rank's whole shard."],
            fix=known.FIX,
            start=Start(0, ""),
        )


CAUSE = Cause("optimizer-on-shards", __doc__, law=Law.AS_ASKED, survey=survey, evidence="own")
