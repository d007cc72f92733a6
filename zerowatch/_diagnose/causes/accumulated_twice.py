"""The loop does a part of the accumulation that the engine does too.

A plain PyTorch loop divides its loss by the accumulation, and steps at every nth batch. A DeepSpeed engine does both
itself: `backward` divides, and `step` updates only at its nth call. A loop that keeps its own test takes n times fewer
updates than planned. One that keeps its division has gradients that are n times too small, which changes clipping and
SGD.

A loop whose factor is not the engine's may mean it, and is only `info`.

**Fix.** Call `engine.backward(loss)` and `engine.step()` for every batch, with the loss undivided.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import accumulated_twice as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := case.first_shared(notes.Updates, known.loop_factor):
        note = shared.note
        factor = known.loop_factor(note)
        yield Finding(
            known.about_batches(note),
            severity="warning" if factor == note.accumulation else "info",
            confidence="established" if factor == note.accumulation else "likely",
            ranks=shared.ranks,
            model=shared.process.names.engine_model(note.engine),
            sites=[Site.of("the step", shared.process.names.site(note.site))],
            evidence=[
                f"The loop calls step once in {factor} backward passes, and the engine updates once in "
                f"{note.accumulation} calls (gradient_accumulation_steps)."
            ],
            fix=known.STEP_EVERY_TIME,
        )
    if shared := case.first_shared(notes.Updates, known.is_divided_twice):
        note = shared.note
        summary, fix = known.about_loss(note)
        yield Finding(
            summary,
            severity="warning",
            confidence="likely",
            ranks=shared.ranks,
            model=shared.process.names.engine_model(note.engine),
            sites=[Site.of("the backward pass", shared.process.names.site(note.backward_site))],
            evidence=[
                f"The last operation on the loss divides it by {note.accumulation}, and the engine does so again."
            ],
            fix=fix,
        )


CAUSE = Cause("accumulated-twice", __doc__, law=Law.AS_ASKED, survey=survey, evidence="own")
