"""Finds the cause `memory-growth` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import amount
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.resources.exhaustion import Exhaustion
from zerowatch._diagnose.resources.growth import growth_sentence, recorded_growth
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._format.parts import Pool
from zerowatch._known.causes import memory_growth as known
from zerowatch._known.growth import SteadyGrowth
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
    site, following = process.names.site(note.site), process.names.site(note.next_site)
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
        modules=[],
    )
    _place(finding, failure.process, _warned(failure.process, exhaustion.pool))
    finding.evidence += exhaustion.facts()
    return finding


def survey(case: Case) -> Iterator[Finding]:
    shared = case.first_shared(notes.Growth)
    if shared is None:
        return
    note, process = shared.note, shared.process
    growth = recorded_growth(process, note.pool)
    as_warned = SteadyGrowth(note.since_step, note.per_step, note.per_step * (note.step - note.since_step))
    finding = Finding(
        f"{note.pool} memory grows from step to step",
        severity="warning" if growth else "info",
        ranks=case.ranks_with(notes.Growth),
        step=note.since_step,
        evidence=[
            growth_sentence(growth or as_warned, note.pool),
            f"At step {note.step} there was room for {amount(note.room)} more, which would last until about step "
            f"{known.last_step(note)}.",
        ],
    )
    if growth is None:
        finding.evidence.append("Later the growth stopped.")
    _place(finding, process, note)
    yield finding


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=4)
