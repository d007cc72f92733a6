"""Memory grows from step to step.

Something keeps what each step makes: a list of outputs or losses, a metric, a cache, or a loader's workers. zerowatch
warns once the growth is steady and has used a tenth of the room that there was, or 3% of it if the trainer's last
step lies beyond the end of memory. It then reads memory around each part of four steps, to see where it grows.

**Fix.** Keep numbers and not tensors: `.item()`, or `.detach().cpu()` of something small. Clear what is kept for
logging.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import amount
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.exhaustion import Exhaustion
from zerowatch._diagnose.model.resources.growth import as_warned, growth_sentence, recorded_growth
from zerowatch._format import notes
from zerowatch._format.parts import Pool
from zerowatch._known.warnings import memory_growth as known
from zerowatch._read.process import Process

_FEWEST_BEFORE_A_FAILURE = 4
_LEAST_SHARE = 0.1  # of what the rank held when memory ran out


def _warned(process: Process, pool: Pool) -> notes.Growth | None:
    return next((note for note in process.pinned(notes.Growth) if note.pool == pool), None)


def _place(finding: Finding, process: Process, note: notes.Growth | None) -> None:
    finding.fix = known.fix(note.part if note else None)
    if note is None or note.part not in known.WHERE:
        return
    finding.evidence.append(f"It grows {known.WHERE[note.part]}.")
    site = process.names.site(note.site)
    following = process.names.site(note.next_site)
    if note.part == "other":
        finding.sites[:0] = [Site.of("it grows after this call", site), Site.of("and before this one", following)]
    else:
        finding.sites.insert(0, Site.of("it grows in this call", site))


def explain(case: Case, failure: Failure) -> Finding | None:
    exhaustion = Exhaustion.of(failure)
    if exhaustion is None or exhaustion.accounts is None:
        return None
    growth = recorded_growth(failure.process, exhaustion.pool, _FEWEST_BEFORE_A_FAILURE)
    if growth is None or growth.total < max(_LEAST_SHARE * exhaustion.accounts.total, exhaustion.request or 0):
        return None
    finding = failure.finding(
        f"{exhaustion.pool} memory grew from step to step until it ran out",
        evidence=[growth_sentence(growth, exhaustion.pool)],
        fix=known.fix(None),
        modules=[],
        start=Start(0, ""),
    )
    _place(finding, failure.process, _warned(failure.process, exhaustion.pool))
    finding.evidence += exhaustion.facts()
    return finding


def survey(case: Case) -> Iterator[Finding]:
    shared = case.first_shared(notes.Growth)
    if shared is None:
        return
    note = shared.note
    process = shared.process
    growth = recorded_growth(process, note.pool)
    finding = Finding(
        f"{note.pool} memory grows from step to step",
        severity="warning" if growth else "info",
        ranks=case.ranks_with(notes.Growth),
        step=note.since_step,
        evidence=[
            growth_sentence(growth or as_warned(note), note.pool),
            f"At step {note.step} there was room for {amount(note.room)} more, which would last until about step "
            f"{known.last_step(note)}.",
        ],
    )
    if growth is None:
        finding.evidence.append("Later the growth stopped.")
    _place(finding, process, note)
    yield finding


CAUSE = Cause("memory-growth", __doc__, law=Law.STEADY, explain=explain, survey=survey)
