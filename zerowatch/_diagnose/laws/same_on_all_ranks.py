"""Ranks build the same things, and issue the same collectives."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes


@dataclass
class BuildsDiffer(Breach):
    LAW = Law.SAME_BUILD


@dataclass
class RanksDiverged(Breach):
    LAW = Law.SAME_COLLECTIVES


def _why_not_comparable(case: Case) -> Unknown | None:
    if case.run.world == 1:
        return Unknown("there is one rank")
    return Unknown("not every rank's recording is whole") if len(case.alignment.ranks) < case.run.world else None


def check_builds(case: Case, failure: Failure) -> Verdict:
    if difference := case.parameter_difference:
        return [BuildsDiffer(difference.ranks[0], difference.odd.note.event, difference.odd.note.class_)]
    if groups := case.group_difference:
        return [BuildsDiffer(groups.process.rank, groups.call.event, "new_group")]
    if len(case.ranks_with(notes.Build)) < case.run.world:
        return Unknown("not every rank had built an engine")
    return _why_not_comparable(case) or Held()


def check_collectives(case: Case, failure: Failure) -> Verdict:
    if divergence := case.divergence:
        return [RanksDiverged(divergence.odd.process.rank, divergence.odd.position, divergence.kind)]
    if case.alignment.conflict or case.alignment.lost_conflict:
        return Unknown("the ranks' collectives differ, and it is not known where that began")
    return _why_not_comparable(case) or Held()
